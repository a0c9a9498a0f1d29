"""Reserves cards for a whole gang, or for none of it."""

from collections.abc import Sequence
from contextlib import suppress

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.actions.allocate import plan_gang
from hami_sdk.scheduling.gangs import Gang
from hami_sdk.scheduling.members import Placements
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.reservations import AwaitedPods
from hami_sdk.scheduling.searches import LARGE_GANGS
from hami_sdk.scheduling.state import SchedulingState

_MAX_MEMBERS_OF_A_SMALL_GANG = 16


def lane_of(gang: Gang, if_small: str) -> str:
    return if_small if len(gang.pending) <= _MAX_MEMBERS_OF_A_SMALL_GANG else LARGE_GANGS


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
    # Each member's filter call comes here, so a gang that does not fit is not planned again for each.
    if gang.key not in state.searches and state.gangs.is_worth_planning(gang, now):
        gang.failed_attempt = None
        state.searches.start(
            gang.key, lane_of(gang, if_small=gang.key), _assemble(state, gang, pod.metadata.uid, needed), now
        )
    if gang.assembly:
        return None
    return gang.failed_attempt.reason if gang.failed_attempt else f"gang {gang.key} is being planned"


def _assemble(state: SchedulingState, gang: Gang, first: str, needed: int) -> Steps[None]:
    gangs, searches, revision, term = state.gangs, state.searches, gang.revision, state.reservations.term
    inputs, began, slices_before = gangs.inputs(gang), searches.now, searches.slices

    def is_unchanged() -> bool:
        return gang.revision == revision and state.reservations.term == term

    with Draft(state.ledger) as draft:
        fitting = yield from draft.while_wanted(is_unchanged, _reserve_members(state, draft, gang, first, needed))
        yield from state.discard(draft, slices_before)
    if gang.assembly is None:
        yield from gangs.release_members(list(gang.pending))
        if fitting is not None and fitting < needed:
            reason = f"only {fitting} of the {needed} pods that gang {gang.key} needs would fit"
            # The draft of another search may have been in the way, and that counts as no change when it goes.
            gangs.note_failure(gang, reason, None if draft.has_had_rivals else inputs, began, searches.now)
        else:
            gangs.retry(gang)


def _reserve_members(state: SchedulingState, draft: Draft, gang: Gang, first: str, needed: int) -> Steps[int]:
    """Returns how many members fit together. They are reserved only if enough do, so no gang holds a part."""
    being_bound = {uid for uid in gang.pending if state.reservations.has_prepared_bind(uid)}
    # Victims may have been evicted for these reservations, so they are kept if they are still good.
    if len(planned := (yield from _members_with_good_plans(state, gang))) + len(being_bound) >= needed:
        state.gangs.start_assembly(gang, needed, planned, being_bound, state.searches.now)
        return needed
    yield from state.gangs.release_members(list(gang.pending))
    members = [member for member in (yield from state.pending_members(gang, first)) if member.uid not in being_bound]
    placements: Placements = {}
    if needed > len(being_bound):
        placements, fitting = yield from plan_gang(state.placer, draft, members, needed - len(being_bound))
        if not placements:
            return fitting + len(being_bound)
    if (yield from reserve_from_draft(state, draft, members, placements)):
        state.gangs.start_assembly(gang, needed, set(placements), being_bound, state.searches.now)
    return needed


def _members_with_good_plans(state: SchedulingState, gang: Gang) -> Steps[set[str]]:
    good = set()
    for uid in list(gang.pending):
        if reservation := state.reservations.planned.get(uid):
            placement, queued = reservation.placement, state.queue.by_uid.get(uid)
            # kube-scheduler made its last offer while the victims still held the node's CPU and memory.
            offered = queued.nodes if queued and reservation.victims is None else ()
            is_offered = not offered or placement.node in offered
            if state.reservations.still_stands(reservation) and is_offered:
                good.add(uid)
            yield
    return good


def reserve_from_draft(
    state: SchedulingState,
    draft: Draft,
    members: Sequence[PendingPod],
    placements: Placements,
    victims: AwaitedPods | None = None,
) -> Steps[bool]:
    """Turns a draft's bookings into reservations. Returns False if a member has got cards in some other way."""
    for member in members:
        if member.uid in placements:
            if member.uid in state.ledger.charges:
                return False
            draft.release(member.uid)
            state.reservations.reserve_ahead(member, placements[member.uid], state.searches.now, victims)
            yield
    return True


def reserve_started_gangs(state: SchedulingState, now: float) -> None:
    """For a new leader: a gang that was being bound gets the rest of its cards before any other pod is placed."""
    for gang in state.gangs.by_key.values():
        gang.assembly, gang.failed_attempt = None, None
        if gang.pending and gang.has_started:
            first_member = next(iter(gang.pending.values()))
            with suppress(HamiError):
                reserve_gang(state, first_member.pod, now)
