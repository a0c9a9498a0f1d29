"""Keeps the node's annotations true. It writes only on change, since every write wakes every waiting pod."""

import asyncio
import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from hami_node_agent.desk import Desk, Stock
from hami_node_agent.node_state import NodeState, wait_for
from hami_sdk.kube.api import ApiError

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_HANDSHAKES = 30  # schedulers that ask wait 60 s, and ask again as soon as they are answered


class Publisher:
    """Writes each vendor's inventory on the node."""

    def __init__(self, state: NodeState, desk: Desk) -> None:
        self._state, self._desk = state, desk
        self._next_handshake = 0.0

    def has_withdrawn(self, words: Iterable[str]) -> bool:
        stocks = filter(None, map(self._desk.stocks.get, words))
        return not any(stock.vendor.inventory_key in self._state.node.metadata.annotations for stock in stocks)

    async def run(self) -> None:
        while True:
            change = self._state.next_change
            if self._state.node.metadata.name and (patch := self._patch()):
                try:
                    await self._state.annotate_node(patch)
                    log.info("node annotations: %s", {key: "set" if patch[key] else "withdrawn" for key in patch})
                    self._next_handshake = time.monotonic() + _SECONDS_BETWEEN_HANDSHAKES
                    await asyncio.sleep(0.05)  # so that a quarrel with another writer stays slow
                except ApiError as error:
                    log.warning("publishing the inventory: %s", error)
                    await asyncio.sleep(0.5)
            else:
                await wait_for(change, 1)  # reports and closures also expire

    def _patch(self) -> dict[str, str | None]:
        patch: dict[str, str | None] = {}
        for stock in self._desk.stocks.values():
            patch |= self._changes(stock)
        return patch

    def _changes(self, stock: Stock) -> dict[str, str | None]:
        actual, vendor = self._state.node.metadata.annotations, stock.vendor
        if not self._desk.is_open(stock):
            return {vendor.inventory_key: None} if vendor.inventory_key in actual else {}
        wanted = {vendor.inventory_key: stock.text, **stock.report.annotations}
        changes: dict[str, str | None] = {key: text for key, text in wanted.items() if actual.get(key) != text}
        unanswered = not actual.get(vendor.handshake_key, "").startswith("Reported")
        if vendor.handshake_key and (changes or (unanswered and time.monotonic() >= self._next_handshake)):
            changes[vendor.handshake_key] = datetime.now(UTC).strftime("Reported_%Y.%m.%d %H:%M:%S")
        return changes
