"""Wakes waiting pods when a node comes or opens, for the releases whose kube-scheduler does not.

Before 1.32, it requeues a pod for a node's sake only if the node advertises all that the pod asks for. None advertises
`nvidia.com/gpumem`, so such a pod would wait five minutes beside the node that the autoscaler made for it.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.model.objects import Model, Node

_FIRST_RELEASE_THAT_REQUEUES = (1, 32)
_SECONDS_TO_SETTLE = 1  # kube-scheduler must see the node before the pod's change.


class _Version(Model):
    git_version: str


class NewNodes:
    """Requeues the waiting pods shortly after a node changes in a way that kube-scheduler filters by."""

    def __init__(self, api: Api, cache: ClusterCache, requeue_all: Callable[[], None]) -> None:
        self._api, self._cache, self._requeue_all = api, cache, requeue_all
        self._seen: dict[str, int] = {}  # Each node has a hash of what kube-scheduler judges it by.
        self._changed = asyncio.Event()

    async def run(self) -> None:
        self._cache.on_node.append(self._note)
        if await self._release() >= _FIRST_RELEASE_THAT_REQUEUES:
            self._cache.on_node.remove(self._note)
            return
        while await self._changed.wait():
            self._changed.clear()
            await asyncio.sleep(_SECONDS_TO_SETTLE)
            self._seen = {name: self._seen[name] for name in self._seen.keys() & self._cache.ledger.nodes.keys()}
            self._requeue_all()

    async def _release(self) -> tuple[int, ...]:
        """Returns the API server's release, which the chart gives kube-scheduler too."""
        while True:
            with suppress(ApiError):
                version = msgspec.json.decode(await self._api.call("GET", "/version"), type=_Version)
                return tuple(map(int, re.findall(r"\d+", version.git_version)[:2]))
            await asyncio.sleep(1)

    def _note(self, node: Node) -> None:
        meta = node.metadata
        digest = hash(msgspec.json.encode([meta.uid, meta.labels, node.spec, node.status.allocatable]))
        if self._seen.get(meta.name) != digest:
            self._seen[meta.name] = digest
            self._changed.set()
