"""Publishes the cards' memory and cores as the node's capacity, for queues and autoscalers that read only that."""

import asyncio
import logging
from collections.abc import Sequence

from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.vendors import scheme_of
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord

log = logging.getLogger(__name__)
_MIN_WRITE_INTERVAL = 1


class CapacityPublisher:
    """Keeps the totals in the Node's status, since the kubelet zeroes them whenever it registers the node again."""

    def __init__(self, api: Api, cache: NodeCache, registry: PluginRegistry) -> None:
        self._api, self._cache, self._registry = api, cache, registry

    async def run(self) -> None:
        path = f"{path_of('nodes', name=self._cache.node_name)}/status"
        while True:
            await self._cache.until(self._changes)
            try:
                await self._api.call("PATCH", path, {"status": {"capacity": self._changes()}})
            except ApiError as error:
                log.warning("publishing capacity: %s", error)
            await asyncio.sleep(_MIN_WRITE_INTERVAL)

    def _changes(self) -> dict[str, str]:
        published = self._cache.node.status.capacity
        changes = {}
        for inventory in self._registry.inventories.values():
            for resource, total in _totals(inventory.vendor, inventory.cards).items():
                if parse_quantity(published.get(resource, 0)) != total:
                    changes[resource] = str(total)
        return changes


def _totals(vendor: Vendor, cards: Sequence[CardRecord]) -> dict[str, int]:
    """Returns each resource's total, in the units that pods ask in.

    Unhealthy cards count, because a restarted kubelet ends the pods that exceed a total.
    """
    if scheme_of(vendor).kubelet_counts_memory or not cards:
        return {}
    totals = {}
    if vendor.memory.name:
        totals[vendor.memory.name] = sum(card.memory for card in cards) // vendor.memory.unit
    if vendor.cores.name:
        totals[vendor.cores.name] = sum(_max_cores(card) if vendor.cores_are_percent else 100 for card in cards)
    return totals


def _max_cores(card: CardRecord) -> int:
    """MIG profiles round their cores up, so a card that is full of instances has more than 100."""
    full_of_instances = [profile.core * len(profile.placements) for profile in card.mig_profiles or ()]
    return max(100, card.cores, *full_of_instances)
