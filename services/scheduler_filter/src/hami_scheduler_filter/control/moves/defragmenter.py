"""Looks for moves that would let waiting pods in, and reports them or has them carried out."""

import asyncio
import math
import secrets
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.moves.mover import Mover
from hami_scheduler_filter.control.plan_runner import nodes_of
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.explain.words import counted
from hami_sdk.kube.events import Events
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.actions.move import MovePlan, MovePlanner
from hami_sdk.scheduling.actions.preempt import may_be_planned_for
from hami_sdk.scheduling.assemble import reserve_from_draft
from hami_sdk.scheduling.holds import hold_key
from hami_sdk.scheduling.moves.batches import Batch
from hami_sdk.scheduling.moves.waiting import plan_moves
from hami_sdk.scheduling.preemptors import call_off
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.reservations import AwaitedPods
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import in_line

Mode = Literal["off", "report", "move"]

_SECONDS_BETWEEN_ROUNDS = 0.5
_MAX_SEARCHES_PER_ROUND = 32
_REST_PER_SECOND_OF_SEARCH = 9  # This is for a search that begins no move.
_SECONDS_BETWEEN_PLANS = 5  # This is for one group of pods.
_MAX_AGE_OF_A_PLAN = 60  # Limits and cooling-off times end with no change in the cluster.
_SECONDS_AFTER_A_FAILURE = 600


@dataclass(slots=True)
class Finding:
    """What the last search has found for a waiting pod, and for those like it."""

    inputs: Hashable = None
    retry_at: float = -math.inf  # The search is repeated then, if its inputs have changed.
    expires_at: float = -math.inf
    plan: MovePlan | None = None
    note: str = ""  # This says why the plan is not being carried out.
    will_move: bool = False


_NOTHING_YET = Finding()


@dataclass(slots=True)
class _UnderWay:
    batch: Batch
    plan: MovePlan
    queued: QueuedPod
    awaited: AwaitedPods


class Defragmenter:
    """Runs the move action for the first pod of each group of waiting pods, one search at a time."""

    def __init__(
        self,
        state: SchedulingState,
        mover: Mover,
        *,
        searcher: Searcher,
        events: Events,
        mode: Mode,
        after: float,
        unix_now: Callable[[], float],
    ) -> None:
        self._state, self._mover, self._tracker, self._searcher = state, mover, mover.tracker, searcher
        self._events, self._mode, self._after, self._unix_now = events, mode, after, unix_now
        self._planner = MovePlanner(state.placer, mover.movable)
        self._findings: dict[Hashable, Finding] = {}  # The key is the group.
        self._under_way: dict[str, _UnderWay] = {}  # The key is the cause.
        self._failures: dict[str, tuple[float, str]] = {}  # Each cause is left alone until then, for that reason.
        self._searching: set[Hashable] = set()
        self._tracker.on_batch_stopped.append(self._note_stopped)
        self._tracker.on_batch_ended.append(self._note_ended)

    # What others ask

    def finding_for(self, queued: QueuedPod) -> Finding | None:
        if failure := self._failure_of(queued):
            return Finding(note=failure)
        return self._findings.get(queued.group)

    def plan_under_way(self, queued: QueuedPod) -> MovePlan | None:
        under_way = self._under_way.get(hold_key(queued.uid, queued.pod))
        return under_way.plan if under_way and not under_way.batch.why_unwanted() else None

    def will_make_room(self, queued: QueuedPod) -> Steps[bool]:
        """Preemption asks this first, since moves cost nobody their room."""
        if self._mode != "move" or queued.group is None or self._failure_of(queued):
            return False
        if queued.group in self._searching or self._is_being_served(queued):
            return True
        if not self._mover.movable.may_have_any:
            return False
        finding = self._findings.get(queued.group, _NOTHING_YET)
        if finding.inputs != self._inputs(queued) or loop_time() >= finding.expires_at:
            finding = yield from self._search(queued)
        return finding.will_move

    # Searching

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
            self._forget_the_past()
            if self._mover.why_unavailable() or not (self._state.queue.groups and self._mover.movable.may_have_any):
                self._findings.clear()
                continue
            for queued in await self._searcher.run_alone(self._due_in_line()) or ():
                began = loop_time()
                await self._searcher.run_alone(self._search_if_due(queued))
                if not self._is_being_served(queued):
                    await asyncio.sleep(min(_REST_PER_SECOND_OF_SEARCH * (loop_time() - began), _SECONDS_BETWEEN_PLANS))

    def _due_in_line(self) -> Steps[list[QueuedPod]]:
        due = yield from in_line(self._state, self._is_due)
        if len(due) > _MAX_SEARCHES_PER_ROUND:  # Those that have gone longest without a search then go first.
            due.sort(key=lambda queued: self._findings.get(queued.group, _NOTHING_YET).retry_at)
        return due[:_MAX_SEARCHES_PER_ROUND]

    def _forget_the_past(self) -> None:
        groups, now = self._state.queue.groups, loop_time()
        self._findings = {group: finding for group, finding in self._findings.items() if group in groups}
        self._failures = {cause: failure for cause, failure in self._failures.items() if failure[0] > now}
        batches = self._tracker.batches
        self._under_way = {cause: each for cause, each in self._under_way.items() if each.batch.id in batches}

    def _inputs(self, queued: QueuedPod) -> Hashable:
        return self._state.gangs.generation_without_drafts, self._mover.movable.revision, id(queued.nodes)

    def _failure_of(self, queued: QueuedPod) -> str:
        return self._failures.get(hold_key(queued.uid, queued.pod), (0, ""))[1]

    def _is_being_served(self, queued: QueuedPod) -> bool:
        cause = hold_key(queued.uid, queued.pod)
        return any(batch.cause == cause for batch in self._tracker.batches.values())

    def _is_due(self, queued: QueuedPod) -> bool:
        state, now, finding = self._state, loop_time(), self._findings.get(queued.group, _NOTHING_YET)
        if now < finding.expires_at and (now < finding.retry_at or finding.inputs == self._inputs(queued)):
            return False
        if self._mover.why_unavailable() or queued.group in self._searching or self._failure_of(queued):
            return False
        is_planned = hold_key(queued.uid, queued.pod) in state.searches or self._is_being_served(queued)
        return not is_planned and may_be_planned_for(state, queued, now)

    def _search_if_due(self, queued: QueuedPod) -> Steps[None]:
        if self._state.queue.by_uid.get(queued.uid) is queued and self._is_due(queued):
            yield from self._search(queued)

    def _search(self, queued: QueuedPod) -> Steps[Finding]:
        state, cause, term = self._state, hold_key(queued.uid, queued.pod), self._mover.term
        gang, slices_before = state.gangs.by_member.get(queued.uid), state.searches.slices
        revision, finding = gang.revision if gang else 0, Finding(self._inputs(queued))

        def is_waiting() -> bool:
            is_unchanged = self._mover.term == term and (gang is None or gang.revision == revision)
            return is_unchanged and state.queue.by_uid.get(queued.uid) is queued

        self._searching.add(queued.group)
        try:
            with Draft(state.ledger) as draft:
                left_alone = self._tracker.cooling_off(cause, loop_time())
                steps = plan_moves(state, self._planner, draft, queued, left_alone, self._unix_now())
                finding.plan = yield from only_while(is_waiting, steps)
                finding.retry_at = loop_time() + _SECONDS_BETWEEN_PLANS
                finding.expires_at = loop_time() + _MAX_AGE_OF_A_PLAN
                self._findings[queued.group] = finding
                if finding.plan and self._may_carry_out(queued, finding.plan, finding):
                    del self._findings[queued.group]  # The next pod of its group needs a plan of its own.
                    finding.will_move = yield from self._carry_out(queued, finding.plan, draft, is_waiting)
                elif finding.plan:
                    self._events.normal(
                        queued.pod.metadata, "MovePossible", f"{_describe(finding.plan)}. {finding.note}"
                    )
                yield from state.discard(draft, slices_before)
        finally:
            self._searching.remove(queued.group)
        return finding

    def _may_carry_out(self, queued: QueuedPod, plan: MovePlan, finding: Finding) -> bool:
        """If it returns False, it has noted why in the finding."""
        now, cause = loop_time(), hold_key(queued.uid, queued.pod)
        # If an earlier leader has begun to move pods for it, it has waited long enough.
        has_begun = any(move.cause == cause for move in self._tracker.history.past)
        starts_at = now if has_begun else min(queued.waiting_since, now) + self._after
        if self._mode != "move":
            finding.note = "The filter only reports moves. With --defrag=move it would carry them out."
        elif why := self._mover.why_cannot_begin():
            finding.note = f"No pod can be moved now, because {why}."
            finding.expires_at = finding.retry_at
        elif len(plan.moves) > self._tracker.moves_left(now):
            finding.note = f"The moves would pass the limit of {self._tracker.history.per_hour} an hour."
        elif now < starts_at:
            finding.note, finding.will_move = f"The moves begin once it has waited {self._after:g} s.", True
            finding.expires_at = min(finding.expires_at, starts_at)
        return not finding.note

    # Carrying out

    def _carry_out(
        self, queued: QueuedPod, plan: MovePlan, draft: Draft, is_waiting: Callable[[], bool]
    ) -> Steps[bool]:
        """Reserves the room for the waiting pods, and holds the destinations. Returns whether the moves have begun."""
        state, cause, term = self._state, hold_key(queued.uid, queued.pod), self._mover.term
        awaited = AwaitedPods(state.ledger, plan.awaited, are_moved=True)

        def why_unwanted() -> str:
            reservation = state.reservations.planned.get(plan.members[0].uid)
            return "" if reservation and reservation.victims is awaited else "the pod no longer waits for that room"

        batch = Batch(secrets.token_hex(8), cause, "to make room for a waiting pod", why_unwanted=why_unwanted)
        reserving = reserve_from_draft(state, draft, plan.members, plan.placements, awaited)
        if (yield from only_while(is_waiting, reserving)):
            yield from only_while(lambda: self._mover.term == term, self._mover.begin(batch, draft, plan.moves))
        if batch.id not in self._tracker.batches:
            yield from call_off(state, awaited)
            return False
        for member in plan.members:
            state.preemptions.note_plan(member.uid, plan.placements[member.uid].node, loop_time())
        self._under_way[cause] = _UnderWay(batch, plan, queued, awaited)
        self._events.normal(queued.pod.metadata, "Defragmenting", _describe(plan))
        return True

    def _note_stopped(self, batch: Batch) -> None:
        if (under_way := self._under_way.get(batch.cause)) is None or batch.why_unwanted():
            return
        if self._give_up_if_blocked(under_way):
            self._events.warning(under_way.queued.pod.metadata, "MoveFailed", f"the plan was given up: {batch.stopped}")
            if batch.has_failed:
                note = f"The moves for it were given up: {batch.stopped}."
                self._failures[batch.cause] = loop_time() + _SECONDS_AFTER_A_FAILURE, note

    def _note_ended(self, batch: Batch) -> None:
        if under_way := self._under_way.pop(batch.cause, None):
            self._give_up_if_blocked(under_way)

    def _give_up_if_blocked(self, under_way: _UnderWay) -> bool:
        """The waiting pods keep their room only if every pod in their way is leaving."""
        state, unix_now = self._state, self._unix_now()
        remaining = (uid for uid in under_way.awaited.uids if uid in state.ledger.charges)
        if all(state.running_pods.is_leaving(uid, unix_now) for uid in remaining):
            return False
        self._searcher.run_alone(call_off(state, under_way.awaited))
        return True


def _describe(plan: MovePlan) -> str:
    """The text names no pod that moves, because the waiting pod's owner reads it."""
    return f"it fits on {nodes_of(plan)} after {counted(len(plan.moves), 'move')} of other pods to other cards"
