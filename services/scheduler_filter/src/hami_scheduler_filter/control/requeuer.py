"""Tries the waiting pods again, off the request path.

kube-scheduler requeues a refused pod only when it sees a change. It does not see a raised quota or an expired
reservation, and it may see a deletion before our ledger does. So when a waiting pod would fit, we *wake* it: we change
one of its annotations, which makes kube-scheduler try it again.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.control.waker import Waker
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.kube.api import Api
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.reserve import has_room
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import reserve_gang_in_turn

# A round's work is bounded, so that thousands of waiting pods never crowd out the filter calls.
_SECONDS_BETWEEN_ROUNDS = 0.25
_MAX_SEARCHES_PER_ROUND = 64
_MAX_WAKES_PER_ROUND = 16


class Requeuer:
    """In rounds, runs the actions over the queue: it wakes the pods that would now fit, and preempts for the others."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        preemption: Preemption,
        admission: AdmissionConfig,
        is_placing: Callable[[], bool],
    ) -> None:
        self._cache, self._state, self._queue = cache, state, state.queue
        self._preemption, self._admission, self._is_placing = preemption, admission, is_placing
        self._requeued: dict[str, Pod] = {}  # These are to be woken, by UID. The highest priority comes first.
        self._waker = Waker(api, cache)
        self._waker.on_failure.append(self._requeue_one)

    def requeue(self, pods: Iterable[Pod]) -> None:
        """Wakes these pods over the next rounds, if they are ours and are still unplaced then."""
        ours = [pod for pod in pods if is_ours_to_place(pod, self._admission)]
        in_order = sorted([*self._requeued.values(), *ours], key=lambda pod: pod.spec.priority, reverse=True)
        self._requeued = {pod.metadata.uid: pod for pod in in_order}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._waker.run())
            while True:
                await self._run_round()

    async def _run_round(self) -> None:
        # What changes during the pause is left for the next round, because kube-scheduler may have seen it too.
        generation = self._queue.generation
        await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
        self._state.gangs.expire(loop_time())
        if postponed := self._preemption.postponed.take_pods_to_wake():
            self.requeue(postponed)
        if self._is_placing() and self._requeued:
            self._wake_requeued()
        if self._is_placing() and self._queue.by_uid:
            in_order, now = self._queue.in_retry_order(), loop_time()
            due = [queued for queued in in_order if queued.tried_at < generation and queued.wake_backoff_until <= now]
            await self._wake_those_that_fit(due)
            self._preemption.start_plans(in_order)

    def _requeue_one(self, pod: Pod) -> None:
        self._requeued[pod.metadata.uid] = pod

    def _wake_requeued(self) -> None:
        taken: list[str] = []
        for uid, pod in self._requeued.items():
            if len(taken) >= _MAX_WAKES_PER_ROUND:
                break
            if self._waker.accepts(pod):
                taken.append(uid)
                if self._needs_waking(pod):
                    self._waker.wake(pod)
        for uid in taken:
            del self._requeued[uid]

    def _needs_waking(self, pod: Pod) -> bool:
        uid = pod.metadata.uid
        # A pod with a reservation is on its way, unless it is also queued, as a preemptor or in a gang.
        is_placed = uid in self._state.reservations.by_uid and uid not in self._queue.by_uid
        return uid in self._cache.unbound and not is_placed and may_hold_devices(pod, self._cache.vendors)

    async def _wake_those_that_fit(self, in_order: list[QueuedPod]) -> None:
        searches: dict[Hashable, bool] = {}
        to_wake: set[str] = set()
        for queued in in_order:
            round_is_full = len(searches) >= _MAX_SEARCHES_PER_ROUND or len(to_wake) >= _MAX_WAKES_PER_ROUND
            if round_is_full or not self._is_placing():
                break
            if queued.uid not in self._queue.by_uid:
                continue
            if self._try_to_reserve_gang(queued) and has_room(self._state, queued, searches):
                to_wake.add(queued.uid)
            queued.tried_at = self._queue.generation
            await asyncio.sleep(0)
        for uid in sorted(to_wake | self._state.gangs.take_members_to_wake()):
            self._wake_queued(uid)

    def _try_to_reserve_gang(self, queued: QueuedPod) -> bool:
        """Returns True if the pod needs no others, or if they all have cards now."""
        try:
            return reserve_gang_in_turn(self._state, queued.pod, loop_time()) is None
        except HamiError:
            return False

    def _wake_queued(self, uid: str) -> None:
        if queued := self._queue.by_uid.get(uid):
            queued.note_wake(loop_time())
            if self._waker.accepts(queued.pod):
                self._waker.wake(queued.pod)
            else:
                self._requeue_one(queued.pod)
