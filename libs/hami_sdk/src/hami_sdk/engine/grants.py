"""A grant as annotations: written for a placement, and read back from a bound pod.

A bound pod's charge is a pure function of its object, which is why any service may die at any time.
"""

from collections.abc import Iterator

from hami_sdk.engine.charge import Charge, Pick
from hami_sdk.engine.placement import Placement
from hami_sdk.model.demand import Scope
from hami_sdk.model.errors import ErrInvalidDeviceRequest, WireError
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.request import Role
from hami_sdk.vendors.base import Given, Grant, Origin, Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.slots import Share, decode_slots, encode_slots


def write_grant(placement: Placement, now_ns: int) -> dict[str, str]:
    requests = {(request.vendor, request.position): request for request in placement.demand.requests}
    grants: dict[Vendor, Grant] = {}
    for pick, card in zip(placement.picks, placement.cards, strict=True):
        if pick.vendor not in grants:
            grants[pick.vendor] = Grant(placement.node, [[] for _ in range(placement.demand.containers)], now_ns)
        grants[pick.vendor].slots[pick.position].append(Given(requests[pick.vendor, pick.position], card, pick.load))
    seconds = str(now_ns // 10**9)
    annotations = {
        keys.ASSIGNED_NODE: placement.node,
        keys.ASSIGNED_TIME: seconds,
        keys.BIND_TIME: seconds,
        keys.BIND_PHASE: "allocating",
    }
    for vendor, grant in grants.items():
        slots = encode_slots(map(vendor.write_share, slot) for slot in grant.slots)
        annotations |= dict.fromkeys(filter(None, (vendor.allocated_key, vendor.pending_key)), slots)
        annotations.update(vendor.annotations(grant))
    return annotations


def charge_of(pod: Pod, vendors: Vendors) -> Charge | None:
    """What a pod holds: its grant as written, if it is bound, has not finished and asks for devices."""
    keys_written = sorted(vendors.by_allocated_key.keys() & pod.metadata.annotations.keys())
    if not (keys_written and pod.spec.node_name and not pod.finished and may_hold_devices(pod, vendors)):
        return None
    picks: list[Pick] = []
    unreadable = []
    for vendor in map(vendors.by_allocated_key.__getitem__, keys_written):
        try:
            picks += list(read_picks(pod, vendor))
        except WireError as error:
            unreadable.append((vendor, f"{vendor.allocated_key}: {error}"))
    if inits_are_over(pod):
        picks = [pick for pick in picks if pick.role is not Role.INIT or pick.vendor.outlasts_init(pick.load)]
    picks.sort(key=lambda pick: pick.position)
    return Charge(pod.metadata.name, Scope.of(pod), pod.spec.node_name, tuple(picks), tuple(unreadable))


def read_picks(pod: Pod, vendor: Vendor) -> Iterator[Pick]:
    """Raises WireError."""
    for position, slot in read_slots(pod, vendor).items():
        for index, share in enumerate(slot):
            node, card, load = vendor.read_share(share, Origin(pod, position, index))
            yield Pick(vendor, position, Role.at(pod, position), node, card, load)


def read_slots(pod: Pod, vendor: Vendor) -> dict[int, list[Share]]:
    """The shares of each container that has any, by position. Raises WireError."""
    slots, containers = decode_slots(pod.metadata.annotations.get(vendor.allocated_key, "")), pod.containers
    if len(slots) >= len(containers):
        return {position: slot for position, slot in enumerate(slots) if slot}
    # HAMi v2.10 leaves out empty slots. Any slot too many goes past the end, and counts as an app container's.
    asking = [position for position, container in enumerate(containers) if _asks(container, vendor, pod)]
    return dict(zip([*asking, *range(len(containers), 2 * len(containers))], filter(None, slots), strict=False))


def may_hold_devices(pod: Pod, vendors: Vendors) -> bool:
    """Errs towards yes: a resource that we do not know may be a vendor's from before the config was changed."""
    for container in pod.containers:
        if any(_asks(container, vendor, pod) for vendor in vendors.named_by(container)):
            return True
        strange = (name for name in container.resource_names if "/" in name and name not in vendors.by_resource)
        if any(str(container.amount(name)) != "0" for name in strange):
            return True
    return False


def _asks(container: Container, vendor: Vendor, pod: Pod) -> bool:
    try:
        return vendor.read_request(container, pod.metadata.annotations) is not None
    except ErrInvalidDeviceRequest:  # valid for whichever scheduler placed it
        return True


def inits_are_over(pod: Pod) -> bool:
    if pod.may_rerun_inits:
        return False
    statuses = pod.status.init_container_statuses
    succeeded = {each.name for each in statuses if each.state.terminated and each.state.terminated.exit_code == 0}
    return all(init.name in succeeded or init.restart_policy == "Always" for init in pod.spec.init_containers)
