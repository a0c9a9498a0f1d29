"""What is known of one claim, from the watch and from our own writes."""

from dataclasses import dataclass
from typing import NamedTuple

from hami_sdk.model.claims import ResourceClaim
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.claims import ClaimGrant


class Write(NamedTuple):
    """An allocation that we have sent for a pod. It can be stored for as long as the claim has that version."""

    pod_uid: str
    grant: ClaimGrant
    version: int


@dataclass(slots=True, eq=False)
class ClaimState:
    """One claim, with its allocation as we read it."""

    claim: ResourceClaim
    vendor: Vendor | None = None  # It is set once the claim has, or is getting, our cards.
    stored: ClaimGrant | None = None
    unreadable: str = ""  # This says why the cards of its allocation are not known.
    write: Write | None = None  # It is None once the watch shows what became of it.
    reserved: Write | None = None  # The reservation of this write's pod has the claim's shares.
    owner: str = ""  # This is who is charged for it in the ledger.
    is_being_freed: bool = False

    @property
    def grant(self) -> ClaimGrant | None:
        """These are the shares that it has, or may yet get."""
        return self.stored or (self.write.grant if self.write else None)
