"""What the plugins have reported, and so what the node should be offering."""

import logging
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from hami_node_agent.checks import GrantValidator
from hami_node_agent.dialects import encode_inventory
from hami_node_agent.node_state import NodeState
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.objects import Metadata
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory

log = logging.getLogger(__name__)
_FAILURES_IN_A_ROW = 3
_SECONDS_BETWEEN_REMINDERS = 1800  # events expire after an hour


@dataclass
class Stock:
    """One vendor's cards, as last reported."""

    vendor: Vendor
    report: wire.Inventory
    cards: list[CardRecord]
    validator: GrantValidator
    text: str  # as it is published
    plugin: Hashable = None  # None once it has gone
    valid_until: float = 0
    failures: int = 0
    closed_until: float = 0


class Desk:
    """The connected device plugins, and each vendor's cards."""

    def __init__(self, state: NodeState, vendors: Vendors, events: Events, seconds_closed: float) -> None:
        self._state, self._vendors, self._events, self._seconds_closed = state, vendors, events, seconds_closed
        self.stocks: dict[str, Stock] = {}  # by word
        self.usage: dict[Hashable, tuple[float, list[wire.CardUsage]]] = {}  # by plugin, with its expiry
        self.reports: dict[Hashable, wire.Report] = {}  # the last of each plugin
        self.stopping = False
        self._told: dict[tuple[str, str, str], float] = {}

    def is_open(self, stock: Stock) -> bool:
        offered = bool(stock.cards) and not (stock.report.withheld or self.stopping)
        return offered and stock.closed_until <= time.monotonic() < stock.valid_until

    def hear(self, plugin: Hashable, report: wire.Report) -> None:
        """Raises HamiError."""
        valid_until = time.monotonic() + report.valid_seconds
        self.usage = self.usage | {plugin: (valid_until, list(report.usage))}  # a copy, as scrapes read it on a thread
        self.reports[plugin] = report
        self._disown(plugin)
        for inventory in report.inventories:
            stock = self.stocks.get(inventory.word)
            if stock and stock.plugin is not None and inventory.withheld:
                continue  # a second copy of the plugin, waiting for the first to leave
            if stock is None or stock.report != inventory:
                stock = self.stocks[inventory.word] = self._stock(inventory, stock)
            stock.plugin, stock.valid_until = plugin, valid_until
            for about, message in self._card_troubles(stock):
                self._warn(about, "DeviceUnhealthy", message)
        for notice in report.notices:
            self._warn(self._state.node.metadata, notice.reason, notice.message)
        self._state.announce()

    def part(self, plugin: Hashable) -> None:
        self.usage = {other: usage for other, usage in self.usage.items() if other is not plugin}
        self.reports.pop(plugin, None)
        self._disown(plugin)
        self._state.announce()

    def note_outcome(self, word: str, failure: str) -> None:
        """A pod that a node fails is lost for good, and its controller would send the next one straight back."""
        if (stock := self.stocks.get(word)) is None:
            return
        stock.failures = stock.failures + 1 if failure else 0
        if stock.failures >= _FAILURES_IN_A_ROW:
            stock.closed_until = time.monotonic() + self._seconds_closed
            message = (
                f"no {word} placements for {self._seconds_closed:g} s, after repeated failures; the last: {failure}"
            )
            self._warn(self._state.node.metadata, "RepeatedAllocateFailures", message)
            self._state.announce()

    def _disown(self, plugin: Hashable) -> None:
        for stock in self.stocks.values():
            if stock.plugin is plugin:
                stock.plugin, stock.valid_until = None, 0

    def _stock(self, report: wire.Inventory, before: Stock | None) -> Stock:
        if (vendor := self._vendors.by_word.get(report.word)) is None:
            raise ConfigError(f"the node agent's device config has no vendor {report.word}")
        cards = sorted(decode_json_inventory(report.cards), key=lambda card: card.index)
        validator = GrantValidator(vendor, self._vendors, cards, self._state.node)
        stock = Stock(vendor, report, cards, validator, encode_inventory(vendor, cards))
        if before is not None:
            stock.failures, stock.closed_until = before.failures, before.closed_until
        return stock

    def _card_troubles(self, stock: Stock) -> Iterator[tuple[Metadata, str]]:
        for card in (card for card in stock.cards if not card.healthy):
            trouble = f"{card.id} takes no pods: {stock.report.faults.get(card.id, 'it is unhealthy')}"
            pods = {tenant.pod.key: tenant.pod for tenant in self._state.view().tenants_on(card.id)}
            yield self._state.node.metadata, f"{trouble}. Its tenants: {', '.join(sorted(pods)) or 'none'}"
            yield from ((pod.metadata, trouble) for pod in pods.values())

    def _warn(self, about: Metadata, reason: str, message: str) -> None:
        now, key = time.monotonic(), (about.uid, reason, message)
        if self._told.get(key, 0) <= now:
            self._told = {told: until for told, until in self._told.items() if until > now}
            self._told[key] = now + _SECONDS_BETWEEN_REMINDERS
            log.warning("%s: %s", about.name, message)
            self._events.warning(about, reason, message)
