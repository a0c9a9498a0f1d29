"""The cheapest victims: those whose highest priority is lowest, and of such sets the smallest.

Nodes are tried in order of their lower bounds, first greedily and then exhaustively. The search ends when the bounds
rule out a smaller set, or after a fixed number of trials. So on crowded nodes a set may be larger than the smallest,
but it never holds a pod that could stay.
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
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.bounds import OwnerUsage, OwnerUsageIndex, cost_of_cards
from hami_sdk.scheduling.victims.running_pods import LEAVING, RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest

# The limits on trials are for one level of priority.
_MAX_GREEDY_TRIALS = 120
_MAX_TRIALS = 300
_NODES_PER_STEP = 250
VictimGroup = tuple[RunningPod, ...]  # These pods are evicted together. They are a gang, or a single pod.


class PreemptionPlan(NamedTuple):
    """Where the preemptors would go, and which pods must end first."""

    preemptors: Sequence[PendingPod]
    placements: dict[str, Placement]  # The key is a preemptor's UID.
    victims: tuple[RunningPod, ...]  # It is empty if pods that are terminating already make the room.
    awaited: frozenset[str]  # These are the UIDs of the victims and of those terminating pods.


class VictimPlanner:
    """Chooses victims for pods that do not fit."""

    def __init__(self, ledger: Ledger, running_pods: RunningPods) -> None:
        self.ledger, self.running_pods, self.index = ledger, running_pods, OwnerUsageIndex(ledger)

    def plan(
        self, preemptors: Sequence[PendingPod], priority: int, unix_now: float, assumed_evicted: Collection[str] = ()
    ) -> PreemptionPlan | None:
        """Plans room for all of the preemptors or for none, and books nothing.

        The preemptors must hold nothing. The pods in `assumed_evicted` count as gone already.
        """
        placements: dict[str, Placement] = {}
        victims: list[RunningPod] = []
        awaited: set[str] = set()
        with Transaction(self.ledger) as transaction:
            for preemptor in preemptors:
                pod_request = preemptor.pod_request
                search = _VictimSearch(
                    self, pod_request, preemptor.nodes, unix_now, {*assumed_evicted, *awaited}, victims
                )
                if (found := search.cheapest_below(priority)) is None:
                    return None
                victims += (victim for group in found.groups for victim in group)
                awaited |= {*found.gone, *(victim.uid for victim in victims)}
                placement = Placement.of(self.ledger, pod_request, found.node.name, found.allocations)
                placements[preemptor.uid] = placement
                transaction.book(preemptor.uid, placement.booking(preemptor.name, preemptor.host))
        return PreemptionPlan(preemptors, placements, tuple(victims), frozenset(awaited))

    def shortlist(
        self, pod_request: PodRequest, nodes: Sequence[str], priority: int, unix_now: float, pods: int
    ) -> Steps[list[str]]:
        """Returns the nodes on which `plan` would spend its trials for that many such pods. It is quick on those."""
        wanted = _MAX_TRIALS + pods
        if len(nodes) <= wanted:
            return list(nodes)
        best: list[_RankedNode] = []
        for start in range(0, len(nodes), _NODES_PER_STEP):
            search = _VictimSearch(self, pod_request, nodes[start : start + _NODES_PER_STEP], unix_now, set(), [])
            seen: set[str] = set()
            for stage in search.stages(priority):
                for row, bound in zip(stage.rows.tolist(), stage.bounds[stage.rows].tolist(), strict=True):
                    name = self.ledger.by_row[row].name
                    if name not in seen:
                        seen.add(name)
                        best.append(_RankedNode(stage.level, bound, name))
                best = heapq.nsmallest(wanted, best)
                yield
                if len(best) == wanted and best[-1].level <= stage.level:  # Later stages only have higher levels.
                    break
        return [node.name for node in best]

    def fitting_without(self, pod_request: PodRequest, assumed_evicted: dict[str, set[str]]) -> list[str]:
        """Returns the nodes on which the pod would fit once the pods listed for that node are gone."""
        local = [request for request in pod_request.requests if not request.vendor.is_remote]
        simulation = RemovalSimulation(self.ledger, pod_request, local)
        fitting = []
        for name, uids in assumed_evicted.items():
            node = self.ledger.nodes.get(name)
            if node is not None and simulation.fit_without(node, uids) is not None:
                fitting.append(name)
        return fitting


class _RankedNode(NamedTuple):
    """A node with the lowest level at which evictions may be enough there, and a lower bound on their number."""

    level: float
    bound: float
    name: str


class _Solution(NamedTuple):
    """A set of victims that makes room on one node."""

    node: NodeInfo
    allocations: list[DeviceAllocation]
    groups: Sequence[VictimGroup]
    gone: set[str]  # These pods are leaving anyway.

    @property
    def cost(self) -> int:
        return sum(map(len, self.groups))


class _Stage(NamedTuple):
    """What evicting pods up to one level of priority could achieve."""

    level: float
    bounds: Floats  # Each row has a lower bound on its number of victims.
    rows: Rows  # These are the nodes where it may be enough, the lowest bound first.
    card_costs: dict[str, Floats]  # The key is the device pool.


class _Candidate(NamedTuple):
    """A node, with the pods there that may be evicted."""

    node: NodeInfo
    bound: float
    groups: list[VictimGroup]  # Those most likely to be needed come first.
    gone: set[str]  # These pods are leaving anyway.


class _VictimSearch:
    """The search for one pod."""

    def __init__(
        self,
        planner: VictimPlanner,
        pod_request: PodRequest,
        nodes: Sequence[str],
        unix_now: float,
        assumed_evicted: set[str],
        earlier_victims: list[RunningPod],
    ) -> None:
        self._ledger, self._running_pods, self._index = planner.ledger, planner.running_pods, planner.index
        self._pod_request, self._unix_now, self._assumed_evicted = pod_request, unix_now, assumed_evicted
        self._earlier_victims = earlier_victims  # They were chosen for other members of the gang, and use up budgets.
        offered = np.zeros(len(self._ledger.by_row), bool)
        offered[self._ledger.rows(nodes)] = True
        offered[NO_ROW] = False
        self._rows = self._ledger.rows_by_name[offered[self._ledger.rows_by_name]]
        self._simulation = RemovalSimulation(self._ledger, pod_request, pod_request.requests)
        self._trials = 0  # This counts the sets of victims that have been considered.

    def cheapest_below(self, priority: int) -> _Solution | None:
        for stage in self.stages(priority):
            if found := self._cheapest_at(stage):
                return found
        return None

    def stages(self, priority: int) -> Iterator[_Stage]:
        """Yields a stage for each level of priority below the preemptor's, the lowest first."""
        vendors = [request.vendor for request in self._pod_request.requests]
        if any(vendor.is_remote or vendor.device_pool not in self._ledger.tables for vendor in vendors):
            return
        owner_usage = {
            vendor.device_pool: self._index.owner_usage(vendor.device_pool, self._rows.tolist())
            for vendor in set(vendors)
        }
        levels = {device_pool: np.array(self._levels(each.uids), float) for device_pool, each in owner_usage.items()}
        present = np.unique(np.concatenate(list(levels.values())))
        evictable_levels = present[(present > LEAVING) & (present < priority)].tolist()
        # Even if no pod may be evicted, those that are leaving may make room.
        for level in evictable_levels or [LEAVING]:
            yield self._stage(level, owner_usage, levels)

    def _levels(self, uids: Sequence[str]) -> list[float]:
        levels = self._running_pods.levels(uids, self._unix_now)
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

    def _cheapest_at(self, stage: _Stage) -> _Solution | None:
        level, bounds, rows, card_costs = stage
        best: _Solution | None = None
        candidates = []
        trials_before = self._trials
        for row in rows.tolist():
            # The search goes on for longer while it has found nothing, because a poor plan is better than none.
            max_trials = _MAX_GREEDY_TRIALS if best else _MAX_TRIALS
            if self._trials - trials_before > max_trials or (best and best.cost <= bounds[row]):
                break
            candidate = self._candidate(self._ledger.by_row[row], bounds[row], level, card_costs)
            if found := self._greedy(candidate):
                candidates.append(candidate)
                if self._is_better(found.groups, best):
                    best = found
        for candidate in candidates:
            for groups in self._smaller_sets(candidate, best.cost if best else math.inf):
                if self._trials - trials_before > _MAX_TRIALS:
                    return best
                if self._is_better(groups, best):
                    best = self._try(candidate, groups) or best
                else:
                    self._trials += 1
        return best

    def _candidate(self, node: NodeInfo, bound: float, level: float, card_costs: dict[str, Floats]) -> _Candidate:
        sort_keys: dict[str, tuple[float, float]] = {}
        for device_pool, costs in card_costs.items():
            for card, cost in zip(node.cards[device_pool], costs[:, node.row].tolist(), strict=False):
                # Cards that are cheapest to clear come first, but those that pass already come last. The index keeps
                # the pods of one card together, and among them the largest comes first.
                card_key = cost + card.index / 1e6 if cost else math.inf
                for uid, usage in card.usage_by_owner.items():
                    size = usage.memory / (card.memory or 1) + usage.cores / (card.cores or 1)
                    sort_keys[uid] = min((card_key, -size), sort_keys.get(uid, (math.inf, 0)))
        levels = dict(zip(sort_keys, self._levels(list(sort_keys)), strict=True))
        groups: dict[str, VictimGroup] = {}  # The key is the first pod's UID, so that a gang is listed once.
        for uid in sorted(sort_keys, key=sort_keys.__getitem__):
            if LEAVING < levels[uid] <= level:
                group = tuple(self._running_pods.evicted_with(uid))
                groups[group[0].uid] = group
        gone = {uid for uid, its_level in levels.items() if its_level == LEAVING}
        return _Candidate(node, bound, sorted(groups.values(), key=len), gone)

    def _greedy(self, candidate: _Candidate) -> _Solution | None:
        """Evicts in order until the pod fits, then takes back each one that can stay, the most important first."""
        if (found := self._try(candidate, candidate.groups)) is None:
            return None
        enough, too_few = len(candidate.groups), -1
        while enough - too_few > 1:
            count = (enough + too_few) // 2
            if shorter := self._try(candidate, candidate.groups[:count]):
                found, enough = shorter, count
            else:
                too_few = count
        for group in sorted(found.groups[:-1], key=lambda group: (len(group), group[0].priority), reverse=True):
            if found.cost > candidate.bound:
                found = self._try(candidate, [other for other in found.groups if other is not group]) or found
        return found

    def _smaller_sets(self, candidate: _Candidate, cost: float) -> Iterator[Sequence[VictimGroup]]:
        """Yields the sets that may have fewer than `cost` pods and still reach the node's lower bound."""
        if candidate.bound >= cost:
            return
        largest = max(map(len, candidate.groups), default=1)
        for size in range(1, len(candidate.groups) + 1):
            if candidate.bound <= size * largest and size < cost:
                yield from combinations(candidate.groups, size)

    def _is_better(self, groups: Sequence[VictimGroup], best: _Solution | None) -> bool:
        victims = [victim for group in groups for victim in group]
        if best is not None and len(victims) >= best.cost:
            return False
        return self._running_pods.within_budgets([*self._earlier_victims, *victims])

    def _try(self, candidate: _Candidate, groups: Sequence[VictimGroup]) -> _Solution | None:
        self._trials += 1
        allocations = self._simulation.fit_without(
            candidate.node, candidate.gone.union(victim.uid for group in groups for victim in group)
        )
        return None if allocations is None else _Solution(candidate.node, allocations, groups, candidate.gone)
