"""The moves that are being carried out: it holds their destinations, and says whose eviction is due.

A move holds its destination, then has its pod evicted, hands the destination to the replacement, and ends when that is
Ready and the pod is gone. Every phase has a deadline, so nothing is held for good.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.moves.batches import UNDER_WAY, Batch, Move, Phase, request_key
from hami_sdk.scheduling.moves.destinations import PlannedMove
from hami_sdk.scheduling.moves.limits import MoveHistory, PastMove
from hami_sdk.scheduling.moves.movable import MovablePods, workload_of

SECONDS_FOR_AN_EVICTION = 30  # If the watch has not shown an eviction by then, it has not happened.
_SECONDS_FOR_A_REPLACEMENT = 120  # This counts from the end of the pod, which some controllers wait for.
_SECONDS_BETWEEN_EVICTIONS = 1  # This is for one pod, whose eviction was refused for now.
_REPLICAS_FOR_A_MOVE_AT_ONCE = 10
_MAX_CANCELLED_PER_REVIEW = 100  # This is for one batch. Each releases a booking, which takes time.
_MAX_ENDED_BATCHES = 64
_NO_READY_REPLICA = "no other replica is Ready"
_NO_BUDGET = "its disruption budget allows no eviction now"


class MoveTracker:
    """Its owner reports pods and the outcome of evictions, and calls `review` while there are moves."""

    def __init__(self, movable: MovablePods, history: MoveHistory) -> None:
        self._movable, self._ledger, self.history = movable, movable.running_pods.ledger, history
        self.batches: dict[str, Batch] = {}  # The key is the id. These have not ended.
        self.ended_batches: dict[str, Batch] = {}  # These are the latest.
        self.by_pod: dict[str, Move] = {}  # The key is the UID of the pod that moves.
        self.by_workload: dict[str, list[Move]] = {}
        self.revision = 0  # It grows with each change to what a successor must know.
        self.on_move_ended: list[Callable[[Move], None]] = []
        self.on_batch_stopped: list[Callable[[Batch], None]] = []
        self.on_batch_ended: list[Callable[[Batch], None]] = []

    # Limits

    def moves_left(self, now: float) -> int:
        """Returns how many more moves may be planned this hour."""
        return max(self.history.left_this_hour(now) - len(self.by_pod), 0)

    def cooling_off(self, cause: str, now: float) -> dict[str, str]:
        under_way = ((move.workload, move.batch.cause) for move in self.by_pod.values())
        return self.history.cooling_off(cause, now, under_way)

    # Beginning

    def begin(self, batch: Batch, draft: Draft, planned: Sequence[PlannedMove], now: float) -> Steps[None]:
        """Takes the destinations over from a draft. Nothing is evicted before the batch has been checked."""
        moves = []
        for each in planned:
            key = request_key(each.template.pod_request)
            moves.append(Move(batch, each.pod, each.workload, key, each.booking, each))
            yield
        # Another plan may have been begun while this one was made.
        if any(move.pod.uid in self.by_pod for move in moves):
            batch.stopped = "one of its pods is being moved already"
        elif len(moves) > self.moves_left(now):
            batch.stopped = "the limit of moves per hour is reached"
        else:
            for move in moves:
                self.add(move, now)
            for move in moves:
                draft.release(move.pod.uid)
                if not move.has_ended:
                    self.hold(move)
                yield

    def add(self, move: Move, now: float) -> None:
        batch = self.batches.setdefault(move.batch.id, move.batch)
        batch.moves.append(move)
        batch.last_progress = now
        self.by_pod[move.pod.uid] = move
        self.by_workload.setdefault(move.workload, []).append(move)
        self._movable.moving.add(move.pod.uid)

    def hold(self, move: Move) -> None:
        self._ledger.book(move.owner, move.destination)

    # Evicting

    def take_due_evictions(self, now: float) -> list[Move]:
        """Returns the moves whose pods may be evicted now. They must be stored before that is done."""
        under_way = Counter(move.workload for move in self.by_pod.values() if move.phase in UNDER_WAY)
        places, due = self.history.at_once - under_way.total(), list[Move]()
        for batch in sorted(self.batches.values(), key=lambda each: not each.is_drain):
            for move in batch.moves if batch.is_checked and not batch.stopped else ():
                if move.phase is not Phase.HELD or move.due > now:
                    continue
                if len(due) >= places:
                    move.detail, batch.last_progress = "the limit of moves at once is reached", now
                    break
                move.detail = self._why_to_wait(move, under_way[move.workload])
                if under_way[move.workload]:  # That move has a deadline of its own.
                    batch.last_progress = now
                if move.detail:
                    continue
                if why := batch.why_unwanted() or self._why_it_cannot_work(move):
                    self.stop(batch, why, now)
                    break
                if batch.is_needless(move):
                    self._end(move, Phase.CANCELLED, "another pod has come to its card", now)
                    continue
                self._start_evicting(move, now)
                under_way[move.workload] += 1
                due.append(move)
        return due

    def _why_to_wait(self, move: Move, others_under_way: int) -> str:
        movable, uid = self._movable, move.pod.uid
        if others_under_way >= max(len(movable.replicas_of(move.workload)) // _REPLICAS_FOR_A_MOVE_AT_ONCE, 1):
            return "another replica is being moved"
        if uid not in movable.by_uid or (move.batch.is_drain and not movable.is_ready(uid)):
            return ""
        other_ready = len(movable.ready_replicas_of(move.workload)) - movable.is_ready(uid)
        if movable.by_uid[uid].needs_ready_replica and other_ready <= others_under_way:
            return _NO_READY_REPLICA
        if not movable.running_pods.within_budgets([movable.running_pods.by_uid[uid]]):
            return _NO_BUDGET
        return ""

    def give_way_to_replicas(self, waiting_pods: Iterable[Pod], now: float) -> None:
        """Ends each move that waits for a replica which has no room, since its plan may be holding that room."""
        blocked = [move for move in self.by_pod.values() if self._waits_for_a_replica(move)]
        lacking_room = set(map(workload_of, waiting_pods)) if blocked else set()
        for move in (each for each in blocked if each.workload in lacking_room):
            why = f"{move.detail}, and another replica waits for room"
            if move.phase is not Phase.HELD:
                self._fail(move, "the replacement has lost its place", now)
            elif move.batch.is_drain:  # Its other pods can still be moved.
                self._end(move, Phase.CANCELLED, why, now)
            else:
                self.stop(move.batch, why, now)

    def _waits_for_a_replica(self, move: Move) -> bool:
        if move.phase is Phase.HELD:
            return move.detail in (_NO_READY_REPLICA, _NO_BUDGET)
        has_room = move.owner in self._ledger.charges or move.replacement in self._ledger.charges
        return move.phase in (Phase.EVICTED, Phase.STARTING) and not has_room and not move.replacement_is_ready

    def _why_it_cannot_work(self, move: Move) -> str:
        """The destination was found some time ago, and the pod may have been protected since."""
        if move.pod.uid not in self._movable.by_uid:
            return "a pod has ended meanwhile"
        if objection := self._movable.objection_to(move.pod.uid):
            return f"a pod may no longer be moved, as {objection}"
        if move.planned is None or not move.planned.still_stands(self._ledger):
            return f"a pod can no longer use its destination on {move.destination.node}"
        return ""

    def _start_evicting(self, move: Move, now: float) -> None:
        on_node = self._ledger.charges_on.get(move.destination.node, {})
        move.neighbours = frozenset(on_node.keys() & self._movable.replicas_of(move.workload))
        move.phase, move.due = Phase.EVICTING, now + SECONDS_FOR_AN_EVICTION
        self.revision += 1

    def note_evicted(self, move: Move, now: float) -> None:
        if move.phase in (Phase.HELD, Phase.EVICTING):
            move.phase = Phase.STARTING if move.replacement_name else Phase.EVICTED
            move.due, move.detail, move.batch.last_progress = now + self.history.limits.timeout, "", now
            self.revision += 1

    def note_not_evicted(self, move: Move, why: str, now: float, *, may_retry: bool) -> None:
        """Call this if the eviction was not sent, or was refused."""
        if move.phase is not Phase.EVICTING:
            return
        move.phase, move.due, move.detail = Phase.HELD, now + _SECONDS_BETWEEN_EVICTIONS, why
        self.revision += 1
        has_destination = move.owner in self._ledger.charges  # Otherwise another replica has come and taken it.
        if not (may_retry and has_destination):
            self.stop(move.batch, why, now, has_failed=not may_retry)

    # Following pods

    def note_bound_pod(self, uid: str, name: str, workload: str, *, is_new: bool, is_ready: bool) -> None:
        """Takes a pod that is not terminating, and that `MovablePods` has already."""
        moves = self.by_workload.get(workload, ())
        move = next((move for move in moves if move.replacement == uid), None)
        if move is None and is_new and moves:
            # It has found room without its destination, or it has been bound by an earlier leader.
            key = request_key(self._movable.by_uid[uid].template.pod_request)
            unclaimed = [each for each in moves if each.may_be_evicted and not each.replacement]
            move = next((each for each in unclaimed if each.request_key == key), None)
        if move is not None:
            self.note_replacement(move, uid, name, is_ready=is_ready)

    def note_replacement(self, move: Move, uid: str, name: str, *, is_ready: bool) -> None:
        self._ledger.release(move.owner)
        self.revision += move.replacement_name != name
        move.replacement, move.replacement_name = uid, name
        move.replacement_is_ready |= is_ready
        if move.phase is Phase.EVICTED:
            move.phase = Phase.STARTING

    def note_gone(self, uid: str, workload: str) -> None:
        """A controller may replace a replacement, and the move then waits for the next."""
        for move in self.by_workload.get(workload, ()):
            if move.replacement == uid and not move.replacement_is_ready:
                move.replacement = ""

    # Ending

    def review(self, now: float) -> None:
        """Moves each move on to its next phase, or ends it."""
        for move in list(self.by_pod.values()):
            if not move.has_ended:
                self._review(move, now)
        for batch in list(self.batches.values()):
            held = [move for move in batch.moves if move.phase is Phase.HELD]
            if held and now > batch.last_progress + self.history.limits.timeout:
                self.stop(batch, held[0].detail or "its evictions could not be tried", now, has_failed=True)
            for move in held[:_MAX_CANCELLED_PER_REVIEW] if batch.stopped else ():
                self._end(move, Phase.CANCELLED, batch.stopped, now)
            if batch.has_ended:
                if not batch.stopped:
                    self.history.close(batch.cause)
                    self.revision += 1
                self.ended_batches[batch.id] = self.batches.pop(batch.id)
                if len(self.ended_batches) > _MAX_ENDED_BATCHES:
                    del self.ended_batches[next(iter(self.ended_batches))]
                for listener in self.on_batch_ended:
                    listener(batch)

    def _review(self, move: Move, now: float) -> None:
        running = self._movable.running_pods.by_uid.get(move.pod.uid)
        is_leaving = running is None or running.leaves_by is not None
        if is_leaving and move.may_be_evicted:
            self.note_evicted(move, now)
        if move.phase is Phase.HELD and is_leaving:
            self._end(move, Phase.CANCELLED, "the pod has ended by itself", now)
        elif move.phase is Phase.EVICTING and now > move.due:
            self.note_not_evicted(move, "an eviction got no answer", now, may_retry=True)
        elif move.phase in (Phase.EVICTED, Phase.STARTING):
            if running is None:
                move.claim_by = min(move.claim_by, now + _SECONDS_FOR_A_REPLACEMENT)
            if running is None and move.replacement_is_ready:
                self._end(move, Phase.DONE, "", now)
            elif now > move.due or (now > move.claim_by and move.owner in self._ledger.charges):
                self._fail(move, self._why_overdue(move, has_ended=running is None), now)

    def _fail(self, move: Move, why: str, now: float) -> None:
        self._end(move, Phase.FAILED, why, now)
        self.stop(move.batch, f"a move has failed, because {why}", now, has_failed=True)

    def _why_overdue(self, move: Move, *, has_ended: bool) -> str:
        seconds = f"{self.history.limits.timeout:g} s"
        if not has_ended:
            return f"the evicted pod has not ended within {seconds}"
        if move.replacement_name:
            return f"the replacement has not become Ready within {seconds}"
        return f"no replacement has started on {move.destination.node}"

    def stop(self, batch: Batch, why: str, now: float, *, has_failed: bool = False) -> None:
        """No further pod of the batch is evicted. The moves that are under way go on, and `review` ends the rest."""
        if not batch.stopped or (has_failed and not batch.has_failed):
            batch.stopped, batch.has_failed = why, has_failed
            for listener in self.on_batch_stopped:
                listener(batch)

    def _end(self, move: Move, phase: Phase, detail: str, now: float) -> None:
        move.phase, move.detail, move.batch.last_progress = phase, detail, now
        self._forget([move])
        if phase is not Phase.CANCELLED:
            self.history.note(PastMove(now, move.workload, move.batch.cause, phase is Phase.FAILED))
            self.revision += 1
        for listener in self.on_move_ended:
            listener(move)

    def forget_all(self) -> None:
        """For a leader that steps down. Its successor carries on with the moves that are stored."""
        moves = list(self.by_pod.values())
        for move in moves:
            move.phase = Phase.CANCELLED
        self._forget(moves)
        self.batches.clear()

    def _forget(self, moves: Iterable[Move]) -> None:
        for move in moves:
            self._ledger.release(move.owner)
            del self.by_pod[move.pod.uid]
            self.by_workload[move.workload].remove(move)
            if not self.by_workload[move.workload]:
                del self.by_workload[move.workload]
            self._movable.moving.discard(move.pod.uid)
            self._movable.revision += 1
