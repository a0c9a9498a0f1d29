"""The claims that are prepared on this node, kept on its disk: at Unprepare the claim itself may be gone."""

import logging
from pathlib import Path

import msgspec

from hami_sdk.model.objects import Container, Metadata, Pod, PodSpec
from hami_sdk.plugin.driver import Tenant
from hami_sdk.plugin.files import make_folder, write_file
from hami_sdk.wire.claims import ClaimGrant, claim_folder

log = logging.getLogger(__name__)


class PreparedClaim(msgspec.Struct, frozen=True):
    """A claim, and the shares that it was prepared with."""

    namespace: str
    name: str
    uid: str
    grant: ClaimGrant

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def tenants(self, word: str) -> list[Tenant]:
        """To a driver, the claim is a pod and each group of its requests a container that sets no variable."""
        containers = tuple(Container(f"group-{number}") for number in range(len(self.grant.groups)))
        pod = Pod(Metadata(self.name, namespace=self.namespace, uid=self.uid), PodSpec(containers))
        groups = enumerate(self.grant.shares_of(group, word) for group in self.grant.groups)
        return [Tenant(pod, word, number, shares, claim_folder(self.uid, number, shares)) for number, shares in groups]


class Records:
    """One file for each claim."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.by_uid: dict[str, PreparedClaim] = {}
        for path in folder.glob("*.json"):
            try:
                claim = msgspec.json.decode(path.read_bytes(), type=PreparedClaim)
                self.by_uid[claim.uid] = claim
            except msgspec.DecodeError as error:  # After a power cut the kubelet prepares the claim again.
                log.warning("dropping %s: %s", path, error)
                path.unlink()

    def put(self, claim: PreparedClaim) -> None:
        make_folder(self._folder)
        write_file(self._folder / f"{claim.uid}.json", msgspec.json.encode(claim))
        self.by_uid[claim.uid] = claim

    def drop(self, uid: str) -> None:
        if uid in self.by_uid:
            (self._folder / f"{uid}.json").unlink(missing_ok=True)
            del self.by_uid[uid]
