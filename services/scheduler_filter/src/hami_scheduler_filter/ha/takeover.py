"""What a leader does before its first placement and after its last, so that no predecessor's Binding surprises it."""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.reservations import Reservations
from hami_scheduler_filter.control.scheduler import is_fenced_at_takeover
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod

log = logging.getLogger(__name__)

_FENCES_AT_ONCE = 16
_SECONDS_TO_CATCH_UP = 1
_SECONDS_TO_DRAIN = 1


async def _comes_true(condition: Callable[[], bool], seconds: float = float("inf")) -> bool:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while not condition() and clock() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return condition()


class Takeover:
    def __init__(self, api: Api, cache: ClusterCache, reservations: Reservations, rules: AdmissionConfig) -> None:
        self._api, self._cache, self._reservations, self._rules = api, cache, reservations, rules
        self.on_handover: list[Callable[[], None]] = []  # when it needed no fences, which wake the waiting pods

    @property
    def is_possible(self) -> bool:
        """A replica with cold books would keep the lease from a warm one."""
        return self._cache.filled.is_set()

    async def after_start(self) -> None:
        """Without an election there is no other leader, so the first lists are recent enough."""
        await self._cache.filled.wait()
        await self._fence_unbound_pods()

    async def after_election(self, drained_at: int | None) -> None:
        """`drained_at` is what the predecessor's `drain` returned, if it got that far."""
        cache = self._cache

        def caught_up() -> bool:
            return int(cache.pods.version or -1) >= (drained_at or 0)

        if drained_at is None or not await _comes_true(caught_up, _SECONDS_TO_CATCH_UP):
            await cache.relist()
            await self._fence_unbound_pods()
        else:
            for listener in self.on_handover:
                listener()

    async def drain(self) -> int | None:
        """For a leader that makes no more claims. Returns the pod version that its successor must have seen."""

        def settled() -> bool:
            return not any(reservation.claims for reservation in self._reservations.by_uid.values())

        if not await _comes_true(settled, _SECONDS_TO_DRAIN / 2):
            await asyncio.gather(*map(self._reservations.revoke_soon, self._reservations.by_uid.values()))
        return self._cache.last_news_version if await _comes_true(settled, _SECONDS_TO_DRAIN / 2) else None

    def step_down(self) -> None:
        """The next leader fences whatever was claimed."""
        for uid in list(self._reservations.by_uid):
            self._reservations.release(uid)

    async def _fence_unbound_pods(self) -> None:
        cache, gate = self._cache, asyncio.Semaphore(_FENCES_AT_ONCE)
        pods = [
            pod
            for pod in cache.unbound.values()
            if is_fenced_at_takeover(pod, self._rules) and may_hold_devices(pod, cache.vendors)
        ]
        log.info("fencing %d pods that a predecessor may be binding", len(pods))
        async with asyncio.TaskGroup() as tasks:
            for pod in pods:
                tasks.create_task(self._settle(pod, gate))

    async def _settle(self, pod: Pod, gate: asyncio.Semaphore) -> None:
        """Returns once no earlier Binding of the pod can land, and the books have the one that did."""
        pause = 0.1
        while pod.metadata.uid in self._cache.unbound:
            try:
                async with gate:
                    after = await fence(self._api, Ref.of(pod))
            except ApiError as error:
                log.warning("no pod can be placed until %s is fenced: %s", pod.key, error)
                await asyncio.sleep(pause := min(2 * pause, 2))
                continue
            if after is not None and after.spec.node_name:
                await _comes_true(lambda: pod.metadata.uid not in self._cache.unbound)
            return
