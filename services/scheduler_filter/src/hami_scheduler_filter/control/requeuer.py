"""Tries the waiting pods again, off the request path.

kube-scheduler requeues a refused pod only when it sees a change. It does not see a raised quota or an expired
reservation, and it may see a deletion before our ledger does. So when a waiting pod would fit, we *wake* it: we change
one of its annotations, which makes kube-scheduler try it again.
"""

import asyncio
from collections.abc import Callable, Hashable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.ha.fences import is_fenced_at_takeover
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.actions.allocate import has_room
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.reserve import reserve_gang
from hami_sdk.scheduling.state import SchedulingState

# A round's work is bounded, so that thousands of waiting pods never crowd out the filter calls.
_SECONDS_BETWEEN_ROUNDS = 0.25
_MAX_SEARCHES_PER_ROUND = 64
_MAX_WAKES_PER_ROUND = 16


class Requeuer:
    """In rounds, runs the actions over the queue: it wakes the pods that would now fit, and preempts for the others."""

    def __init__(
        self,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        executor: Executor,
        preemption: Preemption,
        admission: AdmissionConfig,
        is_placing: Callable[[], bool],
    ) -> None:
        self._cache, self._state, self._queue = cache, state, state.queue
        self._executor, self._preemption = executor, preemption
        self._admission, self._is_placing = admission, is_placing
        self._requeued: list[Pod] = []  # The highest priority comes last.

    def requeue_all(self) -> None:
        """Wakes every unbound device pod, for when we cannot tell which of them would fit now."""
        pods = [pod for pod in self._cache.unbound.values() if is_fenced_at_takeover(pod, self._admission)]
        pods.sort(key=lambda pod: pod.spec.priority, reverse=True)
        self._requeued = list(reversed(pods))

    async def run(self) -> None:
        while True:
            # What changes during the pause is left for the next round, because kube-scheduler may have seen it too.
            generation = self._queue.generation
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
            self._state.gangs.expire(loop_time())
            if self._requeued:
                await self._wake_requeued()
            if self._is_placing() and self._queue.by_uid:
                in_order = self._queue.in_order()
                await self._wake_those_that_fit([queued for queued in in_order if queued.tried_at < generation])
                await self._preemption.run_round(in_order)

    async def _wake_requeued(self) -> None:
        pods: list[Pod] = []
        while self._requeued and len(pods) < _MAX_WAKES_PER_ROUND and self._is_placing():
            pod = self._requeued.pop()
            uid = pod.metadata.uid
            is_unplaced = uid in self._cache.unbound and uid not in self._state.reservations.by_uid
            if is_unplaced and may_hold_devices(pod, self._cache.vendors):
                pods.append(pod)
        outcomes = await asyncio.gather(*map(self._executor.wake, pods))
        failed = [pod for pod, was_woken in zip(pods, outcomes, strict=True) if not was_woken]
        self._requeued = failed + self._requeued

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
        to_wake |= self._state.gangs.take_members_to_wake()
        await asyncio.gather(*map(self._wake_queued, sorted(to_wake)))

    def _try_to_reserve_gang(self, queued: QueuedPod) -> bool:
        """Returns True if the pod needs no others, or if they all have cards now."""
        try:
            return reserve_gang(self._state, queued.pod, loop_time()) is None
        except HamiError:
            return False

    async def _wake_queued(self, uid: str) -> None:
        queued = self._queue.by_uid.get(uid)
        if queued is not None and not await self._executor.wake(queued.pod):
            queued.tried_at = NEVER  # The next round tries it again.
