"""Reserves cards for one pod: in its filter call, between calls if the search is long, and at its bind."""

from collections.abc import Hashable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import POD_RULES, RESOURCES, feasible
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import PodPlan, SchedulingCycle
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.offers import note_offer, offer_may_be_outdated
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import NEVER, QueuedPod, group_of
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import reserve_gang_in_turn, serve_pods_ahead_of
from hami_sdk.vendors.pod_request import PodRequest

_STILL_SEARCHING = node_refusal(Reason.SEARCHING, "the search for its cards goes on, and the pod will be tried again")


class ReservationRefused(HamiError):
    """The pod cannot have the reservation that was asked for. The message is for the pod's owner."""


class ScheduleResult(NamedTuple):
    """The outcome of one filter call."""

    nodes: Sequence[str]  # A pod with devices gets one node or none. A pod without may get several.
    refusals: Sequence[Refusal | None] = ()  # If it gets none, there is one entry for each node offered.
    cycle: SchedulingCycle | None = None  # It is None if no search was finished.


def reserve_pod(
    state: SchedulingState, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str], now: float
) -> ScheduleResult:
    """Reserves cards on one of the nodes for an unbound pod with devices, or queues it. Raises ReservationRefused."""
    if state.reservations.has_prepared_bind(uid):
        return _repeat_reservation(state.reservations.by_uid[uid], nodes)
    state.workload.expect(uid, pod_request)
    note_offer(state, uid, nodes, now)
    if gang_of(pod):  # A gang is planned on the nodes that each member was offered, which the queue keeps.
        state.gangs.queue_member(uid, pod, pod_request, nodes)
    group = None
    if reason := reserve_gang_in_turn(state, pod, now):
        result = ScheduleResult([], [node_refusal(Reason.GANG, reason)] * len(nodes))
    else:
        pending_pod = state.pending_pod(uid, pod, pod_request, nodes)
        result, group = (
            _reserve_best_node(state, pod, pending_pod, now),
            group_of(pod, pod_request, pending_pod.constraints),
        )
        state.gangs.note_filtered(uid, now, placed=bool(result.nodes))
    if result.nodes:
        state.queue.remove(uid)
        state.preemptions.note_node_not_at_fault(uid, result.nodes[0])  # kube-scheduler has accepted it.
    else:
        state.queue.add(uid, pod, pod_request, nodes, group)
        queued = state.queue.by_uid[uid]
        queued.waiting_since = min(queued.waiting_since, now)
        queued.reset_wake_backoff()
        state.workload.note_unschedulable(uid, pod, pod_request)
    return result


def _repeat_reservation(reservation: Reservation, nodes: Sequence[str]) -> ScheduleResult:
    """A reservation with a prepared bind cannot move. It must be revoked before the pod can have another node."""
    node = reservation.placement.node
    if node in nodes:
        return ScheduleResult([node])
    reservation.make_overdue()
    raise ReservationRefused(f"an earlier bind to {node} is being called off; try again")


def _reserve_best_node(state: SchedulingState, written: Pod, pod: PendingPod, now: float) -> ScheduleResult:
    reservations = state.reservations
    planned, awaits_victims = reservations.planned.get(pod.uid), reservations.awaits_victims(pod.uid)
    if planned and not awaits_victims and planned.placement.node in pod.nodes and _is_still_good(state, planned, pod):
        return _confirm(state, planned, pod, now)
    # A pod that is being searched for may fit by now. A refusal would cost it its nomination, and so its room.
    is_searched_for = pod.uid in state.searches
    if is_searched_for and pod.uid in reservations.by_uid:
        return ScheduleResult([], [_STILL_SEARCHING] * len(pod.nodes))
    with Transaction(state.ledger) as transaction:
        transaction.release(pod.uid)
        plan = _plan_beside_holds(state, written, pod)
        may_keep_room = awaits_victims or state.gangs.is_assembling(pod.uid)
        if plan and plan.placement and not may_keep_room and serve_pods_ahead_of(state, written, pod.pod_request, now):
            plan = _plan_beside_holds(state, written, pod)
        # A preemptor that fits nowhere yet keeps the room that its victims are leaving.
        if (plan and plan.placement) or not awaits_victims:
            transaction.commit()
    if plan and plan.placement:
        reservations.reserve(pod, plan.placement, now)
        return ScheduleResult([plan.placement.node], cycle=plan.cycle)
    if awaits_victims:
        reservations.extend(reservations.by_uid[pod.uid], now)
    else:
        reservations.release(pod.uid)
    if plan is None and not is_searched_for:
        _search_later(state, pod)
    if plan is None or is_searched_for:
        return ScheduleResult([], [_STILL_SEARCHING] * len(pod.nodes))
    return ScheduleResult([], plan.refusals, plan.cycle)


def _plan_beside_holds(state: SchedulingState, written: Pod, pod: PendingPod) -> PodPlan | None:
    *preferred, last = state.holds.requests_to_try(pod.uid, written, pod.pod_request)
    for pod_request in preferred:
        if (plan := _plan_briefly(state, pod._replace(pod_request=pod_request))) and plan.placement:
            return plan
    return _plan_briefly(state, pod._replace(pod_request=last), with_refusals=True)


def _is_still_good(state: SchedulingState, reservation: Reservation, pod: PendingPod) -> bool:
    placement = reservation.placement
    # A hold that was made after the reservation does not undo it.
    as_reserved = replace(pod.pod_request, held_cards=placement.pod_request.held_cards)
    return placement.pod_request == as_reserved and state.reservations.still_stands(reservation)


def _confirm(state: SchedulingState, planned: Reservation, pod: PendingPod, now: float) -> ScheduleResult:
    """The pod keeps its planned place, because the rest of the plan may depend on it."""
    with Transaction(state.ledger) as transaction:
        transaction.release(pod.uid)
        cycle = state.placer.start_cycle(pod.pod_request, pod.nodes)  # Events say how many nodes would have fitted.
    state.reservations.confirm(planned, now)
    return ScheduleResult([planned.placement.node], cycle=cycle)


def _plan(state: SchedulingState, pod: PendingPod, *, with_refusals: bool = False) -> Steps[PodPlan]:
    allowed = None
    if _must_mind_plans(state, pod.uid):
        allowed = feasible(state.ledger, pod.constraints, (RESOURCES, *POD_RULES))
    return state.placer.place(pod.pod_request, pod.nodes, pod.constraints, allowed, with_refusals=with_refusals)


def _must_mind_plans(state: SchedulingState, uid: str) -> bool:
    """True if other pods have reservations that kube-scheduler could not see when it chose the nodes to offer."""
    planned = state.reservations.planned
    return len(planned) > (uid in planned)


def _plan_briefly(state: SchedulingState, pod: PendingPod, *, with_refusals: bool = False) -> PodPlan | None:
    """Returns None if the search needs more time than a call has."""
    with closing(_plan(state, pod, with_refusals=with_refusals)) as steps:
        finished = state.searches.run_briefly(steps)
    return finished.result if finished else None


def _search_later(state: SchedulingState, pod: PendingPod) -> None:
    """Each namespace has one lane, so that one tenant's large pods hold up only each other."""
    state.searches.add(pod.uid, pod.pod_request.scope.namespace, _search_and_reserve(state, pod.uid))


def _search_and_reserve(state: SchedulingState, uid: str) -> Steps[None]:
    def is_waiting() -> bool:
        return uid in state.queue.by_uid and uid not in state.reservations.by_uid

    if not is_waiting():
        return
    queued, generation = state.queue.by_uid[uid], state.queue.generation
    pod = state.pending_pod(uid, queued.pod, queued.pod_request, queued.nodes)
    plan = yield from only_while(is_waiting, _plan(state, pod))
    if plan and plan.placement:
        state.reservations.reserve_ahead(pod, plan.placement, state.searches.now)
        queued.tried_at = NEVER  # The next round of retries wakes it.
    else:
        queued.tried_at = generation if queued.nodes is pod.nodes else NEVER


def has_room(state: SchedulingState, queued: QueuedPod, searches: dict[Hashable, bool]) -> bool:
    """True if a filter call would now find the pod room. `searches` collects results, for equal pods to share."""
    uid = queued.uid
    if uid in state.reservations.by_uid and not state.reservations.awaits_victims(uid):
        return True
    if uid in state.searches:
        return False
    constraints = state.read_constraints(queued.pod) if _must_mind_plans(state, uid) else None
    key = queued.pod_request, id(queued.nodes), constraints, state.holds.cards_refused_to(uid, queued.pod)
    if key not in searches:
        pod = state.pending_pod(uid, queued.pod, queued.pod_request, queued.nodes)
        if (plan := _plan_briefly(state, pod)) is None:
            _search_later(state, pod)
        searches[key] = plan is not None and plan.placement is not None
    if not (searches[key] or offer_may_be_outdated(state, queued, state.searches.now)):
        queued.no_room_at = state.queue.generation
    return searches[key]


def reserve_where_volumes_are_made(state: SchedulingState, pods: Sequence[Pod], now: float) -> None:
    """For a new leader: kube-scheduler may be waiting for a pod's volume, on the node that a predecessor gave it."""
    for pod in pods:
        if not any(volume.persistent_volume_claim or volume.ephemeral for volume in pod.spec.volumes):
            continue
        uid, namespace, claims = pod.metadata.uid, pod.metadata.namespace, state.read_constraints(pod).claims
        node = max(state.ledger.volumes.being_provisioned_on(namespace, claim) for claim in claims)
        if node and uid not in state.ledger.charges:
            with suppress(HamiError):
                if (pod_request := state.read_pod_request(pod)).requests:
                    reserve_for_bind(state, state.pending_pod(uid, pod, pod_request, [node]), now)


def reserve_for_bind(state: SchedulingState, pod: PendingPod, now: float) -> Reservation:
    """Returns the pod's reservation if it still holds, or else a new one on its node. Raises ReservationRefused."""
    reservations, [node] = state.reservations, pod.nodes
    if earlier := reservations.by_uid.get(pod.uid):
        placement = earlier.placement
        if placement.node != node:
            raise ReservationRefused(f"the pod is reserved on {placement.node}, not on {node}")
        if reservations.awaits_victims(pod.uid):
            raise ReservationRefused("the pods preempted for it have not ended yet")
        if earlier.prepared_binds:  # An earlier Binding may still land, so the cards must not change.
            if earlier.is_called_off:
                raise ReservationRefused(f"an earlier bind to {node} is being called off; try again")
            if placement.pod_request.requests != pod.pod_request.requests or not placement.is_open(state.ledger):
                earlier.make_overdue()
                raise ReservationRefused("the pod's request or its node changed during its bind; try again")
            reservations.extend(earlier, now)
            return earlier
        if _is_still_good(state, earlier, pod):
            reservations.confirm(earlier, now)
            return earlier
        reservations.release(pod.uid)
    with closing(state.placer.place(pod.pod_request, [node], with_refusals=True)) as steps:
        finished = state.searches.run_briefly(steps)
    if finished is None:
        raise ReservationRefused("the pod has no reservation, and is too large to be fitted during its bind; try again")
    if finished.result.placement is None:
        refusal = finished.result.refusals[0]
        raise ReservationRefused(f"the pod no longer fits node {node}: {refusal and refusal.text}")
    return reservations.reserve(pod, finished.result.placement, now)
