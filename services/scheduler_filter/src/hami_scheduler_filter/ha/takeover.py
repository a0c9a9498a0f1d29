"""What a leader does before its first placement and after its last, so that no card is granted twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_scheduler_filter.ha.takeover_fences import TakeoverFences
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import may_hold_devices
from hami_sdk.engine.placement import Placer
from hami_sdk.kube.api import Api
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.reservations import Reservations

log = logging.getLogger(__name__)

_CATCH_UP_TIMEOUT = 1
_DRAIN_TIMEOUT = 1


class Takeover:
    """Makes sure that a new leader's ledger has every Binding of its predecessors that can still take effect."""

    def __init__(
        self, api: Api, cache: ClusterCache, reservations: Reservations, executor: Executor, admission: AdmissionConfig
    ) -> None:
        self._api, self._cache, self._reservations = api, cache, reservations
        self._executor, self._admission = executor, admission
        # A fence wakes its pod, so that the new leader hears of it. These get the unbound pods that none has woken.
        self.on_not_woken: list[Callable[[list[Pod]], None]] = []
        self.before_placing: list[Callable[[], Awaitable[None]]] = []  # These run last in each takeover.
        self.on_step_down: list[Callable[[], None]] = []
        cache.pods.on_listed.append(self.call_off_prepared_binds)

    async def after_start(self) -> None:
        """Without an election there is no other leader, so the first lists are recent enough."""
        await self._cache.synced.wait()
        await self._fence_unbound_pods()
        await self._finish()

    async def after_election(self, drained_at: int | None) -> None:
        """`drained_at` is what the predecessor's `drain` returned, or None if it did not stop gracefully."""
        if drained_at is not None and await self._watch_reaches(drained_at):
            self._requeue(list(self._cache.unbound.values()))
        else:
            await self._cache.relist()
            await self._fence_unbound_pods()
        await self._finish()

    async def _finish(self) -> None:
        for step in self.before_placing:
            await step()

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
        self._reservations.release_all()
        for listener in self.on_step_down:
            listener()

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

    def call_off_prepared_binds(self) -> None:
        """A list may bring back pods that a restore has revived, on the cards that these binds were given."""
        for reservation in self._reservations.by_uid.values():
            if reservation.prepared_binds:
                reservation.make_overdue()

    async def _fence_unbound_pods(self) -> None:
        cache = self._cache
        pods = [
            pod
            for pod in cache.unbound.values()
            if is_ours_to_place(pod, self._admission) and may_hold_devices(pod, cache.vendors)
        ]
        log.info("fencing %d pods that a predecessor may be binding", len(pods))
        self._requeue(await TakeoverFences(self._api, cache, self._fits_somewhere, pods).run())

    def _fits_somewhere(self, pod: Pod) -> bool:
        """When in doubt this is True. The quota is left out, as it may have been lowered after a bind began."""
        without_quota = replace(pod, metadata=replace(pod.metadata, namespace=""))
        try:
            pod_request = self._cache.vendors.read_pod_request(without_quota)
        except HamiError:  # A predecessor with another configuration may have accepted it.
            return True
        ledger = self._cache.ledger
        return len(Placer(ledger).start_cycle(pod_request, list(ledger.nodes)).candidates) > 0

    def _requeue(self, pods: list[Pod]) -> None:
        for listener in self.on_not_woken:
            listener(pods)
