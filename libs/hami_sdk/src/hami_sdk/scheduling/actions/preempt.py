"""The preempt action: which pods of lower priority would have to be evicted for a waiting pod."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from hami_sdk.engine.constraints.rules import POD_RULES, feasible, has_resources_without
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.node_fitter import NodeFitter
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps, T
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.room import Room
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.scheduling.victims.running_pods import RunningPods

Proposal = Mapping[str, set[str]]  # These are the UIDs of the victims on each node.
Search = Callable[[Draft, Sequence[PendingPod], int], Steps[PreemptionPlan | None]]  # It is given how many are needed.
_BELOW_ANY_PRIORITY = -(2**31)


def may_preempt(running_pods: RunningPods, pod: Pod) -> bool:
    return pod.spec.preemption_policy != "Never" and running_pods.any_below(pod.spec.priority)


def is_worth_planning(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    """True if the pod may preempt now, and a search for victims could find something new."""
    return (
        bool(queued.nodes)  # For a pod that it offers none, kube-scheduler proposes the victims.
        and queued.preemption_tried_at != state.preemption_generation
        and may_preempt(state.running_pods, queued.pod)
        and queued.preemption_backoff_until <= now
        and may_be_planned_for(state, queued, now)
    )


def may_be_planned_for(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    """False while the pod or its gang has room reserved or backs off after a plan, or if room would not help."""
    gang = state.gangs.by_member.get(queued.uid)
    return (
        not queued.lacks_more_than_room
        and not state.preemptions.is_backing_off(queued.uid, now)
        and queued.uid not in state.reservations.by_uid
        and (gang is None or (gang.assembly is None and gang.backoff_until <= now))
    )


def by_priority(state: SchedulingState, queued: QueuedPod, now: float, unix_now: float) -> Search:
    """Returns the search for victims of lower priority, in the pod's own queue."""
    priority = _BELOW_ANY_PRIORITY if queued.is_nominee(now) else queued.pod.spec.priority
    rule = state.fairness.same_queue(queued.pod.metadata.namespace)
    return partial(state.victim_planner.plan, priority=priority, unix_now=unix_now, rule=rule)


def plan_preemption(
    state: SchedulingState, draft: Draft, queued: QueuedPod, now: float, unix_now: float
) -> Steps[PreemptionPlan | None]:
    """Plans for the pod and for as much of its gang as must start with it. Returns None if no eviction would do."""
    return plan_with(by_priority(state, queued, now, unix_now), state, draft, queued, now)


def plan_with(
    search: Callable[[Draft, Sequence[PendingPod], int], Steps[T | None]],
    state: SchedulingState,
    draft: Draft,
    queued: QueuedPod,
    now: float,
) -> Steps[T | None]:
    """Like `plan_preemption`, for any search. It leaves out the nodes on which an earlier plan has failed."""
    gang = state.gangs.by_member.get(queued.uid)
    needed = state.gangs.needed(gang, queued.pod) if gang else 1
    if gang and needed > 1:
        members = yield from state.pending_members(gang, first=queued.uid)
    else:
        members = [state.pending_pod(queued.uid, queued.pod, queued.pod_request, queued.nodes)]
    if len(members) < needed or any(member.uid in state.ledger.charges for member in members):
        return None
    # Where one victim never ended, the next may not either. Such a node is tried only if no other will do.
    has_met_stuck_pods = any(state.preemptions.has_met_stuck_pods(member.uid) for member in members)
    for with_stuck_pods in (True, False) if has_met_stuck_pods else (False,):
        narrowed = [
            member._replace(avoided=state.preemptions.nodes_to_avoid(member.uid, now, with_stuck_pods=with_stuck_pods))
            for member in members
        ]
        yield
        if plan := (yield from search(draft, narrowed, needed)):
            return plan
    return None


def within_own_queue(state: SchedulingState, pod: Pod, proposed: Proposal) -> dict[str, set[str]]:
    """Leaves out the nodes on which kube-scheduler would take cards from another queue."""
    rule, running = state.fairness.same_queue(pod.metadata.namespace), state.running_pods.by_uid
    return {
        node: uids
        for node, uids in proposed.items()
        if rule is None or rule.allows([running[uid] for uid in uids if uid in running])
    }


def nodes_taken_by_plans(state: SchedulingState, pod: Pod, proposed: Proposal) -> set[str]:
    """Returns the nodes on which kube-scheduler counts on CPU or memory that was cleared for another pod."""
    ledger, leaving = state.ledger, dict[str, set[str]]()
    for uid, reservation in state.reservations.planned.items():
        if reservation.victims and uid != pod.metadata.uid and (node := reservation.placement.node) in proposed:
            leaving.setdefault(node, {pod.metadata.uid, *proposed[node]}).update(reservation.victims.uids)
    return {
        node
        for node, uids in leaving.items()
        if node in ledger.nodes
        and not has_resources_without(ledger, state.read_constraints(pod), ledger.nodes[node], uids)
    }


def could_start(state: SchedulingState, pod: Pod) -> Steps[bool]:
    """False if the pod's gang could not start whoever was evicted. kube-scheduler's preemption knows no gangs."""
    gang = state.gangs.by_member.get(pod.metadata.uid)
    if gang is None or (needed := state.gangs.needed(gang, pod)) == 1:
        return True
    members = yield from state.pending_members(gang, first=pod.metadata.uid)
    everywhere = list(state.ledger.nodes)  # Evictions can open nodes that kube-scheduler has not offered.
    members = [member._replace(nodes=everywhere) for member in members]
    yield
    return Room(state.ledger, members, as_if_empty=True).in_all() >= needed


def planner_could_do_the_same(state: SchedulingState, pod: PendingPod, proposed: Proposal) -> bool:
    """Unlike kube-scheduler, our planner evicts only pods with cards, and never for the rules between pods."""
    allowed = feasible(state.ledger, pod.constraints, POD_RULES)[state.ledger.rows(list(proposed))]
    return bool(allowed.all()) and all(uid in state.ledger.charges for uids in proposed.values() for uid in uids)


def gang_has_plan(state: SchedulingState, pod: Pod, proposed: Proposal, unix_now: float) -> Steps[bool]:
    """False if the rest of the pod's gang would find no room, even in place of other pods of lower priority."""
    gang = state.gangs.by_member.get(pod.metadata.uid)
    if gang is None or (needed := state.gangs.needed(gang, pod)) == 1:
        return True
    members = yield from state.pending_members(gang, first=pod.metadata.uid)
    if any(member.uid in state.ledger.charges for member in members):  # The gang has its room already.
        return True
    victims, everywhere = {uid for uids in proposed.values() for uid in uids}, list(state.ledger.nodes)
    if not planner_could_do_the_same(state, members[0], proposed):  # Then only the cards are ours to judge.
        members = [each._replace(constraints=Constraints(node_rules=each.constraints.node_rules)) for each in members]
    members = [member._replace(nodes=everywhere) for member in members]
    slices_before, rule = state.searches.slices, state.fairness.same_queue(pod.metadata.namespace)
    with Draft(state.ledger) as draft:
        plan = yield from state.victim_planner.plan(
            draft, members, needed, pod.spec.priority, unix_now, victims, rule=rule
        )
        yield from state.discard(draft, slices_before)
    return plan is not None


def nodes_with_cards_freed(
    state: SchedulingState, pod: PendingPod, proposed: Proposal, found: list[str]
) -> Steps[None]:
    """Adds to `found` each node on which the pod's cards would fit once kube-scheduler's victims are gone."""
    local = [request for request in pod.pod_request.requests if not request.vendor.is_remote]
    fitter = NodeFitter(state.ledger, pod.pod_request, local)
    for name, uids in proposed.items():
        if (yield from fitter.fit(name, uids)) is not None:
            found.append(name)
        yield


def extend_proposal(
    state: SchedulingState, preemptor: PendingPod, priority: int, proposed: Proposal, unix_now: float
) -> Steps[dict[str, set[str]]]:
    """Adds victims that free cards to those that kube-scheduler proposes on each node. Returns at most one node."""
    if preemptor.uid in state.ledger.charges:
        return {}
    assumed_evicted = {uid for uids in proposed.values() for uid in uids}
    # kube-scheduler has checked its own rules for these victims, so only the cards are left to plan for.
    preemptor = preemptor._replace(constraints=Constraints(node_rules=preemptor.constraints.node_rules))
    rule = state.fairness.same_queue(preemptor.pod_request.scope.namespace)
    with Draft(state.ledger) as draft:
        plan = yield from state.victim_planner.plan(
            draft, [preemptor], 1, priority, unix_now, assumed_evicted, rule=rule
        )
    if plan is None:
        return {}
    node = plan.placements[preemptor.uid].node
    # kube-scheduler can delete only that node's pods, which would break a gang that reaches further.
    if any(victim.node != node for victim in plan.victims):
        return {}
    return {node: proposed[node] | {victim.uid for victim in plan.victims}}
