"""Stands aside while HAMi's own scheduler holds its Lease, and catches up with what it did before placing again."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.ha.lease import LEASE_GROUP, LeaseRecord
from hami_scheduler_filter.ha.takeover import Takeover
from hami_scheduler_filter.settings import FilterSettings
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch, running
from hami_sdk.wire import keys

log = logging.getLogger(__name__)

SECONDS_OF_QUIET = 10
_SECONDS_BETWEEN_LOOKS = 0.25


class _Term(NamedTuple):
    version: str
    holder: str
    ends: float  # on the event loop's clock, unless it is renewed


class LegacySchedulerGuard:
    def __init__(
        self, api: Api, cache: ClusterCache, takeover: Takeover, leadership: Leadership, settings: FilterSettings
    ) -> None:
        self._cache, self._takeover, self._leadership = cache, takeover, leadership
        self._own_prefix, name = settings.own_kube_scheduler, settings.scheduler_name
        paths = (path_of("leases", namespace, group=LEASE_GROUP) for namespace in settings.yield_to_hami_in)
        named = f"metadata.name={name}"
        self._watches = [Watch(api, path, LeaseRecord, self._put, self._drop, fieldSelector=named) for path in paths]
        self._terms: dict[str, _Term] = {}  # by Lease
        self._renewed = asyncio.Event()
        leadership.paused_reason = f"the scheduler filter has not read the Lease {name} yet"

    async def run(self) -> None:
        async with running(self._watches):
            while True:  # at the start too, as HAMi's term may have only just ended
                await self._outlast_terms()
                self._renewed.clear()
                await self._catch_up()
                if not self._renewed.is_set():
                    self._leadership.paused_reason = ""
                    await self._renewed.wait()
                    await self._takeover.drain()

    def _put(self, lease: LeaseRecord) -> None:
        holder, version = lease.spec.holder_identity, lease.metadata.resource_version
        if not holder or (self._own_prefix and holder.startswith(self._own_prefix)):
            self._terms.pop(lease.key, None)
        elif (before := self._terms.get(lease.key)) is None or before.version != version:
            ends = asyncio.get_running_loop().time() + lease.spec.lease_duration_seconds
            self._terms[lease.key] = _Term(version, holder, ends)
            self._stand_aside(f"HAMi's scheduler ({holder}) holds the Lease {lease.key}: stop it to switch over")
            self._renewed.set()

    def _drop(self, _: Ref) -> None:
        """Deleting a Lease does not end its holder's term."""

    def _stand_aside(self, why: str) -> None:
        if why != self._leadership.paused_reason:
            log.warning("placing nothing: %s", why)
        self._leadership.paused_reason = why

    async def _outlast_terms(self) -> None:
        clock = asyncio.get_running_loop().time
        while any(term.ends > clock() for term in self._terms.values()):  # noqa: ASYNC110
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _catch_up(self) -> None:
        """HAMi's Bindings name no version, so no fence stops them. But it writes a pod's grant before it binds it."""
        await self._cache.pods.relist()
        while (marked := self._marked_pods()) and not self._renewed.is_set():
            self._stand_aside("waiting for the last binds of HAMi's scheduler")
            with suppress(TimeoutError):
                async with asyncio.timeout(SECONDS_OF_QUIET):
                    while self._marked_pods() == marked:  # noqa: ASYNC110
                        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                continue
            await self._cache.pods.relist()  # in case it was only the watch that was quiet
            if self._marked_pods() == marked:
                return

    def _marked_pods(self) -> set[tuple[str, str | None, str | None]]:
        return {
            (uid, annotations.get(keys.ASSIGNED_TIME), annotations.get(keys.BIND_TIME))
            for uid, pod in self._cache.unbound.items()
            if keys.ASSIGNED_NODE in (annotations := pod.metadata.annotations)
        }
