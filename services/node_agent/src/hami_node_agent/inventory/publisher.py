"""Keeps the Node's inventory annotations current. It writes only on change, since a write wakes every waiting pod."""

import asyncio
import logging
import time
from collections.abc import Collection
from datetime import UTC, datetime

from hami_node_agent.inventory.registry import PluginRegistry, ReportedInventory
from hami_node_agent.node_cache import NodeCache, wait_at_most
from hami_node_agent.vendors import repeats_handshake
from hami_sdk.kube.api import ApiError

log = logging.getLogger(__name__)
_HANDSHAKE_INTERVAL = 30  # A scheduler waits 60 s for an answer, and asks again as soon as it has one.
_RECHECK_INTERVAL = 1
_MIN_WRITE_INTERVAL = 0.05  # This bounds the rate of writes if another writer keeps undoing ours.
_RETRY_INTERVAL = 0.5


class InventoryPublisher:
    """Writes each vendor's inventory on the Node while it is open, and removes it otherwise."""

    def __init__(self, cache: NodeCache, registry: PluginRegistry) -> None:
        self._cache, self._registry = cache, registry
        self._next_handshake = 0.0

    def has_withdrawn(self, vendor_names: Collection[str]) -> bool:
        published = self._cache.node.metadata.annotations
        return not any(
            inventory.vendor.inventory_key in published
            for vendor_name, inventory in self._registry.inventories.items()
            if vendor_name in vendor_names
        )

    async def run(self) -> None:
        while True:
            change = self._cache.next_change
            if self._cache.node.metadata.name and (patch := self._patch()):
                await self._write(patch)
            else:
                await wait_at_most(change, _RECHECK_INTERVAL)  # Reports and closures expire without a notification.

    async def _write(self, patch: dict[str, str | None]) -> None:
        try:
            await self._cache.annotate_node(patch)
        except ApiError as error:
            log.warning("publishing the inventory: %s", error)
            await asyncio.sleep(_RETRY_INTERVAL)
            return
        log.info("node annotations: %s", {key: "set" if value else "withdrawn" for key, value in patch.items()})
        self._next_handshake = time.monotonic() + _HANDSHAKE_INTERVAL
        await asyncio.sleep(_MIN_WRITE_INTERVAL)

    def _patch(self) -> dict[str, str | None]:
        patch: dict[str, str | None] = {}
        for inventory in self._registry.inventories.values():
            patch |= self._changes(inventory)
        return patch

    def _changes(self, inventory: ReportedInventory) -> dict[str, str | None]:
        published, vendor = self._cache.node.metadata.annotations, inventory.vendor
        if not self._registry.is_open(inventory):
            return {vendor.inventory_key: None} if vendor.inventory_key in published else {}
        wanted = {vendor.inventory_key: inventory.annotation, **inventory.report.annotations}
        changes: dict[str, str | None] = {key: text for key, text in wanted.items() if published.get(key) != text}
        is_answered = published.get(vendor.handshake_key, "").startswith("Reported")
        is_handshake_due = (not is_answered or repeats_handshake(vendor)) and time.monotonic() >= self._next_handshake
        if vendor.handshake_key and (changes or is_handshake_due):
            changes[vendor.handshake_key] = datetime.now(UTC).strftime("Reported_%Y.%m.%d %H:%M:%S")
        return changes
