"""Reserves the room of victims for their preemptors, and gives it up when the plan can no longer work."""

from collections.abc import Callable

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.actions.preempt import Search, by_priority, plan_with
from hami_sdk.scheduling.assemble import reserve_from_draft
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.reservations import AwaitedPods, Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan


def preempt_for(
    state: SchedulingState, queued: QueuedPod, unix_now: float, *, reserve: bool
) -> Steps[PreemptionPlan | None]:
    """Returns a plan for the pod and its gang. With `reserve`, it also reserves the victims' room."""
    search = by_priority(state, queued, state.searches.now, unix_now)
    return reserve_in_place_of_victims(state, queued, search, reserve=reserve)


def reserve_in_place_of_victims(
    state: SchedulingState, queued: QueuedPod, search: Search, *, reserve: bool
) -> Steps[PreemptionPlan | None]:
    """Like `preempt_for`, for any search."""
    gang, slices_before = state.gangs.by_member.get(queued.uid), state.searches.slices
    revision, term = gang.revision if gang else 0, state.reservations.term
    is_nominee = queued.is_nominee(state.searches.now)

    def is_waiting() -> bool:
        is_unchanged = state.reservations.term == term and (gang is None or gang.revision == revision)
        return is_unchanged and state.queue.by_uid.get(queued.uid) is queued

    with Draft(state.ledger) as draft:
        plan = yield from draft.while_wanted(is_waiting, plan_with(search, state, draft, queued, state.searches.now))
        if plan and reserve and (plan.awaited or is_nominee):  # A nominee's victims may have ended already.
            victims = AwaitedPods(state.ledger, plan.awaited)
            steps = reserve_from_draft(state, draft, plan.preemptors, plan.placements, victims)
            if (yield from only_while(is_waiting, steps)):
                for uid in gang.pending if gang and len(plan.placements) > 1 else plan.placements:
                    placement = plan.placements.get(uid)
                    state.preemptions.note_plan(uid, placement.node if placement else None, state.searches.now)
            else:
                yield from call_off(state, victims)
                plan = None
        yield from state.discard(draft, slices_before)
    if plan is None and draft.has_had_rivals:
        state.queue.advance_generation()
    return plan


def call_off(state: SchedulingState, victims: AwaitedPods) -> Steps[None]:
    """Releases the reservations of one plan. Its nodes are not held against the preemptors."""
    for reservation in _waiting_for(state, victims):
        if state.reservations.planned.get(reservation.uid) is reservation:
            state.preemptions.note_node_not_at_fault(reservation.uid, reservation.placement.node)
            state.reservations.release(reservation.uid)
            if queued := state.queue.by_uid.get(reservation.uid):
                queued.preemption_plan, queued.preemption_tried_at = None, NEVER
            yield


def review_plans(
    state: SchedulingState, unix_now: float, on_given_up: Callable[[Reservation, str], None]
) -> Steps[None]:
    """Gives up each plan whose victim is stuck, or whose node a preemptor can no longer use."""
    plans: dict[AwaitedPods, list[Reservation]] = {}
    for reservation in state.reservations.planned.values():
        if reservation.victims is not None:
            plans.setdefault(reservation.victims, []).append(reservation)
    for victims, reservations in plans.items():
        stuck_on = _nodes_of_stuck_pods(state, victims, unix_now)
        cause = f"a pod evicted on {min(stuck_on)} has not ended" if stuck_on else ""
        for reservation in reservations:
            if state.reservations.planned.get(reservation.uid) is reservation:
                node = reservation.placement.node
                state.preemptions.restart_backoff(reservation.uid, node, state.searches.now)
                if not (cause or _can_use_its_node(state, reservation)):
                    cause = f"the pod or its gang can no longer use {node}"
                yield
        if cause:
            yield from call_off(state, victims)
            for reservation in reservations:
                for node in stuck_on:
                    state.preemptions.note_node_not_at_fault(reservation.uid, node, has_stuck_pod=True)
            on_given_up(reservations[0], cause)


def _waiting_for(state: SchedulingState, victims: AwaitedPods) -> list[Reservation]:
    return [reservation for reservation in state.reservations.planned.values() if reservation.victims is victims]


def _nodes_of_stuck_pods(state: SchedulingState, victims: AwaitedPods, unix_now: float) -> set[str]:
    running_pods = state.running_pods
    pods = filter(None, map(running_pods.by_uid.get, victims.uids))
    return {pod.node for pod in pods if pod.leaves_by is not None and not running_pods.is_leaving(pod.uid, unix_now)}


def _can_use_its_node(state: SchedulingState, reservation: Reservation) -> bool:
    ledger, placement = state.ledger, reservation.placement
    if not placement.is_open(ledger):
        return False
    node = ledger.nodes[placement.node]
    usable = {card.id for cards in node.cards.values() for card in cards if card.healthy and not card.cordoned}
    has_its_cards = all(card.id in usable for card in placement.cards)
    return has_its_cards and bool(feasible(ledger, reservation.pod.constraints, NODE_RULES)[node.row])
