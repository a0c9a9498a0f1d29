"""Wakes waiting pods when a node comes or opens, because kube-scheduler may not.

It tries a pod again for a node's sake only if the node advertises all that the pod asks for. None advertises
`nvidia.com/gpumem` by default, so such a pod would wait five minutes beside the node that was added for it.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.nomination import withdraw_a_nomination
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.model.objects import Model, Node, Pod
from hami_sdk.model.steps import Steps

log = logging.getLogger(__name__)

# From this release, a change to its annotations does not wake a pod that was refused for CPU or memory. It is 1.32
# with its default feature gates, which the chart changes.
_FIRST_RELEASE_THAT_NEEDS_A_NOMINATION = (1, 33)
_SECONDS_TO_SETTLE = 1  # kube-scheduler must see the node before the pod's change.
_MAX_PODS_TO_NOMINATE = 8  # One is enough, but a pod may be nominated already, or its namespace may take no writes.


class _Version(Model):
    git_version: str


class NewNodes:
    """Wakes unschedulable device pods shortly after a node changes so that kube-scheduler would offer it to them."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        *,
        searcher: Searcher,
        requeue: Callable[[Iterable[Pod]], None],
        admission: AdmissionConfig,
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._searcher, self._requeue = api, cache, searcher, requeue
        self._admission, self._is_placing = admission, is_placing
        self._seen: dict[str, int] = {}  # Each node has a hash of what kube-scheduler judges it by, and of its pools.
        self._changed_nodes: set[str] = set()
        self._has_changes = asyncio.Event()
        cache.on_node.append(self._note)

    async def run(self) -> None:
        needs_nomination = await self._release() >= _FIRST_RELEASE_THAT_NEEDS_A_NOMINATION
        while await self._has_changes.wait():
            nodes, self._changed_nodes = sorted(self._changed_nodes), set()
            self._has_changes.clear()
            await asyncio.sleep(_SECONDS_TO_SETTLE)
            self._seen = {name: self._seen[name] for name in self._seen.keys() & self._cache.ledger.nodes.keys()}
            if not self._is_placing():
                continue
            limit = _MAX_PODS_TO_NOMINATE if needs_nomination else len(self._cache.unbound)
            offers = await self._searcher.run_alone(self._offers(nodes, limit)) or []
            if needs_nomination:
                await self._wake_by_nomination(offers)
            else:
                self._requeue(pod for pod, _ in offers)

    async def _release(self) -> tuple[int, ...]:
        """Returns the API server's release, which the chart gives kube-scheduler too."""
        while True:
            with suppress(ApiError):
                version = msgspec.json.decode(await self._api.call("GET", "/version"), type=_Version)
                return tuple(map(int, re.findall(r"\d+", version.git_version)[:2]))
            await asyncio.sleep(1)

    def _note(self, node: Node) -> None:
        meta, pools = node.metadata, list(self._cache.ledger.nodes[node.metadata.name].cards)
        digest = hash(msgspec.json.encode([meta.uid, meta.labels, node.spec, node.status.allocatable, pools]))
        if self._seen.get(meta.name) != digest and pools and self._is_placing():  # A new leader wakes every pod.
            self._changed_nodes.add(meta.name)
            self._has_changes.set()
        self._seen[meta.name] = digest

    def _offers(self, nodes: Sequence[str], limit: int) -> Steps[list[tuple[Pod, str]]]:
        """Returns waiting pods, the most important first, each with one of those nodes that it could be offered."""
        cache, offers = self._cache, list[tuple[Pod, str]]()
        waiting = [pod for pod in cache.unbound.values() if pod.is_unschedulable]
        for pod in sorted(waiting, key=lambda pod: -pod.spec.priority):
            yield
            if is_ours_to_place(pod, self._admission) and any(map(cache.vendors.named_by, pod.containers)):
                passing = feasible(cache.ledger, cache.vendors.read_constraints(pod))[cache.ledger.rows(nodes)]
                if passing.any():
                    offers.append((pod, nodes[int(passing.argmax())]))
            if len(offers) >= limit:
                break
        return offers

    async def _wake_by_nomination(self, offers: Iterable[tuple[Pod, str]]) -> None:
        for pod, node in offers:
            try:
                if await withdraw_a_nomination(self._api, pod, node):
                    return
            except ApiError as error:
                log.warning("waking %s for node %s: %s", pod.key, node, error)
