"""Carries out moves: it stores each, has its pod evicted, and follows the replacement."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.moves.store import MoveStore
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.moves.batches import Batch, Move, Phase
from hami_sdk.scheduling.moves.destinations import PlannedMove
from hami_sdk.scheduling.moves.limits import MoveHistory, MoveLimits
from hami_sdk.scheduling.moves.movable import (
    ControlledPod,
    MovablePods,
    fixed_pod,
    objection_of,
    read_controlled_pod,
    workload_of,
)
from hami_sdk.scheduling.moves.record import record_of, restore
from hami_sdk.scheduling.moves.replacements import hold_again, reserve_destination
from hami_sdk.scheduling.moves.tracker import MoveTracker
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.vendors.pod_request import PodRequest

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_ROUNDS = 0.2
_SECONDS_AFTER_A_FAILED_CALL = 2
_SECONDS_TO_LOAD, _TRIES_BEFORE_PLACING = 1, 3
_DRY_RUNS_AT_ONCE = 16


class Mover:
    """Drives the tracker with the watch's pods and the time, and makes the API calls that it asks for."""

    def __init__(
        self,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        store: MoveStore,
        executor: Executor,
        events: Events,
        limits: MoveLimits,
        budgets_are_synced: Callable[[], bool],
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._cache, self._state, self._store, self._executor, self._events = cache, state, store, executor, events
        self._budgets_are_synced, self._is_placing, self._unix_now = budgets_are_synced, is_placing, unix_now
        self.movable = MovablePods(state.running_pods)
        self.tracker = MoveTracker(self.movable, MoveHistory(state.ledger, limits))
        self.tracker.on_move_ended.append(self._report)
        self.term = 0  # It grows when this replica steps down, which voids every plan that is being made.
        self._why_not_loaded = "this replica is not the leader"
        self._is_leading = False
        self._stored_revision = 0
        self._unchecked: list[Batch] = []
        self._workload_of_unbound: dict[str, str] = {}  # This has the replacements that are not bound yet.
        self._has_work = asyncio.Event()

    def follow_pods(self) -> None:
        self._cache.on_bound.append(self._put_bound_pod)
        self._cache.on_gone.append(self._drop_pod)
        self._state.reservations.on_released.append(self._keep_destination)

    def why_unavailable(self) -> str:
        """Returns why no plan may be made now, or ""."""
        if not self._is_placing():
            return "no replica of the filter is placing pods now"
        return "" if self._budgets_are_synced() else "the filter has not read the disruption budgets yet"

    def why_cannot_begin(self) -> str:
        return self.why_unavailable() or self._why_not_loaded

    # Leadership

    async def take_over(self) -> None:
        """Placing goes on even if the record cannot be read. No move then begins until it can."""
        for _ in range(_TRIES_BEFORE_PLACING):
            await self._load()
            if not self._why_not_loaded:
                break
        self._is_leading = True
        self._has_work.set()

    def step_down(self) -> None:
        self.term, self._is_leading, self._why_not_loaded = self.term + 1, False, "this replica is not the leader"
        self._unchecked.clear()
        self.tracker.forget_all()

    async def _load(self) -> None:
        term = self.term
        try:
            record = await asyncio.wait_for(self._store.load(), _SECONDS_TO_LOAD)
        except (ApiError, TimeoutError) as error:
            why = f"the filter cannot read its record of moves: {str(error) or 'no answer'}"
            if why != self._why_not_loaded:
                log.warning("%s", why)
            self._why_not_loaded = why
        else:
            if term == self.term:
                restore(record, self.tracker, self.movable, self._cache.vendors, loop_time(), self._unix_now())
                self._why_not_loaded, self._stored_revision = "", self.tracker.revision

    # Pods

    def _put_bound_pod(self, pod: Pod) -> None:
        meta, workload = pod.metadata, workload_of(pod)
        self._workload_of_unbound.pop(meta.uid, None)
        if not workload or meta.deletion_timestamp or meta.uid not in self._state.ledger.charges:
            self._drop_pod(Ref.of(pod))
            return
        known = self.movable.by_uid.get(meta.uid)
        self.movable.put(meta.uid, self._read(pod), is_ready=pod.is_ready)
        self.tracker.note_bound_pod(meta.uid, meta.name, workload, is_new=known is None, is_ready=pod.is_ready)

    def _read(self, pod: Pod) -> ControlledPod:
        """Most pods may not move anyway, and their requests are not read."""
        if objection := objection_of(pod):
            return fixed_pod(pod, objection)
        try:
            pod_request, constraints = self._state.read_pod_request(pod), self._state.read_constraints(pod)
            return read_controlled_pod(pod, pod_request, constraints, self._cache.vendors.claims)
        except HamiError:
            return fixed_pod(pod, "its replacement would be refused, under the present settings")

    def _drop_pod(self, pod: Ref) -> None:
        known = self.movable.by_uid.get(pod.uid)
        self.tracker.note_gone(pod.uid, known.workload if known else self._workload_of_unbound.pop(pod.uid, ""))
        self.movable.drop(pod.uid)

    def before_filter(self, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> None:
        """Gives a replacement its destination. Raises ReservationRefused."""
        if self.tracker.by_workload and (workload := workload_of(pod)) in self.tracker.by_workload:
            self._workload_of_unbound[pod.metadata.uid] = workload
            reserve_destination(self._state, self.tracker, pod, pod_request, nodes, loop_time())

    def _keep_destination(self, released: Reservation) -> None:
        if workload := self._workload_of_unbound.get(released.uid):
            hold_again(self.tracker, workload, released)

    # Carrying out

    def begin(self, batch: Batch, draft: Draft, planned: Sequence[PlannedMove]) -> Steps[None]:
        """If the batch cannot begin, it has no moves afterwards, and `stopped` says why."""
        batch.stopped = self.why_cannot_begin()
        if not batch.stopped:
            self._has_work.set()
            yield from self.tracker.begin(batch, draft, planned, loop_time())
        if batch.id in self.tracker.batches:
            self._unchecked.append(batch)
            self._has_work.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while await self._has_work.wait():
                self._has_work.clear()
                while self._is_leading and (self._why_not_loaded or self.tracker.batches or self._has_news):
                    if self._why_not_loaded:
                        await asyncio.sleep(_SECONDS_AFTER_A_FAILED_CALL)
                        if self._is_leading and self._why_not_loaded:
                            await self._load()
                        continue
                    await self._run_round(tasks)
                    await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)

    @property
    def _has_news(self) -> bool:
        return self.tracker.revision != self._stored_revision

    async def _run_round(self, tasks: asyncio.TaskGroup) -> None:
        """Evictions run by themselves, so that one which hangs holds up no other."""
        if not self._is_placing():
            return
        while self._unchecked:
            tasks.create_task(self._check(self._unchecked.pop()))
        self.tracker.review(loop_time())
        due = [] if self.why_unavailable() else self.tracker.take_due_evictions(loop_time())
        self.tracker.give_way_to_replicas((queued.pod for queued in self._state.queue.by_uid.values()), loop_time())
        failure = await self._save() if self._has_news else ""
        for move in due:
            # This check must follow the write, so that a successor reads the record after it.
            if why := failure or move.batch.stopped or self.why_unavailable():
                self.tracker.note_not_evicted(move, why, loop_time(), may_retry=True)
            elif move.phase is Phase.EVICTING:
                tasks.create_task(self._evict(move))
        if failure:
            await asyncio.sleep(_SECONDS_AFTER_A_FAILED_CALL)

    async def _save(self) -> str:
        """Returns why it failed, or ""."""
        try:
            await self._store.find_version()
            if not self._is_placing() or self._why_not_loaded:
                return "this replica is not the leader"
            revision = self.tracker.revision
            await self._store.save(record_of(self.tracker, loop_time(), self._unix_now()))
        except ApiError as error:
            log.warning("storing the record of moves: %s", error)
            return f"the filter cannot store its record of moves (HTTP {error.status})"
        self._stored_revision = revision
        return ""

    async def _check(self, batch: Batch) -> None:
        """Nobody is evicted for a plan of which one eviction would be refused."""
        for start in range(0, len(batch.moves), _DRY_RUNS_AT_ONCE):
            moves = batch.moves[start : start + _DRY_RUNS_AT_ONCE]
            try:
                await self._executor.check_evictions([move.pod for move in moves if not move.has_ended])
            except ApiError as error:
                if batch.id in self.tracker.batches:
                    self.tracker.stop(batch, _refusal(error), loop_time(), has_failed=_is_final(error))
                return
        batch.is_checked = True

    async def _evict(self, move: Move) -> None:
        was_in_doubt, move.may_be_evicted = move.may_be_evicted, True
        try:
            await self._executor.evict([move.pod])
        except ApiError as error:
            log.warning("evicting %s/%s for a move: %s", move.pod.namespace, move.pod.name, error)
            if 400 <= error.status < 500:  # After any other failure the watch shows whether it has taken effect.
                move.may_be_evicted = was_in_doubt
                self.tracker.note_not_evicted(move, _refusal(error), loop_time(), may_retry=not _is_final(error))
            return
        self.tracker.note_evicted(move, loop_time())
        log.info("evicted %s/%s, to move it to %s", move.pod.namespace, move.pod.name, move.destination.node)
        message = f"evicted {move.batch.purpose}; a place on {move.destination.node} is held for its replacement"
        self._events.normal(Ref(move.pod.namespace, move.pod.name, move.pod.uid), "Moving", message)

    def _report(self, move: Move) -> None:
        pod = move.pod
        replacement = Ref(pod.namespace, move.replacement_name, move.replacement)
        if move.phase is Phase.DONE:
            self._events.normal(replacement, "Moved", f"it replaces {pod.name}, which was moved from {pod.node}")
        elif move.phase is Phase.FAILED:
            log.warning("the move of %s/%s has failed: %s", pod.namespace, pod.name, move.detail)
            about = replacement if move.replacement_name and move.replacement else Ref(pod.namespace, pod.name, pod.uid)
            message = f"the move of {pod.name} has failed, because {move.detail}; the rest of its plan is given up"
            self._events.warning(about, "MoveFailed", message)


def _is_final(error: ApiError) -> bool:
    """A disruption budget answers 429, and 409 means that the name is another pod's by now."""
    return 400 <= error.status < 500 and error.status not in (409, 429)


def _refusal(error: ApiError) -> str:
    """The API server's own words would name the pod, which not every reader may see."""
    if error.status == 429:
        return "a disruption budget allows no eviction now"
    if error.status == 403 and "pods/eviction" in str(error):
        return "the filter may not evict pods; the chart allows that with scheduler.defrag.onRequest=true"
    return f"an eviction was refused (HTTP {error.status})" if error.status else "an eviction got no answer"
