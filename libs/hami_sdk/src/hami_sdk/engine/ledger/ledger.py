"""Every node's cards, what each owner holds, and the quotas. All of it is updated in place.

An owner is any string that names who holds something. It is the UID of a pod or of a claim. Nodes and owners may
arrive in any order: a booking on a node or card that is not known yet applies once it is.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ledger.census import Census
from hami_sdk.engine.ledger.charge import NO_BOOKING, Booking, Charge, DeviceKey, usage_by_card
from hami_sdk.engine.ledger.columns import CardTable, Floats, Rows
from hami_sdk.engine.ledger.holdings import CardModel, Holdings, Parts, parts_of
from hami_sdk.engine.ledger.hosts import HostTable
from hami_sdk.engine.ledger.nodes import NodeTable
from hami_sdk.engine.ledger.pods import PodTable
from hami_sdk.engine.ledger.quota import Quotas
from hami_sdk.engine.ledger.volumes import Volumes
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.model.errors import WireError
from hami_sdk.model.hosts import HostResources, host_or_nothing
from hami_sdk.model.objects import Node
from hami_sdk.vendors.cards import Card, DeviceUsage, UnbookedMemory
from hami_sdk.vendors.contract.vendor import Vendor

NO_ROW = 0  # This row stands for every node that is not known.
MAX_FULLNESS = 30  # As in HAMi, slots, cores and memory each add up to 10.
NOT_READY, CORDONED = "not ready", "cordoned"


@dataclass(slots=True)
class NodeInfo:
    """One node's cards. The keys of its maps are device pools."""

    name: str
    row: int
    cards: dict[str, list[Card]] = field(default_factory=dict)  # The highest index comes first.
    faults: dict[str, str] = field(default_factory=dict)  # A fault says why an inventory is not used.
    closed: dict[str, Refusal] = field(default_factory=dict)  # A fault or an unreadable grant closes a pool.
    source_hash: int = 0  # This is a hash of the parts of the Node that were read.
    out_of_service: str = ""  # This is NOT_READY or CORDONED. It is for reports; kube-scheduler keeps pods away.

    def with_cards(self, cards: dict[str, list[Card]]) -> "NodeInfo":
        """Returns a copy, for trying something out, in which some pools have other cards."""
        return NodeInfo(self.name, self.row, self.cards | cards, self.faults, self.closed)

    def parts_held(self, usages: Mapping[DeviceKey, DeviceUsage]) -> Parts:
        """Returns what those of the usages that are on this node count against a queue."""
        parts = Parts()
        for pool, _, card, usage in _cards_used(self, usages):
            parts[CardModel(pool, card.model)] += parts_of(card.part_held(usage))
        return parts

    def without(self, owners: Collection[str]) -> "NodeInfo":
        """Returns a copy, for trying something out, in which those owners hold nothing."""

        def freed(card: Card) -> Card:
            staying = {owner: usage for owner, usage in card.usage_by_owner.items() if owner not in owners}
            return card if len(staying) == len(card.usage_by_owner) else card.copy_with(staying)

        return self.with_cards({pool: list(map(freed, cards)) for pool, cards in self.cards.items()} if owners else {})


class Ledger:
    """What is booked where. Use a `Transaction` to try a change that may have to be taken back."""

    def __init__(self, vendors: Iterable[Vendor], quotas: Quotas | None = None) -> None:
        self._local_vendors = [vendor for vendor in vendors if not vendor.is_remote]
        self.quotas = quotas or Quotas()
        self._row_of: dict[str, int] = {}
        # These have what kube-scheduler judges nodes by.
        self.hosts, self.node_table, self.pods, self.volumes = (
            HostTable(),
            NodeTable(),
            PodTable(self._row_of),
            Volumes(),
        )
        self.holdings = Holdings()
        self.nodes: dict[str, NodeInfo] = {}
        self.charges: dict[str, Charge] = {}  # The key is the owner.
        self.charges_on: dict[str, dict[str, Charge]] = {}  # The keys are the node and then the owner.
        self.drafted: set[str] = set()  # These owners belong to drafts.
        # Each is called once, after `book` or `release` has next been called for that owner.
        self.on_next_booking: dict[str, Callable[[], None]] = {}
        self.tables: dict[str, CardTable] = {}  # The key is the device pool.

        # Each of these has an entry for every row.
        self.by_row = [NodeInfo("", NO_ROW)]
        self.fullness: Floats = np.zeros(1)
        self.in_service: NDArray[np.bool_] = np.zeros(1, np.bool_)
        self.node_generations: NDArray[np.int64] = np.zeros(1, np.int64)  # Any change to a node gives it a new one.
        self.node_status_hashes: NDArray[np.int64] = np.zeros(1, np.int64)  # They cover its open and closed pools.

        self._free_rows: list[int] = []
        self._rows_by_name: Rows | None = None
        self._census: Census | None = None
        self._next_node_generation = itertools.count(1)
        self._generation = 0

    @property
    def generation(self) -> int:
        """It grows with every change that may have made room: to a node, to a quota, or to an existing charge."""
        return self._generation + self.quotas.generation

    @property
    def card_count(self) -> int:
        return sum(int(table.listed.sum()) for table in self.tables.values())

    @property
    def census(self) -> Census:
        if self._census is None:
            self._census = Census(self.tables, [info.cards for info in self.by_row], self.in_service)
        return self._census

    # Nodes

    def put_node(self, node: Node, *, trust_inventory: bool = False) -> NodeInfo:
        """`trust_inventory` is for a node that does not exist yet, whose device plugin cannot have started."""
        info = self.nodes.get(node.metadata.name) or self._add_node(node.metadata.name)
        out_of_service = NOT_READY if node.is_down else CORDONED if node.spec.unschedulable else ""
        if out_of_service != info.out_of_service:
            info.out_of_service, self._census = out_of_service, None
            self._note_change(info)
        self.in_service[info.row] = not out_of_service
        if self.node_table.put(info.row, node):
            self.hosts.put_node(info.name, info.row, host_or_nothing(HostResources.of, node.status.allocatable))
            self._generation += 1
        if (source_hash := _source_hash(node)) == info.source_hash:
            return info
        is_new, info.source_hash = not info.source_hash, source_hash
        cards, faults = self._read_inventory(node, trust_inventory)
        # Most changes to a node, such as a lock or a heartbeat in its annotations, leave its cards as they are.
        if is_new or faults != info.faults or _hardware(cards) != _hardware(info.cards):
            self._count_holdings(info, -1)
            unbooked = {card.id: card.unbooked for own in info.cards.values() for card in own if card.unbooked}
            info.cards, info.faults = cards, faults
            _set_unbooked(info, unbooked)
            for owner, charge in self.charges_on.get(info.name, {}).items():
                _update_cards(info, owner, usage_by_card(charge.allocations), present=True)
            self._count_holdings(info, 1)
            self._store_node(info)
            self._generation += 1
        return info

    def _read_inventory(self, node: Node, trust_inventory: bool) -> tuple[dict[str, list[Card]], dict[str, str]]:
        """Returns the node's cards and its faults, by device pool."""
        by_pool, faults = {}, {}
        for vendor in self._local_vendors:
            try:
                cards = vendor.read_cards(node)
            except WireError as error:
                faults[vendor.word] = f"its {vendor.word} inventory is unreadable: {error}"
                continue
            if cards and not (trust_inventory or vendor.is_serving(node)):
                faults[vendor.word] = f"its {vendor.word} device plugin offers nothing to the kubelet"
            elif cards:
                by_pool[vendor.word] = sorted(cards, key=lambda card: card.index)[::-1]
        return by_pool, faults

    def drop_node(self, name: str) -> None:
        if (info := self.nodes.pop(name, None)) is not None:
            self._count_holdings(info, -1)
            del self._row_of[name]
            self.by_row[info.row] = NodeInfo("", info.row)
            self._store_node(self.by_row[info.row])
            self.hosts.drop_node(name)
            self.node_table.drop(info.row)
            self.pods.note_row(name)
            self._free_rows.append(info.row)
            self._rows_by_name = None

    def set_unbooked(self, node: str, by_card: Mapping[str, tuple[UnbookedMemory, ...]]) -> None:
        """Replaces the unbooked memory of the node's cards, whose ids are the keys. It is safe to repeat."""
        if (info := self.nodes.get(node)) is None:
            return
        changed = _set_unbooked(info, by_card)
        for pool, position, card, memory_before in changed:
            if pool not in info.closed:
                self.tables[pool].store_usage(position, info.row, card)
            if card.unbooked_memory < memory_before:
                self._generation += 1
        if changed:
            self._note_change(info)

    def note_change_of_devices(self, name: str) -> None:
        """Call this when a node offers claims other cards than before, or describes them differently."""
        if info := self.nodes.get(name):
            self._note_change(info)
            self._generation += 1

    def rows(self, names: Sequence[str]) -> Rows:
        """Returns each node's row, and NO_ROW for a name that is not known."""
        return np.fromiter(map(self._row_of.get, names, itertools.repeat(NO_ROW)), np.intp, len(names))

    @property
    def rows_by_name(self) -> Rows:
        """These are the rows of all nodes, in order of name."""
        if self._rows_by_name is None:
            self._rows_by_name = self.rows(sorted(self.nodes))
        return self._rows_by_name

    def _add_node(self, name: str) -> NodeInfo:
        if not self._free_rows:
            self._add_rows(len(self.by_row) // 8 + 7)  # Few rows are spare, because every prefilter reads them all.
        row = self._row_of[name] = self._free_rows.pop()
        info = self.nodes[name] = self.by_row[row] = NodeInfo(name, row)
        self.pods.note_row(name)
        self._rows_by_name = None
        return info

    def _add_rows(self, count: int) -> None:
        added = range(len(self.by_row), len(self.by_row) + count)
        self.by_row += (NodeInfo("", row) for row in added)
        self._free_rows += reversed(added)
        self.fullness = np.pad(self.fullness, (0, count))
        self.in_service = np.pad(self.in_service, (0, count))
        self.node_generations = np.pad(self.node_generations, (0, count))
        self.node_status_hashes = np.pad(self.node_status_hashes, (0, count))
        self.hosts.grow(len(self.by_row))
        self.node_table.grow(len(self.by_row))
        for table in self.tables.values():
            table.grow(0, len(self.by_row))

    def _store_node(self, info: NodeInfo) -> None:
        """Works out which of the node's pools are closed, and writes all of its columns."""
        info.closed = {pool: node_refusal(Reason.UNREGISTERED, fault) for pool, fault in info.faults.items()}
        for charge in self.charges_on.get(info.name, {}).values():
            for vendor, _ in charge.unreadable:
                detail = f"a pod there has an unreadable {vendor.word} grant"
                info.closed.setdefault(vendor.device_pool, node_refusal(Reason.CLOSED, detail))
            for vendor in _vendors_under_another_name(charge, info):
                detail = f"a pod there still holds a card under the name {vendor.word}"
                info.closed.setdefault(str(vendor.other_word), node_refusal(Reason.CLOSED, detail))
        for pool in info.cards.keys() - self.tables.keys():
            self.tables[pool] = CardTable(len(self.by_row))
        for pool, table in self.tables.items():
            table.store_node(info.row, [] if pool in info.closed else info.cards.get(pool, []))
        closed = [(pool, refusal.text) for pool, refusal in info.closed.items()]
        self.node_status_hashes[info.row] = hash((*info.cards, *closed))
        self._census = None
        self._note_change(info)

    def _count_holdings(self, info: NodeInfo, sign: int) -> None:
        for pool, cards in info.cards.items():
            for card in cards:
                for owner, usage in card.usage_by_owner.items():
                    self._count_holding(self.charges[owner], pool, card, usage, sign)

    def _count_holding(self, charge: Charge, pool: str, card: Card, usage: DeviceUsage, sign: int) -> None:
        held = CardModel(pool, card.model), parts_of(card.part_held(usage))
        self.holdings.add(charge.scope.namespace, [held], sign)

    def _note_change(self, info: NodeInfo) -> None:
        self.fullness[info.row] = _fullness(info)
        self.node_generations[info.row] = next(self._next_node_generation)

    # Owners

    def booking_of(self, owner: str) -> Booking:
        node, host = self.hosts.held_by(owner)
        node_of_info, info = self.pods.held_by(owner)
        charge = self.charges.get(owner)
        return Booking(charge.node if charge else node or node_of_info, host, charge, info)

    def parts_held(self, owner: str) -> Parts:
        """Returns what the owner counts against its queue."""
        charge = self.charges.get(owner)
        return self.parts_charged(charge) if charge else Parts()

    def parts_charged(self, charge: Charge) -> Parts:
        parts, usages = Parts(), usage_by_card(charge.allocations)
        for info in filter(None, map(self.nodes.get, charge.nodes)):
            parts.update(info.parts_held(usages))
        return parts

    def book(self, owner: str, booking: Booking) -> None:
        """Replaces what the owner holds of cards, quotas and hosts. It is safe to repeat."""
        if self.write(owner, booking):
            self.advance_generation()
        if self.on_next_booking and (listener := self.on_next_booking.pop(owner, None)):
            listener()

    def release(self, owner: str) -> None:
        """It is safe to repeat, and safe for an owner that holds nothing."""
        self.book(owner, NO_BOOKING)

    def write(self, owner: str, booking: Booking) -> bool:
        """Only for `Transaction` and `Draft`: books at the same generation. Returns whether a charge was given up."""
        self.hosts.set_held(owner, booking.node, booking.host)
        self.pods.set_held(owner, booking.node, booking.info)
        before = self.charges.get(owner)
        if before == booking.charge:
            return False
        if before is not None:
            del self.charges[owner]
            self._apply(owner, before, present=False)
        if booking.charge is not None:
            self.charges[owner] = booking.charge
            self._apply(owner, booking.charge, present=True)
        return before is not None

    def advance_generation(self) -> None:
        """Only for `Transaction`, when it commits."""
        self._generation += 1

    def _apply(self, owner: str, charge: Charge, *, present: bool) -> None:
        usages = usage_by_card(charge.allocations)
        self.quotas.count(charge, usages, 1 if present else -1)
        for name in charge.nodes:
            on_node = self.charges_on.setdefault(name, {})
            if present:
                on_node[owner] = charge
            else:
                del on_node[owner]
                if not on_node:
                    del self.charges_on[name]
            if (info := self.nodes.get(name)) is None:
                continue
            for pool, position, card, usage in _update_cards(info, owner, usages, present=present):
                self._count_holding(charge, pool, card, usage, 1 if present else -1)
                if pool not in info.closed:
                    self.tables[pool].store_usage(position, info.row, card)
            if charge.unreadable or _vendors_under_another_name(charge, info):
                self._store_node(info)
            else:
                self._note_change(info)


def _vendors_under_another_name(charge: Charge, info: NodeInfo) -> list[Vendor]:
    """Returns the charge's vendors whose cards the node lists under their other name, where it does not count."""
    return [allocation.vendor for allocation in charge.allocations if allocation.vendor.other_word in info.cards]


def _update_cards(
    info: NodeInfo, owner: str, usages: dict[DeviceKey, DeviceUsage], *, present: bool
) -> list[tuple[str, int, Card, DeviceUsage]]:
    """Sets or removes the owner's usage on one node. Returns the cards that changed, each with that usage."""
    changed = _cards_used(info, usages)
    for _, _, card, usage in changed:
        card.set_usage(owner, usage if present else None)
    return changed


def _cards_used(info: NodeInfo, usages: Mapping[DeviceKey, DeviceUsage]) -> list[tuple[str, int, Card, DeviceUsage]]:
    """Returns the pool, the position, the card and the usage, for those of the usages that are on that node."""
    used = []
    for (vendor, node, card_id), usage in usages.items():
        if node != info.name:
            continue
        pool = vendor.device_pool
        for position, card in enumerate(info.cards.get(pool, ())):
            if card.id == card_id:
                used.append((pool, position, card, usage))
    return used


def _set_unbooked(
    info: NodeInfo, by_card: Mapping[str, tuple[UnbookedMemory, ...]]
) -> list[tuple[str, int, Card, int]]:
    """Returns the cards that changed, each with the unbooked memory that it had before."""
    changed = []
    for pool, cards in info.cards.items():
        for position, card in enumerate(cards):
            if card.unbooked != (unbooked := by_card.get(card.id, ())):
                changed.append((pool, position, card, card.unbooked_memory))
                card.set_unbooked(unbooked)
    return changed


def _fullness(info: NodeInfo) -> float:
    slots = cores = memory = used_slots = used_cores = used_memory = 0
    for card in itertools.chain.from_iterable(info.cards.values()):
        slots, cores, memory = slots + card.slots, cores + card.cores, memory + card.memory
        used_slots, used_cores = used_slots + card.used_slots, used_cores + card.used_cores
        used_memory += card.used_memory
    if not (slots and cores and memory):
        return 0
    # Rounding makes sums tie that differ only by floating-point error.
    return round(MAX_FULLNESS / 3 * (used_slots / slots + used_cores / cores + used_memory / memory), 9)


def _hardware(cards: dict[str, list[Card]]) -> dict[str, list[object]]:
    return {pool: [card.hardware for card in own] for pool, own in cards.items()}


def _source_hash(node: Node) -> int:
    meta, status = node.metadata, node.status
    maps = (meta.annotations, meta.labels, status.capacity, status.allocatable)
    return hash((*(tuple(entries.items()) for entries in maps), repr(status.addresses), repr(status.conditions)))
