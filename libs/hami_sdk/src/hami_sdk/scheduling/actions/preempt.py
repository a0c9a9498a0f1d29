"""The preempt action: which pods of lower priority would have to be evicted for a waiting pod."""

from collections.abc import Hashable, Mapping, Sequence

from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod, hash_of_nodes
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.scheduling.victims.running_pods import RunningPods


def may_preempt(running_pods: RunningPods, pod: Pod) -> bool:
    return pod.spec.preemption_policy != "Never" and running_pods.any_below(pod.spec.priority)


def is_worth_planning(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    """True if the pod may preempt now, and a search for victims could find something new."""
    return (
        queued.preemption_tried_at != state.queue.generation
        and may_preempt(state.running_pods, queued.pod)
        and queued.preemption_backoff_until <= now
        and queued.uid not in state.reservations.by_uid
    )


def shortlist_nodes(state: SchedulingState, queued: QueuedPod, unix_now: float) -> Steps[dict[str, list[str]]]:
    """Returns the most promising nodes of each preemptor, by UID. On a large cluster this is most of the work."""
    preemptors = _preemptors(state, queued)
    by_request: dict[Hashable, list[str]] = {}
    by_uid = {}
    for preemptor in preemptors:
        key = preemptor.pod_request, hash_of_nodes(preemptor.nodes)
        if key not in by_request:
            by_request[key] = yield from state.victim_planner.shortlist(
                preemptor.pod_request, preemptor.nodes, queued.pod.spec.priority, unix_now, len(preemptors)
            )
        by_uid[preemptor.uid] = by_request[key]
    return by_uid


def plan_preemption(
    state: SchedulingState, queued: QueuedPod, shortlists: Mapping[str, Sequence[str]], unix_now: float
) -> PreemptionPlan | None:
    """Plans for the pod and for as much of its gang as must start with it. Returns None if no eviction would do."""
    preemptors = []
    for preemptor in _preemptors(state, queued):
        preemptors.append(preemptor._replace(nodes=shortlists.get(preemptor.uid, preemptor.nodes)))
    if not preemptors:
        return None
    return state.victim_planner.plan(preemptors, queued.pod.spec.priority, unix_now)


def extend_proposal(
    state: SchedulingState, preemptor: PendingPod, priority: int, proposed: Mapping[str, set[str]], unix_now: float
) -> dict[str, set[str]]:
    """Adds victims that free cards to those that kube-scheduler proposes on each node. Returns at most one node."""
    if preemptor.uid in state.ledger.charges:
        return {}
    assumed_evicted = {uid for uids in proposed.values() for uid in uids}
    plan = state.victim_planner.plan([preemptor], priority, unix_now, assumed_evicted)
    if plan is None:
        return {}
    node = plan.placements[preemptor.uid].node
    # kube-scheduler can delete only that node's pods, which would break a gang that reaches further.
    if any(victim.node != node for victim in plan.victims):
        return {}
    return {node: proposed[node] | {victim.uid for victim in plan.victims}}


def _preemptors(state: SchedulingState, queued: QueuedPod) -> list[PendingPod]:
    """Returns the pods that must start together, or none if too few exist or one of them holds cards already."""
    gang = state.gangs.by_member.get(queued.uid)
    needed = state.gangs.needed(gang, queued.pod) if gang else 1
    if gang and needed > 1:
        members = state.pending_members(gang, first=queued.uid)
    else:
        members = [state.pending_pod(queued.uid, queued.pod, queued.pod_request, queued.nodes)]
    if len(members) < needed or any(member.uid in state.ledger.charges for member in members):
        return []
    return members[:needed]
