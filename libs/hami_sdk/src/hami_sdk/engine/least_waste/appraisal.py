"""What each node's cards of one family are worth to the mix, and how much of that a pod would destroy.

A node is worth the room that the mix will fill, softly capped by what its free CPU and memory can feed, plus premiums
on scarce kinds of card and on scarce runs of idle cards. The unit is the fleet's average card.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card
from hami_sdk.engine.least_waste import fill
from hami_sdk.engine.least_waste.mix import Mix, Shape
from hami_sdk.engine.least_waste.prices import Appetite, Floats, Footprint, Weights
from hami_sdk.engine.ledger import Ledger
from hami_sdk.engine.screen import Screen
from hami_sdk.model.hosts import Host, Hosts

THRIFT = 0.7  # a node that is short of CPU can be sent the pods that need only this much of the average
CRUMBS = 0.15  # the last of a node's CPU or memory, up to this much of one card's need, feeds nothing
_NO_CARD = 100.0  # the loss where no card passes, so that such a node is tried last
_MOST_CHANGES = 64  # to the mix, between two sets of prices
_DRIFT = 0.04  # of the sizes in the mix, before the fill tables are made anew


class Appraisal:
    """Columns are shaped (card, node) like the ledger's, and follow it through the nodes' stamps."""

    def __init__(self, family: str, ledger: Ledger, mix: Mix, hosts: Hosts) -> None:
        self._family, self._ledger, self._mix, self._hosts = family, ledger, mix, hosts
        self._table = ledger.tables[family]
        self._kind_of: dict[Hashable, int] = {}
        self._samples: list[Card] = []  # of each kind
        self._footprints: dict[Shape, Footprint] = {}
        self._tables: dict[Hashable, tuple[Weights, NDArray[np.float32]]] = {}  # by a card's capacity
        self._kind: NDArray[np.intp] = np.zeros((0, 0), np.intp)
        self._priced_at = self._priced_cards = 0

    def refresh(self) -> bool:
        """Returns whether there is anything to appraise."""
        if self._kind.shape != (shape := self._table.listed.shape):
            self._kind, self._cell, self._idle = (np.zeros(shape, np.intp) for _ in range(3))
            self._stamps, self._priced_kinds = np.full(shape[1], -1), 0
        changed = np.flatnonzero(self._stamps != self._ledger.stamps).tolist()
        for row in changed:
            self._read_node(row)
        due = self._mix.changes - self._priced_at > min(len(self._mix) // 16, _MOST_CHANGES)
        cards = int(np.count_nonzero(self._table.listed))
        if due or not cards or (cards, len(self._samples)) != (self._priced_cards, self._priced_kinds):
            priced = cards > 0 and self._reprice()
            self._priced_at, self._priced_cards = self._mix.changes, cards
            self._priced_kinds = len(self._samples) if priced else 0
            return priced
        for row in changed:
            self._revalue(row)
        return True

    def waste_on_card(self, ask: Ask) -> Callable[[Card], float]:
        """The room that one share destroys on a card, as the card is at that moment."""

        def waste(card: Card) -> float:
            kind, cell = self._kind_index(card), fill.cell(card)
            before, after = (self._fill[kind * fill.CELLS + max(c, 0)] for c in (cell, cell - steps[kind]))
            return round(float((before - after) * self._worth[kind] * (1 + self._kind_premium[kind])), 9)

        steps = self._steps(ask)
        return waste

    def waste(self, screens: Sequence[Screen], host: Host) -> Floats:
        """For each node, the worth that it loses to a pod."""
        cell, value, idle = self._cell, self._value, self._idle
        room, idle_cards, premiums = self._room, self._idle_cards, np.zeros(len(self._room))
        nodes, free = np.arange(len(room)), self._hosts.free[:2]
        for turn, screen in enumerate(screens):
            cell_after = cell - np.array(self._steps(screen.ask)).take(self._kind)
            value_after = self._fill.take(cell_after, mode="clip") * self._card_worth
            passing = screen.passing
            if turn:  # the screen saw the cards without the pod's earlier containers
                passing = passing & fill.holds(cell, cell - cell_after)
            loss = np.where(passing, value - value_after, _NO_CARD)
            count = screen.ask.shares_on(self._samples[0])
            taken = (loss.argmin(axis=0)[None] if count == 1 else loss.argsort(axis=0)[:count]) * len(nodes) + nodes
            lost = loss.take(taken)
            room = room - lost.sum(axis=0)
            premiums += (lost * self._kind_premium.take(self._kind.take(taken))).sum(axis=0)
            idle_cards = idle_cards - idle.take(taken).sum(axis=0)
            if screen is not screens[-1]:
                cell, value, idle = cell.copy(), value.copy(), idle.copy()
                for column, new in ((cell, cell_after.take(taken)), (value, value_after.take(taken)), (idle, 0)):
                    column.put(taken, new)
        premiums += self._idle_premium[self._idle_cards, nodes] - self._idle_premium[idle_cards, nodes]
        after = self._fed(np.maximum(room, 0), free - [[host.cpu], [host.memory]]) + np.minimum(room, 0)
        return self._fed(self._room, free) - after + premiums

    def _fed(self, room: Floats, free: Floats) -> Floats:
        """A soft minimum (the 4-norm) of the room, and of how much room the free CPU and the free memory can feed."""
        shortage = room * self._need / np.maximum(free - CRUMBS * self._need, 1e-3 * self._need + 1e-9)
        shortage *= shortage
        shortage *= shortage
        fed: Floats = room / np.sqrt(np.sqrt(1 + shortage[0] + shortage[1]))
        return fed

    def _steps(self, ask: Ask) -> list[int]:
        if (footprint := self._footprints.get(Shape(ask.vendor, ask.amounts, tuple(ask.options.items())))) is None:
            footprint = Footprint.of(ask, self._samples)
        return footprint.steps

    def _kind_index(self, card: Card) -> int:
        key = (card.model, card.mode, card.chunk, card.memory, card.cores, card.slots)
        if (kind := self._kind_of.get(key)) is None:
            kind = self._kind_of[key] = len(self._samples)
            self._samples.append(card)
            self._footprints.clear()
        return kind

    def _read_node(self, row: int) -> None:
        node = self._ledger.by_row[row]
        cards = () if self._family in node.closed else node.cards.get(self._family, ())
        kinds, cells, absent = list(map(self._kind_index, cards)), list(map(fill.cell, cards)), [0] * len(self._kind)
        del absent[: len(cards)]
        self._kind[:, row] = kinds + absent
        self._cell[:, row] = [kind * fill.CELLS + cell for kind, cell in zip(kinds, cells, strict=True)] + absent
        self._idle[:, row] = [cell and not card.used_slots for card, cell in zip(cards, cells, strict=True)] + absent
        self._stamps[row] = self._ledger.stamps[row]

    def _revalue(self, rows: int | slice) -> None:
        worth = self._card_worth[:, rows] = self._worth.take(self._kind[:, rows])
        value = self._value[:, rows] = self._fill.take(self._cell[:, rows]) * worth
        self._room[rows], self._idle_cards[rows] = value.sum(axis=0), self._idle[:, rows].sum(axis=0)

    def _reprice(self) -> bool:
        kinds, (most, rows), known = len(self._samples), self._kind.shape, self._footprints
        shapes = self._mix.shapes(self._family)
        self._footprints = {s: known.get(s) or Footprint.of(s.ask(self._table), self._samples) for s, _ in shapes}
        # A request that no node could ever hold says nothing about what room is worth.
        mix = [
            (f, hosts) for shape, hosts in shapes if any((f := self._footprints[shape]).accepts) and f.shares <= most
        ]
        if not mix:
            return False
        fleet = np.bincount(self._kind[self._table.listed], minlength=kinds)
        appetite = Appetite(mix, fleet / fleet.sum(), self._mix.turnover)
        self._refill(appetite)
        self._worth, self._need = appetite.worth, THRIFT * appetite.host_per_card[:, None]
        self._card_worth, self._value = np.zeros((most, rows)), np.zeros((most, rows))
        self._room, self._idle_cards = np.zeros(rows), np.zeros(rows, np.intp)
        self._revalue(slice(None))
        self._kind_premium = appetite.kind_premiums(np.bincount(self._kind.ravel(), self._value.ravel(), kinds))
        self._idle_premium = appetite.idle_premiums(
            self._kind[0], self._idle_cards, most, self._room.sum(), self._hosts
        )
        return True

    def _refill(self, appetite: Appetite) -> None:
        capacities = [(card.chunk, card.memory, card.cores, card.slots) for card in self._samples]
        remade = False
        for capacity in dict.fromkeys(capacities):
            weights, (known, _) = appetite.size_weights(capacities.index(capacity)), self._tables.get(capacity, ({}, 0))
            if sum(abs(weights.get(size, 0) - known.get(size, 0)) for size in weights | known) > _DRIFT:
                self._tables[capacity], remade = (weights, fill.fill_table(weights, capacity[-1])), True
        if remade or self._priced_kinds != len(capacities):
            self._fill = np.concatenate([self._tables[capacity][1] for capacity in capacities])
