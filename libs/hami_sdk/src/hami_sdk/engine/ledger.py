"""The books: every node's cards, every pod's charge by UID, and the quotas. All of it is updated in place.

Nodes and pods may arrive in any order. A charge on a node or card that is not known yet applies once it is.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.charge import Charge, Seat, loads_by_card
from hami_sdk.engine.columns import Table
from hami_sdk.engine.quota import Quotas
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.rows import NO_ROW, RowIndex
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node
from hami_sdk.vendors.base import Vendor


@dataclass(slots=True)
class NodeBooks:
    name: str
    row: int  # its place in every column
    cards: dict[str, list[Card]] = field(default_factory=dict)  # by family; highest index first, then listed last
    faults: dict[str, str] = field(default_factory=dict)  # by family: why its inventory is not used
    closed: dict[str, Refusal] = field(default_factory=dict)  # by family: those faults, and unreadable grants
    source: int = 0  # a digest of what `cards` was read from


class Ledger:
    def __init__(self, vendors: Iterable[Vendor], quotas: Quotas | None = None) -> None:
        self._readers = [vendor for vendor in vendors if not vendor.pooled]
        self.quotas = quotas or Quotas()
        self.nodes: dict[str, NodeBooks] = {}
        self.charges: dict[str, Charge] = {}
        self.charges_on: dict[str, dict[str, Charge]] = {}  # by node, then UID
        self.tables: dict[str, Table] = {}  # by family
        self.by_row = [NodeBooks("", NO_ROW)]
        self.scores: NDArray[np.float64] = np.zeros(1)  # how full each node is, from 0 to 30
        self.stamps: NDArray[np.int64] = np.zeros(1, np.int64)  # a new number whenever anything about the node changes
        self.standings: NDArray[np.int64] = np.zeros(1, np.int64)  # a digest of its families, and of which are closed
        self._index = RowIndex()
        self._free_rows: list[int] = []
        self._rows_by_name: NDArray[np.intp] | None = None
        self._clock = itertools.count(1)

    # Nodes

    def put_node(self, node: Node, *, trust_inventory: bool = False) -> NodeBooks:
        """`trust_inventory` is for a node that does not exist yet, whose device plugin cannot have started."""
        books = self.nodes.get(node.metadata.name) or self._add_node(node.metadata.name)
        if (source := _digest(node)) == books.source:
            return books
        books.source, books.cards, books.faults = source, {}, {}
        for vendor in self._readers:
            try:
                cards = vendor.read_cards(node)
            except WireError as error:
                books.faults[vendor.word] = f"its {vendor.word} inventory is unreadable: {error}"
                continue
            if cards and not (trust_inventory or vendor.is_serving(node)):
                books.faults[vendor.word] = f"its {vendor.word} device plugin offers nothing to the kubelet"
            elif cards:
                books.cards[vendor.word] = sorted(cards, key=lambda card: card.index)[::-1]
        for uid, charge in self.charges_on.get(books.name, {}).items():
            _seat(uid, loads_by_card(charge.picks), books, present=True)
        self._store(books)
        return books

    def drop_node(self, name: str) -> None:
        if (books := self.nodes.pop(name, None)) is not None:
            self._index.remove(name)
            self.by_row[books.row] = blank = NodeBooks("", books.row)
            self._store(blank)
            self._free_rows.append(books.row)
            self._rows_by_name = None

    def rows(self, names: Sequence[str]) -> NDArray[np.intp]:
        return self._index.rows(names)

    @property
    def rows_by_name(self) -> NDArray[np.intp]:
        if self._rows_by_name is None:
            self._rows_by_name = self.rows(sorted(self.nodes))
        return self._rows_by_name

    def _add_node(self, name: str) -> NodeBooks:
        if not self._free_rows:
            before = len(self.by_row)
            added = range(before, before + before // 8 + 7)  # little spare, since every screen reads it all
            self.by_row += (NodeBooks("", row) for row in added)
            self._free_rows += reversed(added)
            self.scores, self.stamps = np.pad(self.scores, (0, len(added))), np.pad(self.stamps, (0, len(added)))
            self.standings = np.pad(self.standings, (0, len(added)))
            for table in self.tables.values():
                table.grow(0, len(self.by_row))
        self._index.add(name, row := self._free_rows.pop())
        books = self.nodes[name] = self.by_row[row] = NodeBooks(name, row)
        self._rows_by_name = None
        return books

    def _store(self, books: NodeBooks) -> None:
        books.closed = {family: node_refusal(Reason.UNREGISTERED, fault) for family, fault in books.faults.items()}
        for charge in self.charges_on.get(books.name, {}).values():
            for vendor, _ in charge.unreadable:
                detail = f"a pod there has an unreadable {vendor.word} grant"
                books.closed.setdefault(vendor.family, node_refusal(Reason.CLOSED, detail))
        for family in books.cards.keys() - self.tables.keys():
            self.tables[family] = Table(len(self.by_row))
        for family, table in self.tables.items():
            table.store_node(books.row, [] if family in books.closed else books.cards.get(family, []))
        self.standings[books.row] = hash((*books.cards, *((f, why.text) for f, why in books.closed.items())))
        self._rescore(books)

    def _rescore(self, books: NodeBooks) -> None:
        slots = cores = memory = used_slots = used_cores = used_memory = 0
        for card in itertools.chain.from_iterable(books.cards.values()):
            slots, cores, memory = slots + card.slots, cores + card.cores, memory + card.memory
            used_slots, used_cores = used_slots + card.used_slots, used_cores + card.used_cores
            used_memory += card.used_memory
        fullness = used_slots / slots + used_cores / cores + used_memory / memory if slots and cores and memory else 0
        self.scores[books.row] = round(10 * fullness, 9)  # so that sums which differ only by rounding tie
        self.stamps[books.row] = next(self._clock)

    # Pods

    def book(self, uid: str, charge: Charge | None) -> None:
        """Sets a pod's charge, in place of any earlier one; None releases it. Safe to repeat."""
        before = self.charges.get(uid)
        if before == charge:
            return
        if before is not None:
            del self.charges[uid]
            self._apply(uid, before, present=False)
        if charge is not None:
            self.charges[uid] = charge
            self._apply(uid, charge, present=True)

    def _apply(self, uid: str, charge: Charge, *, present: bool) -> None:
        sign, loads = 1 if present else -1, loads_by_card(charge.picks)
        for seat, load in loads.items():
            self.quotas.add(charge.scope, seat.vendor, sign * load.memory, sign * load.quota_cores)
        for name in charge.nodes:
            on_node = self.charges_on.setdefault(name, {})
            if present:
                on_node[uid] = charge
            elif on_node.pop(uid) and not on_node:
                del self.charges_on[name]
            if (books := self.nodes.get(name)) is None:
                continue
            for family, position, card in _seat(uid, loads, books, present=present):
                self.tables[family].store_usage(position, books.row, card)
            if charge.unreadable:
                self._store(books)
            else:
                self._rescore(books)


def _seat(uid: str, loads: dict[Seat, Load], books: NodeBooks, *, present: bool) -> list[tuple[str, int, Card]]:
    """Returns the cards whose columns are now out of date."""
    touched = []
    for (vendor, node, card_id), load in loads.items():
        for position, card in enumerate(books.cards.get(vendor.family, ()) if node == books.name else ()):
            if card.id == card_id:
                card.seat(uid, load if present else None)
                if vendor.family not in books.closed:
                    touched.append((vendor.family, position, card))
    return touched


def _digest(node: Node) -> int:
    meta, status = node.metadata, node.status
    maps = (meta.annotations, meta.labels, status.capacity, status.allocatable)
    return hash((*(tuple(entries.items()) for entries in maps), repr(status.addresses), repr(status.conditions)))
