"""What to make of the nodes that kube-scheduler has not offered for a waiting pod.

It leaves out those that are short of CPU or memory, and does not call the filter at all if that leaves none. Where pods
ask for CPU in proportion to their cards, that is the usual state of a full cluster.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from hami_sdk.engine.constraints.rules import RESOURCES, feasible
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod, group_of
from hami_sdk.scheduling.state import SchedulingState

_SECONDS_TO_KEEP_TO_AN_OFFER = 60


def queue_unschedulable(state: SchedulingState, pod: Pod, now: float) -> None:
    """Queues a pod that kube-scheduler has refused by itself, and so does not ask us about. It is safe to repeat.

    One that lacks more than room is queued only to count in its Queue's demand.
    """
    uid = pod.metadata.uid
    if queued := state.queue.by_uid.get(uid):
        if not queued.nodes and queued.pod is not pod:  # kube-scheduler may have another reason by now.
            queued.pod, queued.lacks_more_than_room = pod, not pod.lacks_resources
        return
    if uid in state.reservations.by_uid or not pod.is_unschedulable:
        return
    if not (pod.lacks_resources or state.fairness.queue_of(pod.metadata.namespace)):
        return
    with suppress(HamiError):
        if (pod_request := state.read_pod_request(pod)).requests:
            group = gang_of(pod) or group_of(pod, pod_request, state.read_constraints(pod))
            state.queue.add(uid, pod, pod_request, (), group)
            queued = state.queue.by_uid[uid]
            queued.waiting_since, queued.lacks_more_than_room = now, not pod.lacks_resources


def offer_may_be_outdated(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    """True if the pod may have its turn on any node that our model of kube-scheduler's rules allows."""
    return len(queued.nodes) < len(state.ledger.nodes) and now >= queued.keeps_to_offer_until


def note_offer(state: SchedulingState, uid: str, nodes: Sequence[str], now: float) -> None:
    """If the node that is reserved for the pod is not offered, kube-scheduler may have a rule that we do not model."""
    reservation, queued = state.reservations.planned.get(uid), state.queue.by_uid.get(uid)
    if reservation and queued and reservation.placement.node not in nodes:
        queued.keeps_to_offer_until = now + _SECONDS_TO_KEEP_TO_AN_OFFER


def with_nodes_short_of_resources(state: SchedulingState, members: Sequence[PendingPod]) -> Steps[list[PendingPod]]:
    """Adds those nodes to each member's. This is for plans in which pods leave, and take their CPU and memory along."""
    ledger, widened, nodes_by_shape = state.ledger, [], dict[Hashable, list[str]]()
    for member in members:
        shape = id(member.nodes), member.constraints.host, member.constraints.info.other_resources
        if shape not in nodes_by_shape:
            usable = ~feasible(ledger, member.constraints, [RESOURCES])
            usable[ledger.rows(member.nodes)] = True
            rows = np.flatnonzero(usable & ledger.node_table.exists).tolist()
            nodes_by_shape[shape] = [ledger.by_row[row].name for row in rows]
            yield
        widened.append(member._replace(nodes=nodes_by_shape[shape]))
    return widened
