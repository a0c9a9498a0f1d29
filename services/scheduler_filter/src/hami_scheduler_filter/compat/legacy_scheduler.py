"""Keeps the filter from placing pods while HAMi's own scheduler runs, because each would grant the same cards."""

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

_QUIET_PERIOD = 10
_CHECK_INTERVAL = 0.25


class _Term(NamedTuple):
    """The latest renewal of one of HAMi's Leases."""

    version: str
    holder: str
    ends: float  # This time is on the event loop's clock.


class LegacySchedulerGuard:
    """Pauses placement while HAMi holds its Lease, and resumes it once HAMi's last binds are in the ledger."""

    def __init__(
        self, api: Api, cache: ClusterCache, takeover: Takeover, leadership: Leadership, settings: FilterSettings
    ) -> None:
        self._cache, self._takeover, self._leadership = cache, takeover, leadership
        self._own_prefix, name = settings.own_kube_scheduler, settings.scheduler_name
        paths = (path_of("leases", namespace, group=LEASE_GROUP) for namespace in settings.yield_to_hami_in)
        named = f"metadata.name={name}"
        self._watches = [Watch(api, path, LeaseRecord, self._put, self._drop, fieldSelector=named) for path in paths]
        self._terms: dict[str, _Term] = {}  # The key is the Lease's namespace and name.
        self._renewed = asyncio.Event()
        leadership.pause(f"the scheduler filter has not read the Lease {name} yet")

    async def run(self) -> None:
        async with running(self._watches):
            while True:  # The first round waits for binds too, because HAMi's term may have only just ended.
                await self._wait_for_terms_to_end()
                self._renewed.clear()
                await self._wait_for_last_binds()
                if not self._renewed.is_set():
                    self._leadership.resume()
                    await self._renewed.wait()
                    await self._takeover.drain()

    def _put(self, lease: LeaseRecord) -> None:
        holder, version = lease.spec.holder_identity, lease.metadata.resource_version
        if not holder or (self._own_prefix and holder.startswith(self._own_prefix)):
            self._terms.pop(lease.key, None)
        elif (before := self._terms.get(lease.key)) is None or before.version != version:
            ends = asyncio.get_running_loop().time() + lease.spec.lease_duration_seconds
            self._terms[lease.key] = _Term(version, holder, ends)
            self._pause(f"HAMi's scheduler ({holder}) holds the Lease {lease.key}: stop it to switch over")
            self._renewed.set()

    def _drop(self, _: Ref) -> None:
        """Deleting a Lease does not end its holder's term."""

    def _pause(self, why: str) -> None:
        if why != self._leadership.paused_reason:
            log.warning("placing nothing: %s", why)
        self._leadership.pause(why)

    async def _wait_for_terms_to_end(self) -> None:
        clock = asyncio.get_running_loop().time
        while any(term.ends > clock() for term in self._terms.values()):  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_INTERVAL)

    async def _wait_for_last_binds(self) -> None:
        """Waits until no pod looks as if HAMi is binding it, or those that do have not changed for the quiet period.

        HAMi's Bindings name no version, so no fence stops them. But HAMi writes a pod's grant before it binds the pod.
        """
        await self._cache.pods.relist()
        while (being_bound := self._pods_being_bound()) and not self._renewed.is_set():
            self._pause("waiting for the last binds of HAMi's scheduler")
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUIET_PERIOD):
                    while self._pods_being_bound() == being_bound:  # noqa: ASYNC110
                        await asyncio.sleep(_CHECK_INTERVAL)
                continue
            await self._cache.pods.relist()  # The quiet may have been a stalled watch.
            if self._pods_being_bound() == being_bound:
                return

    def _pods_being_bound(self) -> set[tuple[str, str | None, str | None]]:
        """Returns the UID of each unbound pod that has a grant, with the times that HAMi rewrites at each attempt."""
        pods = set()
        for uid, pod in self._cache.unbound.items():
            annotations = pod.metadata.annotations
            if keys.ASSIGNED_NODE in annotations:
                pods.add((uid, annotations.get(keys.ASSIGNED_TIME), annotations.get(keys.BIND_TIME)))
        return pods
