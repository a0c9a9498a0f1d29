"""The ResourceClaims that simulated pods name. Each stays allocated until the last of its pods has ended."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from hami_cli.manifests.claims import FileClaims
from hami_cli.simulate.model import Fleet
from hami_sdk.engine.ledger.charge import CLAIM_PREFIX, Booking, Charge, DeviceAllocation
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.objects import Pod, PodClaim
from hami_sdk.vendors.claims import OwnClaim
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import claim_at


@dataclass(slots=True)
class _Allocated:
    node: str
    charge: Charge | None  # It is None if a resident has the claim. The resident is charged then, and never leaves.
    brought_by: str = ""
    users: set[str] = field(default_factory=set)
    first_pod_ended_at: float | None = None


class NamedClaims(FileClaims):
    """Charges as the live filter does: a claim's only pod, or the claim itself while several pods share it."""

    def __init__(self, fleet: Fleet, vendors: Vendors, ledger: Ledger) -> None:
        super().__init__(vendors, fleet.nodes, fleet.objects, fleet.residents)
        self._ledger = ledger
        self._allocated = {
            _key(pod, entry): _Allocated(pod.spec.node_name, None)
            for pod in fleet.residents
            for entry in pod.spec.resource_claims
            if entry.resource_claim_name
        }
        # Each running pod that names claims has their keys, and its booking without them.
        self._users: dict[str, tuple[list[str], Booking]] = {}
        # A claim counts as the work of the pod that brought it. This has each namespace's card-seconds after that.
        self.later_card_seconds: defaultdict[str, float] = defaultdict(float)
        self._own_entries: dict[int, list[PodClaim]] = {}  # The key is the id of a template's pod.

    def needs_cards(self, pod: Pod, own: OwnClaim) -> bool:
        return _key(pod, own.entry) not in self._allocated

    def nodes_of(self, pod: Pod) -> set[str]:
        return set(self.joined_by(pod).values())

    def named_by(self, pod: Pod) -> list[str]:
        """Returns the keys of the claims for our cards that the pod names."""
        return [_key(pod, entry) for entry in self._entries(pod)]

    def joined_by(self, pod: Pod) -> dict[str, str]:
        """Returns the node of each of the pod's claims that is allocated already."""
        return {key: self._allocated[key].node for key in self.named_by(pod) if key in self._allocated}

    def would_be_freed(self, pods: Iterable[Pod], victims: Collection[str]) -> bool:
        """True if the pods count on joining a claim that the victims' end would free."""
        joined = (self._allocated[key] for pod in pods for key in self.joined_by(pod))
        return any(claim.charge and claim.users.issubset(victims) for claim in joined)

    def book(self, uid: str, pod: Pod, booking: Booking) -> None:
        """Allocates or joins the pod's claims. `booking` has the shares of those that it brings."""
        if not (entries := self._entries(pod)):
            self._ledger.book(uid, booking)
            return
        for entry in entries:
            key, charge = _key(pod, entry), booking.charge
            if key not in self._allocated:
                assert charge is not None
                shares = tuple(each for each in charge.allocations if claim_at(pod, each.position) == entry.name)
                self._allocated[key] = _Allocated(booking.node, replace(charge, name=key, allocations=shares), uid)
                others = tuple(each for each in charge.allocations if each not in shares)
                booking = booking._replace(charge=replace(charge, allocations=others) if others else None)
            self._allocated[key].users.add(uid)
        self._users[uid] = self.named_by(pod), booking
        self._settle(self.named_by(pod))
        self._book_user(uid)

    def release(self, uid: str, now: float) -> None:
        self._ledger.release(uid)
        if uid in self._users:
            keys, _ = self._users.pop(uid)
            for key in keys:
                self._leave(self._allocated[key], uid, now)
            self._settle(keys)

    def _leave(self, claim: _Allocated, uid: str, now: float) -> None:
        claim.users.remove(uid)
        if claim.first_pod_ended_at is None and uid == claim.brought_by:
            claim.first_pod_ended_at = now
        if claim.charge and claim.first_pod_ended_at is not None and not claim.users:
            cards = self._ledger.parts_charged(claim.charge).total() / PARTS_OF_A_CARD
            self.later_card_seconds[claim.charge.scope.namespace] += cards * (now - claim.first_pod_ended_at)

    def _settle(self, keys: Iterable[str]) -> None:
        for key in keys:
            claim = self._allocated[key]
            if claim.charge is None:
                continue
            if len(claim.users) > 1:
                self._ledger.book(key, Booking(claim.node, charge=claim.charge))
            else:
                self._ledger.release(key)
            if len(claim.users) <= 2:  # One of these may just have stopped or begun to be the only pod.
                for uid in sorted(claim.users):
                    self._book_user(uid)
            if not claim.users:
                del self._allocated[key]

    def _book_user(self, uid: str) -> None:
        keys, booking = self._users[uid]
        claims = (self._allocated[key] for key in keys)
        charges = [each for each in (booking.charge, *(c.charge for c in claims if len(c.users) == 1)) if each]
        allocations: tuple[DeviceAllocation, ...] = tuple(each for charge in charges for each in charge.allocations)
        charge = replace(charges[0], name=uid, allocations=allocations) if charges else None
        self._ledger.book(uid, booking._replace(charge=charge))

    def _entries(self, pod: Pod) -> list[PodClaim]:
        if not pod.spec.resource_claims:
            return []
        if id(pod) not in self._own_entries:
            self._own_entries[id(pod)] = [own.entry for own in self.own_claims(pod) if own.entry.resource_claim_name]
        return self._own_entries[id(pod)]


def _key(pod: Pod, entry: PodClaim) -> str:
    return f"{CLAIM_PREFIX}{pod.metadata.namespace}/{entry.resource_claim_name}"
