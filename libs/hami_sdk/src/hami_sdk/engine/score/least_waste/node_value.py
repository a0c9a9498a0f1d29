"""What each node's cards are worth to the cluster's pods, and how much of that one pod would take away.

    value = softmin(expected usable GPU, GPU that the free CPU and memory can support) + scarcity premiums

The premiums are for scarce kinds of card, and for scarce groups of idle cards on one node. The unit is the fleet's
average card.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.ledger.hosts import HostTable
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste import fill
from hami_sdk.engine.score.least_waste.demand import DemandModel, Footprint, SizeWeights
from hami_sdk.engine.score.least_waste.distribution import RequestDistribution, RequestShape
from hami_sdk.model.hosts import HostResources
from hami_sdk.model.steps import Steps, finish, run_one
from hami_sdk.vendors.cards import Card

# A node that is short of CPU can still take the pods that need only this fraction of the average.
HOST_DEMAND_FACTOR = 0.7
# The last of a node's CPU or memory, up to this fraction of one card's need, supports no pod.
UNUSABLE_HOST_FRACTION = 0.15
_NO_CARD = 100.0  # This is the loss where no card passes, so that such a node is tried last.
_MAX_CHANGES = 64  # The prices are worked out again after at most this many changes to the distribution.
_MIN_INTERVAL_FOR_STEPS = 8  # Prices that are due after fewer changes rest on few pods, and are made at once.
_MAX_NODES_READ = 1500  # Further changed nodes are left to the next pod. Until then only their rank is off.
_MAX_DRIFT = 0.04  # The fill tables are made anew once the weights of the sizes have moved by this much.


class _Capacity(NamedTuple):
    """The kinds of card that agree in this share a fill table."""

    chunk: int
    memory: int
    cores: int
    slots: int


class NodeValueModel:
    """The value of each node's cards in one device pool. It follows the ledger by the nodes' generations."""

    def __init__(self, device_pool: str, ledger: Ledger, distribution: RequestDistribution, hosts: HostTable) -> None:
        self._device_pool, self._ledger, self._distribution, self._hosts = device_pool, ledger, distribution, hosts
        self._table = ledger.tables[device_pool]
        self._kind_of: dict[Hashable, int] = {}
        self._samples: list[Card] = []  # This has one card of each kind.
        self._footprints: dict[RequestShape, Footprint] = {}
        self._tables: dict[_Capacity, tuple[SizeWeights, NDArray[np.float32]]] = {}
        self._due_tables: dict[_Capacity, SizeWeights] = {}  # These are to be made anew, with those weights.
        self._kind: NDArray[np.intp] = np.zeros((0, 0), np.intp)
        self._priced_at = self._priced_cards = self._priced_kinds = 0
        self._repricing: Steps[None] | None = None

    def refresh(self) -> bool:
        """Catches up with the ledger and the distribution. Returns False if there are no cards or no demand."""
        if self._kind.shape != (shape := self._table.listed.shape):
            self._kind, self._cell, self._idle = (np.zeros(shape, np.intp) for _ in range(3))
            self._node_generations, self._priced_kinds = np.full(shape[1], -1), 0
        changed = np.flatnonzero(self._node_generations != self._ledger.node_generations)[:_MAX_NODES_READ].tolist()
        for row in changed:
            self._read_node(row)
        self._catch_up_with_demand()
        for row in changed if self._priced_kinds else ():
            self._revalue(row)
        return self._priced_kinds > 0

    def _catch_up_with_demand(self) -> None:
        """While the last prices are nearly right, each pod pays for only one step towards the next."""
        changes, interval = self._distribution.changes - self._priced_at, self._changes_between_prices
        cards = int(np.count_nonzero(self._table.listed))
        has_prices = cards > 0 and (cards, len(self._samples)) == (self._priced_cards, self._priced_kinds)
        if changes > interval or not has_prices:
            is_nearly_right = has_prices and interval >= _MIN_INTERVAL_FOR_STEPS and changes < 2 * interval
            self._priced_at, self._priced_cards = self._distribution.changes, cards
            if self._repricing is not None or not is_nearly_right:
                self._repricing = None
                finish(self._reprice())
                return
            self._repricing = self._reprice()
        if self._repricing is not None:
            if run_one(self._repricing):
                self._repricing = None
        elif self._due_tables:
            self._remake_table()
            self._join_tables()
            self._revalue(slice(None))

    @property
    def _changes_between_prices(self) -> int:
        return min(len(self._distribution) // 16, _MAX_CHANGES)

    def waste_on_card(self, fit: FitContext) -> Callable[[Card], float]:
        """Returns a function that gives the value which one share takes from a card as it is at that moment."""

        def waste(card: Card) -> float:
            kind, cell = self._kind_index(card), fill.cell(card)
            before = self._fill[kind * fill.CELLS + cell]
            after = self._fill[kind * fill.CELLS + max(cell - steps[kind], 0)]
            return round(float((before - after) * self._worth[kind] * (1 + self._kind_premium[kind])), 9)

        steps = self._steps(fit)
        return waste

    def waste(self, prefilters: Sequence[PreFilter], host: HostResources) -> Floats:
        """Returns, for each node, the value that it loses to the pod."""
        cell, value, idle = self._cell, self._value, self._idle
        room, idle_cards, premiums = self._room, self._idle_cards, np.zeros(len(self._room))
        nodes, free = np.arange(len(room)), self._hosts.free[:2]
        for prefilter in prefilters:
            cell_after = cell - np.array(self._steps(prefilter.fit)).take(self._kind)
            value_after = self._fill.take(cell_after, mode="clip") * self._card_worth
            passing = prefilter.passing
            if prefilter is not prefilters[0]:  # The prefilter saw the cards without the pod's earlier containers.
                passing = passing & fill.holds(cell, cell - cell_after)
            loss = np.where(passing, value - value_after, _NO_CARD)
            count = prefilter.fit.shares_on(self._samples[0])
            cheapest = loss.argmin(axis=0)[np.newaxis] if count == 1 else loss.argsort(axis=0)[:count]
            taken = cheapest * len(nodes) + nodes  # These are indexes into the flattened columns.
            lost = loss.take(taken)
            room = room - lost.sum(axis=0)
            premiums += (lost * self._kind_premium.take(self._kind.take(taken))).sum(axis=0)
            idle_cards = idle_cards - idle.take(taken).sum(axis=0)
            if prefilter is not prefilters[-1]:
                cell, value, idle = cell.copy(), value.copy(), idle.copy()
                cell.put(taken, cell_after.take(taken))
                value.put(taken, value_after.take(taken))
                idle.put(taken, 0)
        premiums += self._idle_premium[self._idle_cards, nodes] - self._idle_premium[idle_cards, nodes]
        after = self._supported(np.maximum(room, 0), free - [[host.cpu], [host.memory]]) + np.minimum(room, 0)
        return self._supported(self._room, free) - after + premiums

    def _supported(self, room: Floats, free: Floats) -> Floats:
        """Returns a soft minimum (the 4-norm) of the usable GPU, and the GPU that free CPU and memory can support."""
        shortage = room * self._need / np.maximum(free - UNUSABLE_HOST_FRACTION * self._need, 1e-3 * self._need + 1e-9)
        shortage *= shortage
        shortage *= shortage  # Squaring twice is faster than `** 4`.
        supported: Floats = room / np.sqrt(np.sqrt(1 + shortage[0] + shortage[1]))
        return supported

    def _steps(self, fit: FitContext) -> list[int]:
        shape = RequestShape(fit.vendor, fit.quantities, tuple(fit.options.items()))
        if (footprint := self._footprints.get(shape)) is None:
            footprint = Footprint.of(fit, self._samples)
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
        cards = () if self._device_pool in node.closed else node.cards.get(self._device_pool, ())
        kinds = [self._kind_index(card) for card in cards]
        cells = [fill.cell(card) for card in cards]
        absent = [0] * (len(self._kind) - len(cards))
        self._kind[:, row] = kinds + absent
        self._cell[:, row] = [kind * fill.CELLS + cell for kind, cell in zip(kinds, cells, strict=True)] + absent
        self._idle[:, row] = [cell and not card.used_slots for card, cell in zip(cards, cells, strict=True)] + absent
        self._node_generations[row] = self._ledger.node_generations[row]

    def _revalue(self, rows: int | slice) -> None:
        worth = self._card_worth[:, rows] = self._worth.take(self._kind[:, rows])
        value = self._value[:, rows] = self._fill.take(self._cell[:, rows]) * worth
        self._room[rows], self._idle_cards[rows] = value.sum(axis=0), self._idle[:, rows].sum(axis=0)

    def _reprice(self) -> Steps[None]:
        """The prices change only in the last step."""
        kinds = len(self._samples)
        max_cards, rows = self._kind.shape
        shapes = self._distribution.shapes(self._device_pool) if self._priced_cards else []
        known, self._footprints = self._footprints, {}
        for shape, _ in shapes:
            self._footprints[shape] = known.get(shape) or Footprint.of(shape.fit_context(self._table), self._samples)
        # A request that no node could ever hold says nothing about what room is worth.
        demand = []
        for shape, hosts in shapes:
            footprint = self._footprints[shape]
            if any(footprint.accepts) and footprint.shares <= max_cards:
                demand.append((footprint, hosts))
        if not demand:
            self._priced_kinds = 0
            return
        yield
        fleet = np.bincount(self._kind[self._table.listed], minlength=kinds)
        demand_model = DemandModel(demand, fleet / fleet.sum(), self._distribution.turnover)
        yield
        self._refill(demand_model)
        self._worth, self._need = demand_model.worth, HOST_DEMAND_FACTOR * demand_model.host_per_card[:, None]
        self._card_worth, self._value = np.zeros((max_cards, rows)), np.zeros((max_cards, rows))
        self._room, self._idle_cards = np.zeros(rows), np.zeros(rows, np.intp)
        self._revalue(slice(None))
        self._kind_premium = demand_model.kind_premiums(np.bincount(self._kind.ravel(), self._value.ravel(), kinds))
        self._idle_premium = demand_model.idle_premiums(
            self._kind[0], self._idle_cards, max_cards, self._room.sum(), self._hosts
        )
        self._priced_kinds = kinds

    def _refill(self, demand_model: DemandModel) -> None:
        """A table takes about a millisecond to make, so each of the next pods remakes one of those that are due."""
        capacities, due = list(map(_capacity_of, self._samples)), self._due_tables
        remade = False
        for capacity in dict.fromkeys(capacities):
            weights = demand_model.size_weights(capacities.index(capacity))
            if capacity not in self._tables:
                self._tables[capacity], remade = (weights, fill.fill_table(weights, capacity.slots)), True
            known = self._tables[capacity][0]
            if sum(abs(weights.get(size, 0) - known.get(size, 0)) for size in weights | known) > _MAX_DRIFT:
                due[capacity] = weights
            else:
                due.pop(capacity, None)
        if due and self._changes_between_prices < _MAX_CHANGES:  # There may be no later pod before the next prices.
            self._remake_table()
            remade = True
        if remade or self._priced_kinds != len(capacities):
            self._join_tables()

    def _remake_table(self) -> None:
        """Takes the table that has been due for longest."""
        capacity = next(iter(self._due_tables))
        weights = self._due_tables.pop(capacity)
        self._tables[capacity] = weights, fill.fill_table(weights, capacity.slots)

    def _join_tables(self) -> None:
        self._fill = np.concatenate([self._tables[_capacity_of(card)][1] for card in self._samples])


def _capacity_of(card: Card) -> _Capacity:
    return _Capacity(card.chunk, card.memory, card.cores, card.slots)
