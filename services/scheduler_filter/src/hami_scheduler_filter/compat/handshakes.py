"""HAMi's handshake with vendors' device plugins: we write `Requesting_<time>`, and the plugin answers over it.

It is kept for the plugins and tools that look for it. Whether a plugin lives is judged by the node's allocatable count.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.outbox import Outbox
from hami_sdk.model.objects import Node


class Handshakes:
    """Writes a new request whenever a plugin has answered the last one."""

    def __init__(
        self, api: Api, cache: ClusterCache, outbox: Outbox, is_placing: Callable[[], bool], now: Callable[[], float]
    ) -> None:
        self._api, self._ledger, self._outbox = api, cache.ledger, outbox
        self._is_placing, self._now = is_placing, now
        self._keys = {vendor.word: vendor.handshake_key for vendor in cache.vendors if vendor.handshake_key}
        cache.on_node.append(self._ask_if_answered)

    def _ask_if_answered(self, node: Node) -> None:
        name, annotations = node.metadata.name, node.metadata.annotations
        for device_pool, cards in self._ledger.nodes[name].cards.items():
            key = self._keys.get(device_pool)
            if key and not cards[0].lock_free and "Requesting" not in annotations.get(key, ""):
                self._outbox.post((name, key), partial(self._ask, name, key))

    async def _ask(self, node: str, key: str) -> None:
        if self._is_placing():
            local_time = datetime.fromtimestamp(self._now()).strftime("%Y-%m-%d %H:%M:%S")
            await self._api.annotate(path_of("nodes", name=node), {key: f"Requesting_{local_time}"})
