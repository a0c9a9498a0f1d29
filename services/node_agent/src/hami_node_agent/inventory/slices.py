"""Keeps the node's ResourceSlices current. The kubelet deletes them when it starts, so they are watched."""

import asyncio
import logging
from typing import NamedTuple

import msgspec

from hami_node_agent.inventory.registry import PluginRegistry, ReportedInventory
from hami_node_agent.node_cache import NodeCache, wait_at_most
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref, Watch, running
from hami_sdk.model.claims import DRA_API, ResourceSlice, SliceDevice, SliceSpec
from hami_sdk.wire.slices import slice_manifest, slice_name

log = logging.getLogger(__name__)

_SLICES = path_of("resourceslices", group=DRA_API)
_RECHECK_INTERVAL = 1
_MIN_WRITE_INTERVAL = 0.05  # This bounds the rate of writes if another writer keeps undoing ours.
_RETRY_INTERVAL = 2


class _Written(NamedTuple):
    """The API server rewrites quantities and drops the fields of gates that are off, so what it stored is kept too."""

    devices: list[SliceDevice]
    stored: SliceSpec


class SlicePublisher:
    """Lists each vendor's healthy cards for claims while its plugin serves them, and withdraws the list otherwise."""

    def __init__(self, api: Api, cache: NodeCache, registry: PluginRegistry) -> None:
        self._api, self._cache, self._registry = api, cache, registry
        self._slices: dict[str, SliceSpec] = {}  # The key of this and the next is the slice's name.
        self._written: dict[str, _Written] = {}

    async def run(self) -> None:
        """It watches nothing until a plugin has reported devices, as only one with --dra does."""
        inventories = self._registry.inventories.values()
        while not any(inventory.report.dra_devices for inventory in inventories):
            await self._cache.next_change.wait()
        on_node = f"spec.nodeName={self._cache.node_name}"
        async with running([Watch(self._api, _SLICES, ResourceSlice, self._put, self._drop, fieldSelector=on_node)]):
            while True:
                change = self._cache.next_change
                for inventory in list(inventories):
                    try:
                        await self._publish(inventory)
                    except ApiError as error:
                        log.warning("publishing the ResourceSlice: %s", error)
                        await asyncio.sleep(_RETRY_INTERVAL)
                await wait_at_most(change, _RECHECK_INTERVAL)  # Reports and closures expire without a notification.
                await asyncio.sleep(_MIN_WRITE_INTERVAL)

    def _put(self, resource_slice: ResourceSlice) -> None:
        self._slices[resource_slice.metadata.name] = resource_slice.spec
        self._cache.notify()

    def _drop(self, resource_slice: Ref) -> None:
        self._slices.pop(resource_slice.name, None)
        self._cache.notify()

    async def _publish(self, inventory: ReportedInventory) -> None:
        node, driver = self._cache.node.metadata, inventory.vendor.dra_driver
        if not (driver and node.name):
            return
        name = slice_name(node.name, driver)
        path, current, written = f"{_SLICES}/{name}", self._slices.get(name), self._written.get(name)
        healthy = {card.id for card in inventory.cards if card.healthy}
        is_open = inventory.report.serves_claims and self._registry.is_open(inventory)
        devices = [device for card, device in inventory.devices.items() if is_open and card in healthy]
        if not devices:
            if current:
                await self._api.call("DELETE", path)
                self._slices.pop(name, None)
            return
        if written == (devices, current):
            return
        has_changed = written is not None and written.devices != devices
        manifest = slice_manifest(node.name, driver, devices, (current.pool.generation if current else 1) + has_changed)
        manifest["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        ]
        stored = await (
            self._api.call("PATCH", path, manifest) if current else self._api.call("POST", _SLICES, manifest)
        )
        spec = msgspec.json.decode(stored, type=ResourceSlice).spec
        self._written[name] = _Written(devices, spec)
        await self._cache.until(lambda: self._slices.get(name) == spec, _RETRY_INTERVAL)
        log.info("listed %d cards in ResourceSlice %s", len(devices), name)
