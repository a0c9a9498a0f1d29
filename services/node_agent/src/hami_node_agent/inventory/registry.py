"""What the device plugins have reported, and so what the node should be offering."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from hami_node_agent.inventory.grant_validator import GrantValidator
from hami_node_agent.inventory.warning_events import WarningEvents
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.vendors import scheme_of
from hami_sdk.model.claims import SliceDevice
from hami_sdk.model.errors import ConfigError
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import CARD_ID
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory

_MAX_FAILURES_IN_A_ROW = 3


class PluginReport(NamedTuple):
    """A connected plugin's last report."""

    report: wire.Report
    valid_until: float


@dataclass
class ReportedInventory:
    """One vendor's cards, as last reported. It outlives its plugin, so that the annotation can be withdrawn."""

    vendor: Vendor
    report: wire.Inventory
    cards: list[CardRecord]
    validator: GrantValidator
    annotation: str  # This is the value to publish on the Node.
    devices: dict[str, SliceDevice]  # These cards can be claimed. The key is the card's id.
    plugin: Hashable = None  # It is None once the plugin has disconnected.
    valid_until: float = 0
    failures_in_a_row: int = 0
    closed_until: float = 0


class PluginRegistry:
    """The connected device plugins, and each vendor's cards."""

    def __init__(self, cache: NodeCache, vendors: Vendors, warnings: WarningEvents, seconds_closed: float) -> None:
        self._cache, self._vendors, self._warnings, self._seconds_closed = cache, vendors, warnings, seconds_closed
        self.inventories: dict[str, ReportedInventory] = {}  # The key is the vendor's name.
        # The key stands for a plugin's connection. The dict is replaced whole, because usage is read on other threads.
        self.reports: dict[Hashable, PluginReport] = {}
        self._stopping = False

    def is_open(self, inventory: ReportedInventory) -> bool:
        """True if the scheduler may place pods on these cards now."""
        if self._stopping or inventory.report.withheld or not inventory.cards:
            return False
        return inventory.closed_until <= time.monotonic() < inventory.valid_until

    def update(self, plugin: Hashable, report: wire.Report) -> None:
        """Takes a plugin's report in place of its last one. Raises HamiError."""
        valid_until = time.monotonic() + report.valid_seconds
        self.reports = self.reports | {plugin: PluginReport(report, valid_until)}
        self._expire_inventories_of(plugin)
        for reported in report.inventories:
            inventory = self.inventories.get(reported.word)
            if inventory and inventory.plugin is not None and reported.withheld:
                continue  # This is a second copy of the plugin, which waits for the first to leave.
            if inventory is None or inventory.report != reported:
                inventory = self._decode(reported, inventory)
                self.inventories[reported.word] = inventory
            inventory.plugin, inventory.valid_until = plugin, valid_until
            self._warn_about_unhealthy_cards(inventory)
        for notice in report.notices:
            self._warnings.warn(self._cache.node.metadata, notice.reason, notice.message)
        self._cache.notify()

    def remove(self, plugin: Hashable) -> None:
        self.reports = {other: report for other, report in self.reports.items() if other is not plugin}
        self._expire_inventories_of(plugin)
        self._cache.notify()

    def withdraw_all(self) -> None:
        """Closes every inventory for good, because the agent is stopping."""
        self._stopping = True
        self._cache.notify()

    def note_allocate_outcome(self, vendor_name: str, failure: str) -> None:
        """Closes an inventory for a while if its plugin keeps failing.

        A pod that fails here is lost for good, and its controller would send the next one straight back.
        """
        if (inventory := self.inventories.get(vendor_name)) is None:
            return
        inventory.failures_in_a_row = inventory.failures_in_a_row + 1 if failure else 0
        if inventory.failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            inventory.closed_until = time.monotonic() + self._seconds_closed
            effect = f"no {vendor_name} placements for {self._seconds_closed:g} s"
            message = f"{effect}, after repeated failures; the last: {failure}"
            self._warnings.warn(self._cache.node.metadata, "RepeatedAllocateFailures", message)
            self._cache.notify()

    def _expire_inventories_of(self, plugin: Hashable) -> None:
        for inventory in self.inventories.values():
            if inventory.plugin is plugin:
                inventory.plugin, inventory.valid_until = None, 0

    def _decode(self, reported: wire.Inventory, previous: ReportedInventory | None) -> ReportedInventory:
        if (vendor := self._vendors.by_word.get(reported.word)) is None:
            raise ConfigError(f"the node agent's device config has no vendor {reported.word}")
        cards = sorted(decode_json_inventory(reported.cards), key=lambda card: card.index)
        validator = GrantValidator(vendor, self._vendors, cards, self._cache.node)
        annotation = scheme_of(vendor).encode_inventory(vendor, cards)
        listed = msgspec.json.decode(reported.dra_devices or "[]", type=list[SliceDevice])
        devices = {device.attributes[CARD_ID].string or "": device for device in listed}
        inventory = ReportedInventory(vendor, reported, cards, validator, annotation, devices)
        if previous is not None:
            inventory.failures_in_a_row, inventory.closed_until = previous.failures_in_a_row, previous.closed_until
        return inventory

    def _warn_about_unhealthy_cards(self, inventory: ReportedInventory) -> None:
        for card in inventory.cards:
            if card.healthy:
                continue
            message = f"{card.id} takes no pods: {inventory.report.faults.get(card.id, 'it is unhealthy')}"
            pods = {tenant.pod.key: tenant.pod for tenant in self._cache.view().tenants_on(card.id)}
            names = ", ".join(sorted(pods)) or "none"
            self._warnings.warn(self._cache.node.metadata, "DeviceUnhealthy", f"{message}. Its tenants: {names}")
            for pod in pods.values():
                self._warnings.warn(pod.metadata, "DeviceUnhealthy", message)
