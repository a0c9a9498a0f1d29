"""Finds the next waiting pod that may take cards back for its queue, and reserves the victims' room for it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.actions.preempt import may_be_planned_for
from hami_sdk.scheduling.actions.reclaim import Reclaim, entitlement, may_reclaim, plan_reclaim
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.fairness.reclaim_rule import Entitlement
from hami_sdk.scheduling.offers import with_nodes_short_of_resources
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.preemptors import reserve_in_place_of_victims
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import first_of_group, in_line
from hami_sdk.scheduling.victims.planner import PreemptionPlan

Alternative = Callable[[QueuedPod], Steps[bool]]  # It returns True if it will make the pod's room in another way.
_MIN_SECONDS_BETWEEN_SEARCHES = 1  # This and the next two are for one pod.
_REST_PER_SECOND_OF_SEARCH = 10
# Pods come of age and weights drift with no change in the cluster, so a pod is tried again after this time anyway.
_SECONDS_UNTIL_STALE = 3


class Reclaimer(NamedTuple):
    """A pod whose room is reserved, and whose victims are yet to be evicted."""

    queued: QueuedPod
    plan: PreemptionPlan
    is_for_guarantee: bool


def has_yet_to_try(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    """True if the pod's group has not tried to reclaim yet, which it does before it preempts its own queue's pods."""
    first = first_of_group(state, queued.group) if queued.group is not None else None
    return first is not None and first.reclaim_tried_at == NEVER and _is_due(state, first, now)


def next_reclaimer(
    state: SchedulingState, unix_now: Callable[[], float], alternatives: Sequence[Alternative] = ()
) -> Steps[Reclaimer | None]:
    """Tries the first pod of each group in order, until there is a plan with victims."""
    shares = None
    for queued in (yield from in_line(state, lambda queued: _is_due(state, queued, state.searches.now))):
        shares = shares or (yield from state.fair_shares())
        generation, began, pause = state.preemption_generation, state.searches.now, 0.0
        queued.reclaim_delay = None
        if _is_due(state, queued, began) and _entitlement(state, shares, queued).donors_to_try():
            reclaimer = yield from _search(state, queued, unix_now(), alternatives)
            if reclaimer and reclaimer.plan.victims:
                return reclaimer
            pause = max(_MIN_SECONDS_BETWEEN_SEARCHES, _REST_PER_SECOND_OF_SEARCH * (state.searches.now - began))
        queued.reclaim_tried_at, queued.reclaim_backoff_until = generation, state.searches.now + pause
        yield
    return None


def _is_due(state: SchedulingState, queued: QueuedPod, now: float) -> bool:
    is_stale = now >= queued.reclaim_backoff_until + _SECONDS_UNTIL_STALE
    return (
        (is_stale or (queued.reclaim_tried_at != state.preemption_generation and now >= queued.reclaim_backoff_until))
        and may_reclaim(state.fairness, queued.pod)
        and state.queue.by_uid.get(queued.uid) is queued
        and may_be_planned_for(state, queued, now)
    )


def _entitlement(state: SchedulingState, shares: FairShares, queued: QueuedPod) -> Entitlement:
    gang = state.gangs.by_member.get(queued.uid)
    if gang and (needed := state.gangs.needed(gang, queued.pod)) > 1 and gang.pending:
        return entitlement(shares, [member.pod_request for member in gang.pending.values()], needed)
    return entitlement(shares, [queued.pod_request], 1)


def _search(
    state: SchedulingState, queued: QueuedPod, unix_now: float, alternatives: Sequence[Alternative]
) -> Steps[Reclaimer | None]:
    outcome = Reclaim(None)

    def search(draft: Draft, members: Sequence[PendingPod], needed: int) -> Steps[PreemptionPlan | None]:
        nonlocal outcome
        members = yield from with_nodes_short_of_resources(state, members)
        claim = _entitlement(state, (yield from state.fair_shares()), queued)
        outcome = yield from plan_reclaim(
            state.victim_planner,
            draft,
            members,
            needed,
            claim=claim,
            waited=max(state.searches.now - queued.waiting_since, 0),
            shares_now=state.fair_shares,
            unix_now=unix_now,
        )
        return outcome.plan

    for alternative in alternatives:
        if (yield from alternative(queued)):
            return None
    plan = yield from reserve_in_place_of_victims(state, queued, search, reserve=True)
    queued.reclaim_delay = outcome.delay
    if plan and plan.awaited:
        for member in filter(None, map(state.queue.by_uid.get, plan.placements)):
            member.preemption_plan = plan
    return Reclaimer(queued, plan, outcome.is_for_guarantee) if plan else None
