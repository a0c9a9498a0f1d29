"""Lets the agent or a device plugin stop without failing the pods that are already bound here."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from hami_node_agent.annotation_scheme import has_pending_slots
from hami_node_agent.inventory.publisher import InventoryPublisher
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.vendors import scheme_of
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors

_DRAIN_TIMEOUT = 20


class Drainer:
    """Waits until some vendors' inventories are withdrawn, and no pod on the node waits for their plugins."""

    def __init__(self, cache: NodeCache, publisher: InventoryPublisher, vendors: Vendors, quiet_seconds: float) -> None:
        self._cache, self._publisher, self._vendors, self._quiet_seconds = cache, publisher, vendors, quiet_seconds

    async def drain(self, vendor_names: Collection[str]) -> None:
        if not vendor_names:
            return
        vendors = [vendor for vendor in self._vendors if vendor.word in vendor_names]

        def any_pod_waits() -> bool:
            return any(_waits_for(pod, vendor) for pod in self._cache.pods().values() for vendor in vendors)

        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_TIMEOUT):
                await self._cache.until(lambda: self._publisher.has_withdrawn(vendor_names))
                # A bind that was decided before the scheduler saw the withdrawal may still be on its way.
                while await self._cache.until(any_pod_waits, self._quiet_seconds):
                    await self._cache.until(lambda: not any_pod_waits())


def _waits_for(pod: Pod, vendor: Vendor) -> bool:
    if pod.status.phase != "Pending" or pod.metadata.deletion_timestamp or pod.status.start_time:
        return False
    return scheme_of(vendor).phase(pod) == "allocating" and has_pending_slots(pod.metadata.annotations, vendor)
