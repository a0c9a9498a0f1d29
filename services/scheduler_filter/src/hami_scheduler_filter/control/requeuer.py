"""Looks after the waiting pods, off the request path.

kube-scheduler requeues a refused pod only when it sees a change. It does not see a raised quota or an expired
reservation, and it may see a deletion before our ledger does. So when a waiting pod would fit, we change one of its
annotations, which makes kube-scheduler try it again.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.control.reservations import Reservations
from hami_scheduler_filter.control.scheduler import Scheduler, is_fenced_at_takeover
from hami_scheduler_filter.control.unschedulable import Waiter
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod

log = logging.getLogger(__name__)

# A round's work is bounded, so that thousands of waiting pods never crowd out the filter calls.
_SECONDS_BETWEEN_ROUNDS = 0.25
_SEARCHES_PER_ROUND = 64
_WAKES_PER_ROUND = 16
_PLANS_PER_ROUND = {"off": 0, "report": 1, "evict": 4}


class Requeuer:
    """In rounds, wakes the waiting pods that would now fit, and starts preemption for the others."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        reservations: Reservations,
        scheduler: Scheduler,
        preemption: Preemption,
        rules: AdmissionConfig,
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._reservations, self._waiting = api, cache, reservations, scheduler.waiting
        self._placer, self._gangs, self._preemption, self._is_placing = (
            scheduler.placer,
            scheduler.gangs,
            preemption,
            is_placing,
        )
        self._rules = rules
        self._recalled: list[Pod] = []  # the most important last

    def requeue_all(self) -> None:
        """Wakes every unbound device pod, for when we cannot tell which of them would fit now."""
        ours = (pod for pod in self._cache.unbound.values() if is_fenced_at_takeover(pod, self._rules))
        self._recalled = sorted(ours, key=lambda pod: -pod.spec.priority)[::-1]

    async def run(self) -> None:
        while True:
            # What changes during the pause is left for the next round: kube-scheduler may have seen it too.
            settled = self._cache.generation
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
            self._gangs.expire()
            if self._recalled:
                await self._wake_recalled()
            if self._is_placing() and self._waiting.by_uid:
                waiters = sorted(self._waiting.by_uid.values(), key=lambda w: (-w.pod.spec.priority, w.tried_at))
                await self._wake_those_that_fit([waiter for waiter in waiters if waiter.tried_at < settled])
                await self._preempt_for(waiters)

    async def _wake_recalled(self) -> None:
        cache, pods = self._cache, list[Pod]()
        while self._recalled and len(pods) < _WAKES_PER_ROUND and self._is_placing():
            uid = (pod := self._recalled.pop()).metadata.uid
            if uid in cache.unbound and uid not in self._reservations.by_uid and may_hold_devices(pod, cache.vendors):
                pods.append(pod)
        woken = await asyncio.gather(*map(self._wake, pods))
        self._recalled[:0] = [pod for pod, is_awake in zip(pods, woken, strict=True) if not is_awake]

    async def _wake_those_that_fit(self, waiters: list[Waiter]) -> None:
        fits: dict[Hashable, bool] = {}
        woken: set[str] = set()
        for waiter in waiters:
            if len(fits) >= _SEARCHES_PER_ROUND or len(woken) >= _WAKES_PER_ROUND or not self._is_placing():
                break
            if (uid := waiter.pod.metadata.uid) not in self._waiting.by_uid:
                continue
            if self._would_be_placed(waiter, fits):
                woken.add(uid)
            waiter.tried_at = self._cache.generation
            await asyncio.sleep(0)
        called, self._gangs.called = self._gangs.called, set()
        await asyncio.gather(*map(self._wake_waiter, sorted(woken | called)))

    def _would_be_placed(self, waiter: Waiter, fits: dict[Hashable, bool]) -> bool:
        uid = waiter.pod.metadata.uid
        try:
            if self._gangs.admit(waiter.pod):
                return False
        except HamiError:
            return False
        if uid in self._reservations.by_uid and not self._reservations.awaits_victims(uid):
            return True
        if (alike := (waiter.pod_request, id(waiter.nodes))) not in fits:
            fits[alike] = self._placer.start_cycle(waiter.pod_request, waiter.nodes).best() is not None
        return fits[alike]

    async def _wake_waiter(self, uid: str) -> None:
        if (waiter := self._waiting.by_uid.get(uid)) and not await self._wake(waiter.pod):
            waiter.tried_at = -1

    async def _wake(self, pod: Pod) -> bool:
        try:
            await fence(self._api, Ref.of(pod))
        except ApiError as error:
            log.warning("waking %s: %s", pod.key, error)
            return False
        return True

    async def _preempt_for(self, waiters: list[Waiter]) -> None:
        plans_left = _PLANS_PER_ROUND[self._preemption.mode]
        if not plans_left:
            return
        for waiter in waiters:
            uid = waiter.pod.metadata.uid
            if self._preemption.is_due(waiter) and uid in self._waiting.by_uid and uid in self._cache.unbound:
                if not (plans_left and self._is_placing()):
                    return
                plans_left -= 1
                await self._preemption.consider(waiter)
                await asyncio.sleep(0)
