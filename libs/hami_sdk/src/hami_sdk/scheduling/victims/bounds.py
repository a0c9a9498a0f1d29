"""Lower bounds on what evictions would cost on each node. They tell the search where to look, and when to stop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.capacity import core_supply, memory_supply
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.ledger.columns import CardTable, Floats, Mask, Rows
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.vendors.base import MAX_CARDS

Numbers = NDArray[np.int64]


class OwnerUsage(NamedTuple):
    """What pods hold in one device pool on some nodes. It has an entry for each pod on each card."""

    uids: list[str]
    nodes: Numbers  # This is the node's place among those that were asked for.
    # The columns are the card's position, the pod's number of cards on the node, and its slots, memory and cores.
    columns: Numbers


class OwnerUsageIndex:
    """Keeps each node's usage, and reads it again only when the node has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: dict[tuple[str, int], tuple[int, list[str], Numbers]] = {}

    def owner_usage(self, device_pool: str, rows: Sequence[int]) -> OwnerUsage:
        uids, sizes, parts = [], [], [np.zeros((0, 5), np.int64)]
        for row, generation in zip(rows, self._ledger.node_generations[rows].tolist(), strict=True):
            known = self._read.get((device_pool, row))
            if known is None or known[0] != generation:
                known = self._read[device_pool, row] = generation, *self._of_node(device_pool, row)
            _, its_uids, columns = known
            uids += its_uids
            sizes.append(len(its_uids))
            parts.append(columns)
        return OwnerUsage(uids, np.repeat(np.arange(len(rows)), sizes), np.concatenate(parts))

    def _of_node(self, device_pool: str, row: int) -> tuple[list[str], Numbers]:
        node = self._ledger.by_row[row]
        cards = () if device_pool in node.closed else node.cards.get(device_pool, ())
        uids = [uid for card in cards for uid in card.usage_by_owner]
        spans = Counter(uids)
        columns = [
            (position, spans[uid], usage.slots, usage.memory + card.memory_over_share(uid), usage.cores)
            for position, card in enumerate(cards)
            for uid, usage in card.usage_by_owner.items()
        ]
        return uids, np.array(columns, np.int64).reshape(-1, 5)


class Bounds(NamedTuple):
    """Lower bounds for one request. They are infinite where no eviction is enough."""

    gpu: Floats  # For each node, this is the GPU that the victims hold.
    victims: Floats  # For each node, this is their number.
    by_card: Floats  # For each card, this ranks how dear it is to make room there.


class BoundsOfRequest:
    """Works out `Bounds` on some nodes. The masks and costs have an entry for each of `usage`."""

    def __init__(self, fit: FitContext, rows: Rows, usage: OwnerUsage, gone: Mask, may_go: Mask, gpu: Floats) -> None:
        self._fit, self._gpu = fit, gpu
        self._checks = [check for check in fit.checks if check.monotone]
        table = fit.table.of_rows(rows)
        self._shape = table.listed.shape
        position, self._spans, *self._amounts = usage.columns.T
        self._cells = position * len(rows) + usage.nodes
        self._candidates = np.flatnonzero(may_go)
        self._table = self._without(table, [np.flatnonzero(gone)] * 3)

    def bounds(self) -> Bounds:
        victims, dearest = self._victims_by_card(), self._dearest_victim_by_card()
        part = np.where(np.isfinite(victims), self._part_to_free(), np.inf)
        by_card = np.maximum(part, dearest)
        if not 0 < (wanted := int(np.min(self._fit.min_cards(self._table), initial=MAX_CARDS + 1))) <= self._shape[0]:
            never = np.full(self._shape[1], np.inf)
            return Bounds(never, never, by_card)
        widest = np.ones(victims.size, np.int64)
        np.maximum.at(widest, self._cells[self._candidates], self._spans[self._candidates])
        share = victims / widest.reshape(self._shape)  # One victim may clear several cards.

        def cheapest(amounts: Floats) -> Floats:
            return np.sort(amounts, axis=0)[:wanted]

        return Bounds(
            np.maximum(cheapest(part).sum(axis=0), cheapest(dearest)[-1]),
            np.maximum(np.ceil(cheapest(share).sum(axis=0) - 1e-9), cheapest(victims)[-1]),
            by_card,
        )

    def _victims_by_card(self) -> Floats:
        """In each round, a card loses its largest user of slots, of memory and of cores. No eviction frees more."""
        victims = np.full(self._shape, np.inf)
        for done, (passing, _) in enumerate(self._rounds([-amount for amount in self._amounts])):
            victims[passing & (victims > done)] = done
        return victims

    def _dearest_victim_by_card(self) -> Floats:
        """A card loses its pods from the cheapest up. If it needs to lose one, any set of victims has one as dear."""
        dearest, last = np.full(self._shape, np.inf), np.zeros(self._shape)
        for passing, leaving in self._rounds([self._gpu] * 3):
            last.put(self._cells[leaving], self._gpu[leaving])
            dearest = np.where(passing, np.minimum(dearest, last), dearest)
        return dearest

    def _part_to_free(self) -> Floats:
        """The victims on a card hold at least the part of its memory or cores that is lacking."""
        table, part = self._table, np.zeros(self._shape)
        capacities = {memory_supply: table.memory, core_supply: table.cores}
        for check in self._checks:
            if check.supply in capacities:
                free, needed = check.supply(table, self._fit)
                part = np.maximum(part, (needed - free) / np.maximum(capacities[check.supply], 1))
        return part

    def _rounds(self, keys: Sequence[Floats | Numbers]) -> Iterator[tuple[Mask, Rows]]:
        """Yields the cards that pass, at first and then each time that every card has lost one more entry.

        There is a key for slots, memory and cores, and the lowest goes first. It also yields the entries just lost.
        """
        candidates, cells, table = self._candidates, self._cells, self._table
        orders = [candidates[np.lexsort((key[candidates], cells[candidates]))] for key in keys]
        in_order = cells[orders[0]]
        rank = np.arange(len(in_order)) - np.searchsorted(in_order, in_order)
        yield PreFilter(self._fit, table, self._checks).passing, candidates[:0]
        for turn in range(rank.max(initial=-1) + 1):
            leaving = [order[rank == turn] for order in orders]
            table = self._without(table, leaving)
            yield PreFilter(self._fit, table, self._checks).passing, leaving[0]

    def _without(self, table: CardTable, entries: Sequence[Rows]) -> CardTable:
        """`entries` says whose slots, whose memory and whose cores are freed."""
        freed = (
            np.bincount(self._cells[chosen], amount[chosen], table.listed.size).astype(np.int64).reshape(self._shape)
            for amount, chosen in zip(self._amounts, entries, strict=True)
        )
        return table.with_less_usage(*freed)
