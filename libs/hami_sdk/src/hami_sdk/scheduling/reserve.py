"""Applies the actions' plans to the state. Each function is one step, so nothing comes between a plan and its use."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import SchedulingCycle
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.actions.allocate import plan_gang, plan_pod
from hami_sdk.scheduling.gangs import FailedAttempt, Gang
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.vendors.pod_request import PodRequest


class ReservationRefused(HamiError):
    """The pod cannot have the reservation that was asked for. The message is for the pod's owner."""


class ScheduleResult(NamedTuple):
    """The outcome of one filter call."""

    nodes: Sequence[str]  # A pod with devices gets one node or none. A pod without may get several.
    refusals: Sequence[Refusal | None] = ()  # If it gets none, there is one entry for each node offered.
    cycle: SchedulingCycle | None = None  # It is None if no search was made.


def reserve_pod(
    state: SchedulingState, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str], now: float
) -> ScheduleResult:
    """Reserves cards on one of the nodes for an unbound pod with devices, or queues it. Raises ReservationRefused."""
    if state.reservations.has_prepared_bind(uid):
        return _repeat_reservation(state.reservations.by_uid[uid], nodes)
    state.workload.expect(uid, pod_request)
    if gang_of(pod):  # A gang is planned on the nodes that each member was offered, which the queue keeps.
        state.queue.add(uid, pod, pod_request, nodes)
    if reason := reserve_gang(state, pod, now):
        result = ScheduleResult([], [node_refusal(Reason.GANG, reason)] * len(nodes))
    else:
        result = _reserve_best_node(state, state.pending_pod(uid, pod, pod_request, nodes), now)
    state.gangs.note_filtered(uid, now, placed=bool(result.nodes))
    if result.nodes:
        state.queue.remove(uid)
    else:
        state.queue.add(uid, pod, pod_request, nodes)
        state.workload.note_unschedulable(uid, pod, pod_request)
    return result


def _repeat_reservation(reservation: Reservation, nodes: Sequence[str]) -> ScheduleResult:
    """A reservation with a prepared bind cannot move. It must be revoked before the pod can have another node."""
    node = reservation.placement.node
    if node in nodes:
        return ScheduleResult([node])
    reservation.make_overdue()
    raise ReservationRefused(f"an earlier bind to {node} is being called off; try again")


def _reserve_best_node(state: SchedulingState, pod: PendingPod, now: float) -> ScheduleResult:
    reservations = state.reservations
    awaits_victims = reservations.awaits_victims(pod.uid)
    with Transaction(state.ledger) as transaction:
        transaction.release(pod.uid)
        placement, refusals, cycle = plan_pod(state.placer, pod, with_refusals=True)
        # A preemptor that fits nowhere yet keeps the room that its victims are leaving.
        if placement or not awaits_victims:
            transaction.commit()
    if placement:
        reservations.reserve(pod.uid, pod.name, placement, now)
        return ScheduleResult([placement.node], cycle=cycle)
    if awaits_victims:
        reservations.extend(reservations.by_uid[pod.uid], now)
    else:
        reservations.release(pod.uid)
    return ScheduleResult([], refusals, cycle)


def reserve_gang(state: SchedulingState, pod: Pod, now: float) -> str | None:
    """Reserves cards for the pod's gang, if it has one that lacks them. Returns why the pod must wait, or None."""
    gang = state.gangs.by_member.get(pod.metadata.uid)
    if gang is None or gang.assembly:
        return None
    needed = state.gangs.needed(gang, pod)
    if needed == 1:
        return None
    if reason := state.gangs.why_blocked(gang, needed, now):
        return reason
    # Each member's filter call comes here, so a large gang that does not fit is not planned again for each.
    queued_members = [state.queue.by_uid.get(uid) for uid in gang.pending]
    node_lists = tuple(id(queued.nodes) if queued else None for queued in queued_members)
    inputs = state.queue.generation, needed, node_lists
    if gang.failed_attempt is None or gang.failed_attempt.inputs != inputs:
        fitting = _reserve_members(state, gang, pod.metadata.uid, needed, now)
        if fitting >= needed:
            return None
        reason = f"only {fitting} of the {needed} pods that gang {gang.key} needs would fit"
        gang.failed_attempt = FailedAttempt(inputs, reason)
    return gang.failed_attempt.reason


def _reserve_members(state: SchedulingState, gang: Gang, first: str, needed: int, now: float) -> int:
    """Returns how many members fit together. They are reserved only if enough do, so no gang holds a part."""
    reservations = state.reservations
    being_bound = {uid for uid in gang.pending if reservations.has_prepared_bind(uid)}
    for uid in gang.pending:
        reservations.release_unless_prepared(uid)
    members = [member for member in state.pending_members(gang, first) if member.uid not in being_bound]
    plan = plan_gang(state.placer, members, needed - len(being_bound))
    if plan.is_complete:
        for uid, placement in plan.placements.items():
            reservations.reserve(uid, gang.pending[uid].pod.metadata.name, placement, now)
        state.gangs.start_assembly(gang, needed, set(plan.placements), being_bound, now)
    return len(plan.placements) + len(being_bound)


def reserve_started_gangs(state: SchedulingState, now: float) -> None:
    """For a new leader: a gang that was being bound gets the rest of its cards before any other pod is placed."""
    for gang in state.gangs.by_key.values():
        gang.assembly = None
        if gang.pending and gang.has_started:
            first_member = next(iter(gang.pending.values()))
            with suppress(HamiError):
                reserve_gang(state, first_member.pod, now)


def reserve_preemptors(state: SchedulingState, plan: PreemptionPlan, now: float) -> None:
    """Reserves the victims' room before they are evicted, so that no other pod takes it."""
    for preemptor in plan.preemptors:
        state.reservations.reserve(preemptor.uid, preemptor.name, plan.placements[preemptor.uid], now, plan.awaited)


def reserve_for_bind(
    state: SchedulingState, uid: str, name: str, pod_request: PodRequest, node: str, now: float
) -> Reservation:
    """Returns the pod's reservation if it still holds, or else a new one on that node. Raises ReservationRefused."""
    reservations = state.reservations
    if earlier := reservations.by_uid.get(uid):
        placement = earlier.placement
        if placement.node != node:
            raise ReservationRefused(f"the pod is reserved on {placement.node}, not on {node}")
        if reservations.awaits_victims(uid):
            raise ReservationRefused("the pods preempted for it have not ended yet")
        if earlier.prepared_binds:  # An earlier Binding may still land, so the cards must not change.
            if earlier.is_called_off:
                raise ReservationRefused(f"an earlier bind to {node} is being called off; try again")
            if placement.pod_request.requests != pod_request.requests or not placement.is_open(state.ledger):
                earlier.make_overdue()
                raise ReservationRefused("the pod's request or its node changed during its bind; try again")
            reservations.extend(earlier, now)
            return earlier
        if placement.pod_request == pod_request and not earlier.victims and placement.still_stands(state.ledger):
            reservations.extend(earlier, now)
            return earlier
        reservations.release(uid)
    plan = plan_pod(state.placer, PendingPod(uid, name, pod_request, [node]), with_refusals=True)
    if plan.placement is None:
        refusal = plan.refusals[0]
        raise ReservationRefused(f"the pod no longer fits node {node}: {refusal and refusal.text}")
    return reservations.reserve(uid, name, plan.placement, now)
