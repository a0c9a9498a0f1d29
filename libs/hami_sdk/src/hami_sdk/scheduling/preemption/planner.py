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

from hami_sdk.engine.absences import Absences
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.rows import NO_ROW
from hami_sdk.engine.search import Rows
from hami_sdk.model.demand import Demand
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.gangs import Applicant
from hami_sdk.scheduling.preemption.bounds import Floats, SeatIndex, Seats, cost_of_cards
from hami_sdk.scheduling.preemption.occupants import LEAVING, Occupant, Occupants

_GREEDY_TRIALS, _ALL_TRIALS = 120, 300  # for one level of priority
_NODES_PER_STEP = 250
Unit = tuple[Occupant, ...]  # pods that go together


class Plan(NamedTuple):
    placements: dict[str, Placement]  # of the preemptors, by UID
    victims: tuple[Occupant, ...]  # none if pods that are terminating already make the room
    awaited: frozenset[str]  # the UIDs of the victims and of those terminating pods


class Planner:
    def __init__(self, ledger: Ledger, occupants: Occupants) -> None:
        self.ledger, self.occupants, self.index = ledger, occupants, SeatIndex(ledger)

    def plan(
        self, preemptors: Sequence[Applicant], priority: int, now: float, doomed: Collection[str] = ()
    ) -> Plan | None:
        """Room for all of them or none. They must hold nothing; `doomed` pods count as gone. Nothing is booked."""
        placements: dict[str, Placement] = {}
        victims: list[Occupant] = []
        awaited: set[str] = set()
        try:
            for uid, name, demand, nodes, _ in preemptors:
                found = _Hunt(self, demand, nodes, now, {*doomed, *awaited}, victims).cheapest_below(priority)
                if found is None:
                    return None
                node, picks, units, gone = found
                victims += (victim for unit in units for victim in unit)
                awaited |= {*gone, *(victim.uid for victim in victims)}
                placements[uid] = Placement.of(self.ledger, demand, node.name, picks)
                self.ledger.book(uid, placements[uid].charge(name))
        finally:
            for uid in placements:
                self.ledger.book(uid, None)
        return Plan(placements, tuple(victims), frozenset(awaited))

    def shortlist(self, demand: Demand, nodes: Sequence[str], priority: int, now: float, pods: int) -> Steps[list[str]]:
        """The nodes on which `plan` would spend its trials for that many such pods. It is quick on those alone."""
        if len(nodes) <= (wanted := _ALL_TRIALS + pods):
            return list(nodes)
        best: list[tuple[float, float, str]] = []
        for start in range(0, len(nodes), _NODES_PER_STEP):
            hunt, seen = _Hunt(self, demand, nodes[start : start + _NODES_PER_STEP], now, set(), []), set[str]()
            for level, bounds, rows, _ in hunt.stages(priority):
                names = (self.ledger.by_row[row].name for row in rows.tolist())
                fresh = [(level, b, n) for b, n in zip(bounds[rows].tolist(), names, strict=True) if n not in seen]
                seen.update(name for *_, name in fresh)
                best = heapq.nsmallest(wanted, best + fresh)
                yield
                if len(best) == wanted and best[-1][0] <= level:
                    break
        return [name for *_, name in best]

    def fitting_without(self, demand: Demand, doomed: dict[str, set[str]]) -> list[str]:
        """Those of the nodes on which the pod would fit once the pods listed for it are gone."""
        local = [request for request in demand.requests if not request.vendor.pooled]
        trials, nodes = Absences(self.ledger, demand, local), self.ledger.nodes
        return [n for n, uids in doomed.items() if n in nodes and trials.fit_without(nodes[n], uids) is not None]


class _Found(NamedTuple):
    node: NodeBooks
    picks: list[Pick]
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
    card_costs: dict[str, Floats]  # by family


class _Site(NamedTuple):
    node: NodeBooks
    bound: float
    units: list[Unit]  # the likeliest to be needed first
    gone: set[str]


class _Hunt:
    """The search for one pod."""

    def __init__(
        self,
        planner: Planner,
        demand: Demand,
        nodes: Sequence[str],
        now: float,
        doomed: set[str],
        spent: list[Occupant],
    ) -> None:
        self._ledger, self._occupants, self._index = planner.ledger, planner.occupants, planner.index
        self._demand, self._now, self._doomed, self._spent = demand, now, doomed, spent
        offered = np.zeros(len(self._ledger.by_row), bool)
        offered[self._ledger.rows(nodes)] = True
        offered[NO_ROW] = False
        self._rows = self._ledger.rows_by_name[offered[self._ledger.rows_by_name]]
        self._trials = Absences(self._ledger, demand, demand.requests)

    def cheapest_below(self, priority: int) -> _Found | None:
        return next(filter(None, map(self._cheapest_at, self.stages(priority))), None)

    def stages(self, priority: int) -> Iterator[_Stage]:
        vendors = [request.vendor for request in self._demand.requests]
        if any(vendor.pooled or vendor.family not in self._ledger.tables for vendor in vendors):
            return
        seats = {vendor.family: self._index.seats(vendor.family, self._rows.tolist()) for vendor in set(vendors)}
        levels = {family: np.array(self._levels(each.uids), float) for family, each in seats.items()}
        present = np.unique(np.concatenate(list(levels.values())))
        for level in [*present[(present > LEAVING) & (present < priority)].tolist()] or [LEAVING]:
            yield self._stage(level, seats, levels)

    def _levels(self, uids: Sequence[str]) -> list[float]:
        levels = self._occupants.levels(uids, self._now)
        if self._doomed:
            return [LEAVING if uid in self._doomed else level for uid, level in zip(uids, levels, strict=True)]
        return levels

    def _stage(self, level: float, seats: dict[str, Seats], levels: dict[str, Floats]) -> _Stage:
        bounds, card_costs = np.zeros(len(self._ledger.by_row)), {}
        for request in self._demand.requests:
            family = request.vendor.family
            gone = levels[family] == LEAVING
            may_go = ~gone & (levels[family] <= level)
            card_costs[family], bound = cost_of_cards(self._ledger, self._demand, request, seats[family], gone, may_go)
            bounds = np.maximum(bounds, bound)
        rows = self._rows[np.isfinite(bounds[self._rows])]
        return _Stage(level, bounds, rows[np.argsort(bounds[rows], kind="stable")], card_costs)

    def _cheapest_at(self, stage: _Stage) -> _Found | None:
        level, bounds, rows, card_costs = stage
        best, sites, began = None, [], self._trials.made
        for row in rows.tolist():
            # Without a plan so far it goes on for longer: a poor one beats none.
            if self._trials.made - began > (_GREEDY_TRIALS if best else _ALL_TRIALS) or (
                best and best.cost <= bounds[row]
            ):
                break
            site = self._site(self._ledger.by_row[row], bounds[row], level, card_costs)
            if found := self._greedy(site):
                sites.append(site)
                best = found if self._is_better(found.units, best) else best
        for site in sites:
            for units in self._smaller_sets(site, best.cost if best else math.inf):
                if self._trials.made - began > _ALL_TRIALS:
                    return best
                if self._is_better(units, best):
                    best = self._try(site, units) or best
                else:
                    self._trials.made += 1
        return best

    def _site(self, node: NodeBooks, bound: float, level: float, card_costs: dict[str, Floats]) -> _Site:
        merit: dict[str, tuple[float, float]] = {}
        for family, costs in card_costs.items():
            for card, cost in zip(node.cards[family], costs[:, node.row].tolist(), strict=False):
                for uid, load in card.tenants.items():
                    size = load.memory / (card.memory or 1) + load.cores / (card.cores or 1)
                    # Cards that are cheapest to clear come first, but those that pass already come last.
                    merit[uid] = min(
                        (cost + card.index / 1e6 if cost else math.inf, -size), merit.get(uid, (math.inf, 0))
                    )
        levels = dict(zip(merit, self._levels(list(merit)), strict=True))
        evictable = [uid for uid in sorted(merit, key=merit.__getitem__) if LEAVING < levels[uid] <= level]
        units = {(unit := tuple(self._occupants.going_with(uid)))[0].uid: unit for uid in evictable}
        gone = {uid for uid, its_level in levels.items() if its_level == LEAVING}
        return _Site(node, bound, sorted(units.values(), key=len), gone)

    def _greedy(self, site: _Site) -> _Found | None:
        """Evicts in order until the pod fits, then takes back each one that can stay, the most important first."""
        if (found := self._try(site, site.units)) is None:
            return None
        enough, too_few = len(site.units), -1
        while enough - too_few > 1:
            count = (enough + too_few) // 2
            shorter = self._try(site, site.units[:count])
            found, enough, too_few = (shorter, count, too_few) if shorter else (found, enough, count)
        for unit in sorted(found.units[:-1], key=lambda unit: (len(unit), unit[0].priority), reverse=True):
            if found.cost > site.bound:
                found = self._try(site, [other for other in found.units if other is not unit]) or found
        return found

    def _smaller_sets(self, site: _Site, cost: float) -> Iterator[Sequence[Unit]]:
        sizes = range(1, len(site.units) + 1) if site.bound < cost else ()
        largest = max(map(len, site.units), default=1)
        for size in (size for size in sizes if site.bound <= size * largest and size < cost):
            yield from combinations(site.units, size)

    def _is_better(self, units: Sequence[Unit], best: _Found | None) -> bool:
        victims = [victim for unit in units for victim in unit]
        return (best is None or len(victims) < best.cost) and self._occupants.within_budgets([*self._spent, *victims])

    def _try(self, site: _Site, units: Sequence[Unit]) -> _Found | None:
        picks = self._trials.fit_without(site.node, site.gone.union(victim.uid for unit in units for victim in unit))
        return None if picks is None else _Found(site.node, picks, units, site.gone)
