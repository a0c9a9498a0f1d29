"""What a leader does before its first placement and after its last, so that no card is granted twice."""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.ha.fences import fence, is_fenced_at_takeover
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.reservations import Reservations

log = logging.getLogger(__name__)

_MAX_CONCURRENT_FENCES = 16
_CATCH_UP_TIMEOUT = 1
_DRAIN_TIMEOUT = 1
_MAX_BACKOFF = 2


class Takeover:
    """Makes sure that a new leader's ledger has every Binding of its predecessors that can still take effect."""

    def __init__(
        self, api: Api, cache: ClusterCache, reservations: Reservations, executor: Executor, admission: AdmissionConfig
    ) -> None:
        self._api, self._cache, self._reservations = api, cache, reservations
        self._executor, self._admission = executor, admission
        # These run after a clean handover. Fencing would have requeued the pending pods, so a listener must do that.
        self.on_handover: list[Callable[[], None]] = []

    @property
    def is_possible(self) -> bool:
        """False until the cache has synced. Such a replica must not take the Lease from one that could lead at once."""
        return self._cache.synced.is_set()

    async def after_start(self) -> None:
        """Without an election there is no other leader, so the first lists are recent enough."""
        await self._cache.synced.wait()
        await self._fence_unbound_pods()

    async def after_election(self, drained_at: int | None) -> None:
        """`drained_at` is what the predecessor's `drain` returned, or None if it did not stop gracefully."""
        if drained_at is not None and await self._watch_reaches(drained_at):
            for listener in self.on_handover:
                listener()
        else:
            await self._cache.relist()
            await self._fence_unbound_pods()

    async def drain(self) -> int | None:
        """Lets the binds in flight finish, and fences the slow ones. The caller must have stopped preparing binds.

        Returns the pod resourceVersion that a successor must have seen, or None if a bind is still in flight.
        """
        if not await self._binds_finish():
            await asyncio.gather(*map(self._executor.try_to_revoke, self._reservations.by_uid.values()))
        if await self._binds_finish():
            return self._cache.last_create_or_bind_version
        return None

    def step_down(self) -> None:
        """Drops all reservations. That is safe, because the next leader fences every bind that was prepared."""
        for uid in list(self._reservations.by_uid):
            self._reservations.release(uid)

    async def _watch_reaches(self, version: int) -> bool:
        pods = self._cache.pods

        def has_reached() -> bool:
            return pods.version != "" and int(pods.version) >= version

        return await pods.progress.wait_for(has_reached, _CATCH_UP_TIMEOUT)

    async def _binds_finish(self) -> bool:
        def none_in_flight() -> bool:
            return not any(reservation.prepared_binds for reservation in self._reservations.by_uid.values())

        # A bind ends with a Binding, a deletion or a fence, and each of those is an event of the pod watch. If a
        # fence's event overtakes its reply, the check at the timeout finds that the bind has ended.
        return await self._cache.pods.progress.wait_for(none_in_flight, _DRAIN_TIMEOUT / 2)

    async def _fence_unbound_pods(self) -> None:
        cache, limit = self._cache, asyncio.Semaphore(_MAX_CONCURRENT_FENCES)
        pods = [
            pod
            for pod in cache.unbound.values()
            if is_fenced_at_takeover(pod, self._admission) and may_hold_devices(pod, cache.vendors)
        ]
        log.info("fencing %d pods that a predecessor may be binding", len(pods))
        async with asyncio.TaskGroup() as tasks:
            for pod in pods:
                tasks.create_task(self._fence_with_retries(pod, limit))

    async def _fence_with_retries(self, pod: Pod, limit: asyncio.Semaphore) -> None:
        """Returns once no earlier Binding of the pod can take effect, and the ledger has any that did."""
        backoff = 0.1
        while pod.metadata.uid in self._cache.unbound:
            try:
                async with limit:
                    after = await fence(self._api, Ref.of(pod))
            except ApiError as error:
                log.warning("no pod can be placed until %s is fenced: %s", pod.key, error)
                backoff = min(2 * backoff, _MAX_BACKOFF)
                await asyncio.sleep(backoff)
                continue
            if after is not None and after.spec.node_name:
                await self._cache.pods.progress.wait_for(lambda: pod.metadata.uid not in self._cache.unbound)
            return
