"""A grant as annotations: written for a placement, and read back from a bound pod.

A bound pod's charge is a pure function of its object, which is why any service may die at any time.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hami_sdk.engine.ledger.charge import Booking, Charge, DeviceAllocation
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.constraints import read_pod_info, whole_amount
from hami_sdk.model.errors import ErrInvalidDeviceRequest, WireError
from hami_sdk.model.hosts import host_or_nothing, host_request
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.request import Role
from hami_sdk.vendors.contract.encoding import Grant, GrantedShare, ShareLocation
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant, read_claim_uses
from hami_sdk.wire.slots import Share, decode_slots, encode_slots

if TYPE_CHECKING:  # The node agent only reads grants, and should not load the search and the scores.
    from hami_sdk.engine.placement import Placement


def write_grant(placement: "Placement", now_ns: int) -> dict[str, str]:
    """Leaves out the shares of claims, which are written on the claims."""
    requests = {(request.vendor, request.position): request for request in placement.pod_request.requests}
    grants: dict[Vendor, Grant] = {}
    for allocation, card in zip(placement.allocations, placement.cards, strict=True):
        if allocation.is_of_claim:
            continue
        if allocation.vendor not in grants:
            no_shares: list[list[GrantedShare]] = [[] for _ in range(placement.pod_request.containers)]
            grants[allocation.vendor] = Grant(placement.node, no_shares, now_ns)
        request = requests[allocation.vendor, allocation.position]
        share = GrantedShare(request.container, request.quantities, card, allocation.usage)
        grants[allocation.vendor].slots[allocation.position].append(share)
    if not grants:
        return {}
    seconds = str(now_ns // 10**9)
    annotations = {
        keys.ASSIGNED_NODE: placement.node,
        keys.ASSIGNED_TIME: seconds,
        keys.BIND_TIME: seconds,
        keys.BIND_PHASE: "allocating",
    }
    for vendor, grant in grants.items():
        slots = encode_slots(map(vendor.write_share, slot) for slot in grant.slots)
        annotations[vendor.allocated_key] = slots
        if vendor.pending_key:
            annotations[vendor.pending_key] = slots
        annotations.update(vendor.annotations(grant))
    return annotations


def charge_of(pod: Pod, vendors: Vendors) -> Charge | None:
    """Returns what a pod holds by its own grant, and through the claims that it alone consumes."""
    charge = _charge_of_grant(pod, vendors)
    if not (pod.spec.resource_claims and pod.spec.node_name) or pod.finished:
        return charge
    grants = vendors.claims.grants_held_by(pod.metadata.uid) if vendors.claims else _recorded_grants(pod, vendors)
    if not (claimed := [each for vendor, grant in grants for each in claim_allocations(vendor, grant)]):
        return charge
    charge = charge or Charge(pod.metadata.name, QuotaScope.of(pod), pod.spec.node_name, ())
    return replace(charge, allocations=(*charge.allocations, *sorted(claimed, key=lambda each: each.position)))


def _recorded_grants(pod: Pod, vendors: Vendors) -> Iterator[tuple[Vendor, ClaimGrant]]:
    """Once DRA is turned off, only its pods say what a claim holds. Each of them is then charged all of it."""
    with suppress(WireError):
        for use in read_claim_uses(pod):
            if vendor := vendors.by_word.get(use.word):
                yield vendor, use.as_grant(pod.spec.node_name)


def claim_allocations(vendor: Vendor, grant: ClaimGrant) -> Iterator[DeviceAllocation]:
    for share in grant.shares:
        usage = vendor.usage(share.memory, share.cores)
        yield DeviceAllocation(vendor, share.position, Role.SIDECAR, grant.node, share.card, usage)


def _charge_of_grant(pod: Pod, vendors: Vendors) -> Charge | None:
    """Returns a pod's grant as written, if the pod is bound, has not finished and asks for devices."""
    keys_written = sorted(vendors.by_allocated_key.keys() & pod.metadata.annotations.keys())
    if not (keys_written and pod.spec.node_name and not pod.finished):
        return None
    if not (_counts_cards(pod, vendors.by_allocated_key[keys_written[0]], vendors) or _may_have_grant(pod, vendors)):
        return None
    allocations: list[DeviceAllocation] = []
    unreadable = []
    for key in keys_written:
        vendor = vendors.by_allocated_key[key]
        try:
            allocations += list(read_allocations(pod, vendor))
        except WireError as error:
            unreadable.append((vendor, f"{vendor.allocated_key}: {error}"))
    if pod.inits_are_over:
        allocations = [
            allocation
            for allocation in allocations
            if allocation.role is not Role.INIT or allocation.vendor.outlasts_init(allocation.usage)
        ]
    allocations.sort(key=lambda allocation: allocation.position)
    return Charge(pod.metadata.name, QuotaScope.of(pod), pod.spec.node_name, tuple(allocations), tuple(unreadable))


def book_bound_pod(ledger: Ledger, pod: Pod, vendors: Vendors) -> None:
    """Books what a bound pod holds of cards and of its host, in place of its reservation if it had one."""
    host, info = host_or_nothing(host_request, pod), read_pod_info(pod, vendors.by_resource)
    ledger.book(pod.metadata.uid, Booking(pod.spec.node_name, host, charge_of(pod, vendors), info))


def read_allocations(pod: Pod, vendor: Vendor) -> Iterator[DeviceAllocation]:
    """Raises WireError."""
    for position, slot in read_slots(pod, vendor).items():
        for index, share in enumerate(slot):
            node, card, usage = vendor.read_share(share, ShareLocation(pod, position, index))
            yield DeviceAllocation(vendor, position, Role.at(pod, position), node, card, usage)


def read_slots(pod: Pod, vendor: Vendor) -> dict[int, list[Share]]:
    """The shares of each container that has any, by position. Raises WireError."""
    slots, containers = decode_slots(pod.metadata.annotations.get(vendor.allocated_key, "")), pod.containers
    if len(slots) >= len(containers):
        return {position: slot for position, slot in enumerate(slots) if slot}
    # HAMi v2.10 leaves out empty slots. Any slot too many goes past the end, and counts as an app container's.
    asking = [position for position, container in enumerate(containers) if _requests_devices(container, vendor, pod)]
    positions = [*asking, *range(len(containers), 2 * len(containers))]
    return dict(zip(positions, [slot for slot in slots if slot], strict=False))


def may_hold_devices(pod: Pod, vendors: Vendors) -> bool:
    return bool(pod.spec.resource_claims and vendors.claims) or _may_have_grant(pod, vendors)


def _counts_cards(pod: Pod, vendor: Vendor, vendors: Vendors) -> bool:
    """A quick way to tell that most pods ask for devices: whatever else it says, a count of 1 or more is a request."""
    if vendor.count.name not in vendors.by_resource:
        return False
    return any(whole_amount(container.amount(vendor.count.name) or 0) for container in pod.containers)


def _may_have_grant(pod: Pod, vendors: Vendors) -> bool:
    """When in doubt this is True, since an unknown resource may be a vendor's from an earlier config."""
    for container in pod.containers:
        if any(_requests_devices(container, vendor, pod) for vendor in vendors.named_by(container)):
            return True
        unknown = (name for name in container.resource_names if "/" in name and name not in vendors.by_resource)
        if any(str(container.amount(name)) != "0" for name in unknown):
            return True
    return False


def _requests_devices(container: Container, vendor: Vendor, pod: Pod) -> bool:
    try:
        return vendor.read_request(container, pod.metadata.annotations) is not None
    except ErrInvalidDeviceRequest:  # The scheduler that placed the pod accepted the request.
        return True
