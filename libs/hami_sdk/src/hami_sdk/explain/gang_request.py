"""The gang that an explanation is about: one in the cluster, or one in a manifest."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.admission.admit import Forbidden, make_admissible
from hami_sdk.explain.fields import edited
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_group import MAX_GANG_SIZE, gang_of, stated_size
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.state import SchedulingState


class GangRequest(NamedTuple):
    """The members of a gang that have no cards yet. The first is the pod that is being explained."""

    key: str
    members: Sequence[PendingPod]
    needed: int  # This many of them must be placed together. If it is more than there are, the rest are yet to come.
    size: int  # This also counts the members that are placed, or ask for no device.
    exists: bool = True  # It is False for a gang in a manifest.


class Template(NamedTuple):
    """A pod before admission, and how many like it would be created."""

    pod: Pod
    replicas: int


def gang_in_cluster(pod: Pod, state: SchedulingState) -> Steps[GangRequest | None]:
    """Returns None if the pod need not wait for other members."""
    uid, charges = pod.metadata.uid, state.ledger.charges
    gang = state.gangs.by_member.get(uid)
    if gang is None or uid not in gang.pending or gang.assembly or uid in charges:
        return None
    needed, size = state.gangs.needed(gang, gang.pending[uid].pod), state.gangs.min_size(gang)
    pending = yield from state.pending_members(gang, uid)
    members = [member for member in pending if member.uid == uid or member.uid not in charges]
    needed -= len(pending) - len(members)  # Those have reservations.
    return GangRequest(gang.key, members, needed, max(size, needed)) if needed > 1 else None


def gang_in_manifest(
    templates: Sequence[Template], size_in_cluster: int, context: ExplainContext
) -> Steps[GangRequest | None]:
    """The first template is the one to explain. Returns None if its pods need not wait for other members."""
    first, nodes = templates[0].pod, list(context.ledger.nodes)
    members: list[PendingPod] = []
    try:
        needed = size = (stated_size(first) or size_in_cluster) if gang_of(first) else 0
    except ErrInvalidDeviceRequest:  # The explanation of the pod itself says so.
        return None
    for template, replicas in templates if size else ():
        yield
        pod = edited(template, [])
        try:
            pod_request = make_admissible(PodEdit(pod), context.vendors, context.rules, context.policy)
        except (ErrInvalidDeviceRequest, Forbidden):
            continue
        if pod_request is None:  # A member without devices counts as placed.
            needed -= replicas
            continue
        member = PendingPod("", pod.metadata.name, pod_request, nodes, context.vendors.read_constraints(pod))
        numbers = range(len(members), min(len(members) + max(replicas, 1), MAX_GANG_SIZE))
        members += [member._replace(uid=f"member {number}") for number in numbers]
    return GangRequest(gang_of(first), members, needed, size, exists=False) if members and needed > 1 else None
