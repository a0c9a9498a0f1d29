"""What a pod takes from cards and from its namespace's quota."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.model.constraints import PodInfo
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.model.request import Role
from hami_sdk.vendors.cards import NO_USAGE, DeviceUsage
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.wire.claims import FIRST_CLAIM_POSITION

CLAIM_PREFIX = "resourceclaim/"  # The name of a charge starts so if its owner is a claim.


class DeviceAllocation(Struct, frozen=True, gc=False):
    """One container's share of one card."""

    vendor: Vendor
    position: int
    role: Role
    node: str  # The card is on this node. For a remote GPU that is not the pod's node.
    card_id: str
    usage: DeviceUsage

    @property
    def is_of_claim(self) -> bool:
        return self.position >= FIRST_CLAIM_POSITION


class DeviceKey(NamedTuple):
    """Names one card in the cluster."""

    vendor: Vendor
    node: str
    card_id: str


def peak_usage(usages: Iterable[tuple[Role, DeviceUsage]]) -> DeviceUsage:
    """Returns the most in use at one time: the sidecars, with the largest init container or all app containers."""
    sidecars = inits = apps = NO_USAGE
    for role, usage in usages:
        if role is Role.APP:
            apps += usage
        elif role is Role.INIT:
            inits |= usage
        else:
            sidecars += usage
    return sidecars + (inits | apps)


def usage_by_card(allocations: Sequence[DeviceAllocation]) -> dict[DeviceKey, DeviceUsage]:
    """Returns one pod's peak usage of each of its cards."""
    if len(allocations) == 1:  # Most pods have one share, and this runs for every booking.
        (only,) = allocations
        return {DeviceKey(only.vendor, only.node, only.card_id): only.usage}
    # A container may have several shares of one card (MIG instances), which it uses at once.
    containers: dict[DeviceKey, dict[int, tuple[Role, DeviceUsage]]] = {}
    for allocation in allocations:
        on_card = containers.setdefault(DeviceKey(allocation.vendor, allocation.node, allocation.card_id), {})
        _, so_far = on_card.get(allocation.position, (allocation.role, NO_USAGE))
        on_card[allocation.position] = (allocation.role, so_far + allocation.usage)
    return {key: peak_usage(on_card.values()) for key, on_card in containers.items()}


def cards_counted(allocations: Iterable[DeviceAllocation]) -> int:
    """Returns what one vendor's shares count against a quota of cards: the most that the pod uses at one time."""
    shares = Counter((allocation.role, allocation.position) for allocation in allocations)
    return peak_usage((role, DeviceUsage(slots=count)) for (role, _), count in shares.items()).slots


class Charge(Struct, frozen=True, gc=False):
    """The shares of cards that one owner holds, which also count against its namespace's quotas."""

    name: str
    scope: QuotaScope
    node: str
    allocations: tuple[DeviceAllocation, ...]
    # These vendors' grants could not be read. Each comes with the cause.
    unreadable: tuple[tuple[Vendor, str], ...] = ()

    @property
    def nodes(self) -> set[str]:
        return {self.node, *[allocation.node for allocation in self.allocations]}


class Booking(NamedTuple):
    """Everything that one owner holds."""

    node: str = ""
    host: HostResources = NO_HOST  # This is its CPU and memory on that node.
    charge: Charge | None = None  # It is None for an owner without devices.
    info: PodInfo | None = None


NO_BOOKING = Booking()
