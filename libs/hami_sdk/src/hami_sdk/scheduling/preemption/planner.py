"""The cheapest victims: those whose highest priority is lowest, and of such sets the smallest.

Nodes are tried in order of their lower bounds, first greedily and then exhaustively. The search ends when no bound
leaves hope of a smaller set, or after a fixed number of trials; so on crowded nodes a set may be larger than the
smallest, but it never holds a pod that could stay.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Floats, Rows
from hami_sdk.engine.ledger.ledger import NO_ROW, Ledger, NodeInfo
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.removal import RemovalSimulation
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.gangs import Applicant
from hami_sdk.scheduling.preemption.bounds import OwnerUsage, OwnerUsageIndex, cost_of_cards
from hami_sdk.scheduling.preemption.occupants import LEAVING, Occupant, Occupants
from hami_sdk.vendors.pod_request import PodRequest

_GREEDY_TRIALS, _ALL_TRIALS = 120, 300  # for one level of priority
_NODES_PER_STEP = 250
Unit = tuple[Occupant, ...]  # pods that go together


class Plan(NamedTuple):
    """Where the preemptors would go, and which pods must end first."""

    placements: dict[str, Placement]  # of the preemptors, by UID
    victims: tuple[Occupant, ...]  # none if pods that are terminating already make the room
    awaited: frozenset[str]  # the UIDs of the victims and of those terminating pods


class Planner:
    """Chooses victims for pods that do not fit."""

    def __init__(self, ledger: Ledger, occupants: Occupants) -> None:
        self.ledger, self.occupants, self.index = ledger, occupants, OwnerUsageIndex(ledger)

    def plan(
        self, preemptors: Sequence[Applicant], priority: int, now: float, assumed_evicted: Collection[str] = ()
    ) -> Plan | None:
        """Plans room for all of the preemptors or for none, and books nothing.

        The preemptors must hold nothing. The pods in `assumed_evicted` count as gone already.
        """
        placements: dict[str, Placement] = {}
        victims: list[Occupant] = []
        awaited: set[str] = set()
        with Transaction(self.ledger) as transaction:
            for preemptor in preemptors:
                pod_request = preemptor.pod_request
                search = _VictimSearch(self, pod_request, preemptor.nodes, now, {*assumed_evicted, *awaited}, victims)
                if (found := search.cheapest_below(priority)) is None:
                    return None
                victims += (victim for unit in found.units for victim in unit)
                awaited |= {*found.gone, *(victim.uid for victim in victims)}
                placement = Placement.of(self.ledger, pod_request, found.node.name, found.allocations)
                placements[preemptor.uid] = placement
                transaction.book(preemptor.uid, placement.booking(preemptor.name, preemptor.host))
        return Plan(placements, tuple(victims), frozenset(awaited))

    def shortlist(
        self, pod_request: PodRequest, nodes: Sequence[str], priority: int, now: float, pods: int
    ) -> Steps[list[str]]:
        """The nodes on which `plan` would spend its trials for that many such pods. It is quick on those alone."""
        if len(nodes) <= (wanted := _ALL_TRIALS + pods):
            return list(nodes)
        best: list[tuple[float, float, str]] = []
        for start in range(0, len(nodes), _NODES_PER_STEP):
            search, seen = (
                _VictimSearch(self, pod_request, nodes[start : start + _NODES_PER_STEP], now, set(), []),
                set[str](),
            )
            for level, bounds, rows, _ in search.stages(priority):
                names = (self.ledger.by_row[row].name for row in rows.tolist())
                fresh = [(level, b, n) for b, n in zip(bounds[rows].tolist(), names, strict=True) if n not in seen]
                seen.update(name for *_, name in fresh)
                best = heapq.nsmallest(wanted, best + fresh)
                yield
                if len(best) == wanted and best[-1][0] <= level:
                    break
        return [name for *_, name in best]

    def fitting_without(self, pod_request: PodRequest, assumed_evicted: dict[str, set[str]]) -> list[str]:
        """Those of the nodes on which the pod would fit once the pods listed for it are gone."""
        local = [request for request in pod_request.requests if not request.vendor.is_remote]
        trials, nodes = RemovalSimulation(self.ledger, pod_request, local), self.ledger.nodes
        return [
            n for n, uids in assumed_evicted.items() if n in nodes and trials.fit_without(nodes[n], uids) is not None
        ]


class _Found(NamedTuple):
    node: NodeInfo
    allocations: list[DeviceAllocation]
    units: Sequence[Unit]
    gone: set[str]

    @property
    def cost(self) -> int:
        return sum(map(len, self.units))


class _Stage(NamedTuple):
    """What evicting pods up to one level of priority could achieve."""

    level: float
    bounds: Floats  # on the victims, by row
    rows: Rows  # of the nodes where it may do, the lowest bound first
    card_costs: dict[str, Floats]  # The key is the device pool.


class _Candidate(NamedTuple):
    node: NodeInfo
    bound: float
    units: list[Unit]  # the likeliest to be needed first
    gone: set[str]


class _VictimSearch:
    """The search for one pod."""

    def __init__(
        self,
        planner: Planner,
        pod_request: PodRequest,
        nodes: Sequence[str],
        now: float,
        assumed_evicted: set[str],
        spent: list[Occupant],
    ) -> None:
        self._ledger, self._occupants, self._index = planner.ledger, planner.occupants, planner.index
        self._pod_request, self._now, self._assumed_evicted, self._spent = pod_request, now, assumed_evicted, spent
        offered = np.zeros(len(self._ledger.by_row), bool)
        offered[self._ledger.rows(nodes)] = True
        offered[NO_ROW] = False
        self._rows = self._ledger.rows_by_name[offered[self._ledger.rows_by_name]]
        self._simulation = RemovalSimulation(self._ledger, pod_request, pod_request.requests)
        self._trials = 0  # This counts the sets of victims that have been considered.

    def cheapest_below(self, priority: int) -> _Found | None:
        return next(filter(None, map(self._cheapest_at, self.stages(priority))), None)

    def stages(self, priority: int) -> Iterator[_Stage]:
        vendors = [request.vendor for request in self._pod_request.requests]
        if any(vendor.is_remote or vendor.device_pool not in self._ledger.tables for vendor in vendors):
            return
        owner_usage = {
            vendor.device_pool: self._index.owner_usage(vendor.device_pool, self._rows.tolist())
            for vendor in set(vendors)
        }
        levels = {device_pool: np.array(self._levels(each.uids), float) for device_pool, each in owner_usage.items()}
        present = np.unique(np.concatenate(list(levels.values())))
        for level in [*present[(present > LEAVING) & (present < priority)].tolist()] or [LEAVING]:
            yield self._stage(level, owner_usage, levels)

    def _levels(self, uids: Sequence[str]) -> list[float]:
        levels = self._occupants.levels(uids, self._now)
        if self._assumed_evicted:
            return [LEAVING if uid in self._assumed_evicted else level for uid, level in zip(uids, levels, strict=True)]
        return levels

    def _stage(self, level: float, owner_usage: dict[str, OwnerUsage], levels: dict[str, Floats]) -> _Stage:
        bounds, card_costs = np.zeros(len(self._ledger.by_row)), {}
        for request in self._pod_request.requests:
            device_pool = request.vendor.device_pool
            gone = levels[device_pool] == LEAVING
            may_go = ~gone & (levels[device_pool] <= level)
            card_costs[device_pool], bound = cost_of_cards(
                self._ledger, self._pod_request, request, owner_usage[device_pool], gone, may_go
            )
            bounds = np.maximum(bounds, bound)
        rows = self._rows[np.isfinite(bounds[self._rows])]
        return _Stage(level, bounds, rows[np.argsort(bounds[rows], kind="stable")], card_costs)

    def _cheapest_at(self, stage: _Stage) -> _Found | None:
        level, bounds, rows, card_costs = stage
        best, candidates, began = None, [], self._trials
        for row in rows.tolist():
            # Without a plan so far it goes on for longer: a poor one beats none.
            if self._trials - began > (_GREEDY_TRIALS if best else _ALL_TRIALS) or (best and best.cost <= bounds[row]):
                break
            candidate = self._candidate(self._ledger.by_row[row], bounds[row], level, card_costs)
            if found := self._greedy(candidate):
                candidates.append(candidate)
                best = found if self._is_better(found.units, best) else best
        for candidate in candidates:
            for units in self._smaller_sets(candidate, best.cost if best else math.inf):
                if self._trials - began > _ALL_TRIALS:
                    return best
                if self._is_better(units, best):
                    best = self._try(candidate, units) or best
                else:
                    self._trials += 1
        return best

    def _candidate(self, node: NodeInfo, bound: float, level: float, card_costs: dict[str, Floats]) -> _Candidate:
        merit: dict[str, tuple[float, float]] = {}
        for device_pool, costs in card_costs.items():
            for card, cost in zip(node.cards[device_pool], costs[:, node.row].tolist(), strict=False):
                for uid, usage in card.usage_by_owner.items():
                    size = usage.memory / (card.memory or 1) + usage.cores / (card.cores or 1)
                    # Cards that are cheapest to clear come first, but those that pass already come last.
                    merit[uid] = min(
                        (cost + card.index / 1e6 if cost else math.inf, -size), merit.get(uid, (math.inf, 0))
                    )
        levels = dict(zip(merit, self._levels(list(merit)), strict=True))
        evictable = [uid for uid in sorted(merit, key=merit.__getitem__) if LEAVING < levels[uid] <= level]
        units = {(unit := tuple(self._occupants.going_with(uid)))[0].uid: unit for uid in evictable}
        gone = {uid for uid, its_level in levels.items() if its_level == LEAVING}
        return _Candidate(node, bound, sorted(units.values(), key=len), gone)

    def _greedy(self, candidate: _Candidate) -> _Found | None:
        """Evicts in order until the pod fits, then takes back each one that can stay, the most important first."""
        if (found := self._try(candidate, candidate.units)) is None:
            return None
        enough, too_few = len(candidate.units), -1
        while enough - too_few > 1:
            count = (enough + too_few) // 2
            shorter = self._try(candidate, candidate.units[:count])
            found, enough, too_few = (shorter, count, too_few) if shorter else (found, enough, count)
        for unit in sorted(found.units[:-1], key=lambda unit: (len(unit), unit[0].priority), reverse=True):
            if found.cost > candidate.bound:
                found = self._try(candidate, [other for other in found.units if other is not unit]) or found
        return found

    def _smaller_sets(self, candidate: _Candidate, cost: float) -> Iterator[Sequence[Unit]]:
        sizes = range(1, len(candidate.units) + 1) if candidate.bound < cost else ()
        largest = max(map(len, candidate.units), default=1)
        for size in (size for size in sizes if candidate.bound <= size * largest and size < cost):
            yield from combinations(candidate.units, size)

    def _is_better(self, units: Sequence[Unit], best: _Found | None) -> bool:
        victims = [victim for unit in units for victim in unit]
        return (best is None or len(victims) < best.cost) and self._occupants.within_budgets([*self._spent, *victims])

    def _try(self, candidate: _Candidate, units: Sequence[Unit]) -> _Found | None:
        self._trials += 1
        allocations = self._simulation.fit_without(
            candidate.node, candidate.gone.union(victim.uid for unit in units for victim in unit)
        )
        return None if allocations is None else _Found(candidate.node, allocations, units, candidate.gone)
