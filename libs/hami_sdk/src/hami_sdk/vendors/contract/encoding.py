"""A vendor's third job: writing a grant in the annotations that its device plugin expects, and reading it back."""

from collections.abc import Iterator
from typing import NamedTuple

from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.request import DeviceQuantities
from hami_sdk.vendors.base import VendorResources
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.wire import keys
from hami_sdk.wire.slots import Share


class GrantedShare(NamedTuple):
    """One container's share of one card in a new grant."""

    container: str
    quantities: DeviceQuantities  # This is what the container requested.
    card: Card
    usage: DeviceUsage


class Grant(NamedTuple):
    """One vendor's part of a placement, as its annotations need it."""

    node: str
    slots: list[list[GrantedShare]]  # Each container of the pod has a list.
    now_ns: int

    @property
    def shares(self) -> list[GrantedShare]:
        return [granted for slot in self.slots for granted in slot]


class ShareLocation(NamedTuple):
    """Where in a bound pod a share was written."""

    pod: Pod
    position: int
    index: int  # type: ignore[assignment]  # It counts within the container's shares.

    @property
    def container(self) -> Container:
        """This is an empty container if the grant has more entries than the pod has containers."""
        containers = self.pod.containers
        return containers[self.position] if self.position < len(containers) else Container()


class VendorEncoding(VendorResources):
    """The defaults write HAMi's list of shares, and nothing else."""

    allocated_key: str  # This pod annotation holds the grant.
    pending_key = ""  # This one holds a copy, which the device plugin empties as it serves the containers.
    more_grant_keys: tuple[str, ...] = ()  # These are the keys that `annotations` may yield.
    lock = keys.NODE_LOCK  # The binder sets this node annotation for the device plugin. Empty means none.

    def write_share(self, granted: GrantedShare) -> Share:
        return Share(granted.card.id, self.word, granted.usage.memory, granted.usage.cores)

    def read_share(self, share: Share, location: ShareLocation) -> tuple[str, str, DeviceUsage]:
        """Returns the node, card and usage of a bound pod's share. It must undo `write_share`. Raises WireError."""
        return location.pod.spec.node_name, share.card, self.read_usage(share, location)

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        return self.usage(share.memory, share.cores)

    def outlasts_init(self, usage: DeviceUsage) -> bool:
        """True if an init container's share stays taken for as long as the pod lives."""
        return False

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        """Yields the other annotations that the device plugin needs on the pod."""
        yield from ()


def grant_keys(prefix: str) -> tuple[str, str]:
    return f"hami.io/{prefix}-devices-allocated", f"hami.io/{prefix}-devices-to-allocate"
