"""The cheapest victims for one pod, among pods up to one level of priority.

Nodes are tried in order of their lower bounds, first greedily and then exhaustively. The search ends when the bounds
rule out a cheaper set, or after a fixed number of trials. So on crowded nodes a set may cost more than the cheapest,
but it never holds a pod that could stay.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.constraints.rules import has_resources_without
from hami_sdk.engine.fit.allocator import Allocations
from hami_sdk.engine.fit.pod_prefilter import hardest
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.node_fitter import NodeFitter
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.bounds import BoundsOfRequest, OwnerUsageIndex
from hami_sdk.scheduling.victims.rule import VictimRule
from hami_sdk.scheduling.victims.running_pods import EXEMPT, LEAVING, Cost, RunningPod, RunningPods

_MAX_REQUESTS_BOUNDED = 2
_SECONDS_OF_A_RESTART = 10  # An eviction costs about this much, even of a pod that has done nothing yet.


class VictimGroup(NamedTuple):
    """Pods that are evicted together. They are a gang, or a single pod."""

    pods: tuple[RunningPod, ...]
    cost: Cost


class Candidate(NamedTuple):
    """A node on which evictions may be enough. Candidates sort by their lower bounds."""

    gpu: float
    victims: float
    name: str
    card_costs: dict[str, list[float]]  # The key is the device pool.


class Solution(NamedTuple):
    """A set of victims that makes room on one node."""

    node: str
    allocations: Allocations
    groups: Sequence[VictimGroup]
    gone: set[str]  # These pods are leaving anyway.

    @property
    def cost(self) -> Cost:
        return _cost(self.groups)


def _cost(groups: Sequence[VictimGroup]) -> Cost:
    return Cost.total(group.cost for group in groups)


class VictimSearch:
    """The search for one pod. The ledger may change between its steps, so `confirm` has the last word."""

    def __init__(
        self,
        running_pods: RunningPods,
        index: OwnerUsageIndex,
        pod: PendingPod,
        *,
        unix_now: float,
        assumed_evicted: Collection[str],
        awaited: Collection[str],
        uncounted: Collection[str],
        rule: VictimRule | None,
        within_budgets: Callable[[list[RunningPod]], bool],
    ) -> None:
        """`awaited` are the pods that the same plan counts on to end, on any node. They give back their quota."""
        self._awaited, self._rule = awaited, rule
        self._ledger, self._running_pods, self._index = running_pods.ledger, running_pods, index
        self._pod, self._unix_now = pod, unix_now
        self._assumed_evicted, self._within_budgets = assumed_evicted, within_budgets
        self._fitter = NodeFitter(self._ledger, pod.pod_request, pod.pod_request.requests, uncounted)
        self._trials = 0  # This counts the sets of victims that have been tried.

    def candidates(self, nodes: Sequence[str], level: float) -> list[Candidate]:
        """Returns those of the nodes on which evictions up to that level may be enough, the most promising first."""
        ledger, pod_request = self._ledger, self._pod.pod_request
        rows = ledger.rows(nodes)
        gpu, victims, card_costs = np.zeros(len(rows)), np.zeros(len(rows)), dict[str, Floats]()
        for fit in hardest(fit_contexts(ledger, pod_request, pod_request.requests), _MAX_REQUESTS_BOUNDED):
            usage = self._index.owner_usage(fit.vendor.device_pool, rows.tolist())
            levels = np.array(self._levels(usage.uids), float)
            gone = levels == LEAVING
            held = np.array(self._running_pods.gpu_lost_with(usage.uids), float) * self._work_factors(usage.uids)
            # The quota is left to the trials, which know what the victims give back to it.
            bounds = BoundsOfRequest(
                fit.with_headroom(None), rows, usage, gone, ~gone & (levels <= level), held
            ).bounds()
            gpu, victims = np.maximum(gpu, bounds.gpu), np.maximum(victims, bounds.victims)
            card_costs[fit.vendor.device_pool] = bounds.by_card
        found = []
        for i in np.flatnonzero(np.isfinite(victims)).tolist():
            by_card = {pool: costs[:, i].tolist() for pool, costs in card_costs.items()}
            found.append(Candidate(Cost.rounded(gpu[i]), float(victims[i]), nodes[i], by_card))
        return sorted(found, key=lambda candidate: candidate[:3])

    def cheapest(self, candidates: Sequence[Candidate], level: float, max_trials: int) -> Steps[Solution | None]:
        best: Solution | None = None
        feasible, last_trial = [], self._trials + max_trials
        for candidate in candidates:
            # The search goes on while it has found nothing, because a poor plan is better than none.
            if best and (self._trials > last_trial - max_trials // 2 or not _may_beat(candidate, best)):
                break
            groups = self._groups(candidate, level)
            if found := (yield from self._greedy(candidate, groups)):
                feasible.append((candidate, groups))
                if self._is_better(found.groups, best):
                    best = found
        last_trial = max(last_trial, self._trials + max_trials // 2)
        for candidate, groups in feasible:
            if best is None or candidate[:2] < best.cost[:2]:
                best = yield from self._exhaustive(candidate, groups, best, last_trial)
        return best

    def confirm(self, solution: Solution) -> Steps[Solution | None]:
        """Returns the solution as it is on the ledger now, or None if it no longer holds."""
        return self._try(solution.node, solution.groups)

    def _levels(self, uids: Sequence[str]) -> list[float]:
        levels = self._running_pods.levels(uids, self._unix_now)
        if self._rule is not None:
            levels = self._under_rule(self._rule, uids, levels)
        if self._assumed_evicted or self._pod.constraints.info.rules.affinity:
            return [self._level_for_this_pod(uid, level) for uid, level in zip(uids, levels, strict=True)]
        return levels

    def _work_factors(self, uids: Sequence[str]) -> Floats:
        """Returns what each pod's GPU is multiplied by. It is at least 1, so the lower bounds still hold."""
        if self._rule is None or not self._rule.spares_work:
            return np.ones(len(uids))
        pods = map(self._running_pods.by_uid.get, uids)
        seconds_run = self._unix_now - np.array([pod.running_since if pod else math.inf for pod in pods], float)
        factors: Floats = 1 + np.maximum(seconds_run, 0) / _SECONDS_OF_A_RESTART
        return factors

    def _under_rule(self, rule: VictimRule, uids: Sequence[str], levels: list[float]) -> list[float]:
        running_pods, may_go = self._running_pods, dict[str, bool]()
        for position, uid in enumerate(uids):
            if LEAVING < levels[position] < EXEMPT:
                if (key := running_pods.by_uid[uid].gang or uid) not in may_go:
                    may_go[key] = rule.allows(running_pods.evicted_with(uid))
                if not may_go[key]:
                    levels[position] = EXEMPT
        return levels

    def _level_for_this_pod(self, uid: str, level: float) -> float:
        if uid in self._assumed_evicted:
            return LEAVING
        pods, terms = self._ledger.pods, self._pod.constraints.info.rules.affinity
        _, info = pods.held_by(uid)
        is_companion = terms and info and all(pods.term_matches(term, info) for term in terms)
        return EXEMPT if is_companion and level != LEAVING else level  # The pod may need it there.

    def _groups(self, candidate: Candidate, level: float) -> list[VictimGroup]:
        """Returns what may be evicted on the node. The groups that are most likely to be needed come first."""
        sort_keys: dict[str, tuple[float, int, float]] = {}
        node = self._ledger.nodes.get(candidate.name)
        for device_pool, cards in node.cards.items() if node else ():
            costs = candidate.card_costs.get(device_pool, [])
            for position, card in enumerate(cards):
                # Cards that are cheapest to clear come first, but those that pass already come last. The pods of one
                # card stay together, and among them the largest comes first.
                cost = costs[position] if position < len(costs) else 0
                for uid, usage in card.usage_by_owner.items():
                    key = cost or math.inf, card.index, -card.part_held(usage)
                    sort_keys[uid] = min(key, sort_keys.get(uid, key))
        uids = sorted(sort_keys, key=sort_keys.__getitem__)
        groups: dict[str, VictimGroup] = {}
        for uid, its_level in zip(uids, self._levels(uids), strict=True):
            if LEAVING < its_level <= level and (name := self._running_pods.by_uid[uid].gang or uid) not in groups:
                pods = tuple(self._running_pods.evicted_with(uid))
                lost = self._running_pods.cost(pods, self._unix_now)
                groups[name] = VictimGroup(
                    pods, lost._replace(gpu=Cost.rounded(lost.gpu * self._work_factors([uid])[0]))
                )
        return list(groups.values())

    def _greedy(self, candidate: Candidate, groups: list[VictimGroup]) -> Steps[Solution | None]:
        """Evicts in order until the pod fits, and then takes back each group that can stay, the dearest first."""
        if (found := (yield from self._try(candidate.name, groups))) is None:
            return None
        enough, too_few = len(groups), -1
        while enough - too_few > 1:
            count = (enough + too_few) // 2
            if shorter := (yield from self._try(candidate.name, groups[:count])):
                found, enough = shorter, count
            else:
                too_few = count
        for group in sorted(found.groups[:-1], key=lambda group: group.cost, reverse=True):
            if found.cost.pods > candidate.victims:
                others = [other for other in found.groups if other is not group]
                found = (yield from self._try(candidate.name, others)) or found
        return found

    def _exhaustive(
        self, candidate: Candidate, groups: list[VictimGroup], best: Solution | None, last_trial: int
    ) -> Steps[Solution | None]:
        """Decides group by group whether it goes or stays, and drops each branch that cannot work or cannot win."""
        branches: list[tuple[list[VictimGroup], int]] = [([], 0)]  # Each has the chosen groups, and the next index.
        while branches and self._trials < last_trial:
            chosen, index = branches.pop()
            if index == len(groups) or not self._is_better(chosen, best):
                continue
            if (yield from self._try(candidate.name, chosen + groups[index + 1 :])):
                branches.append((chosen, index + 1))
            with_it = [*chosen, groups[index]]
            if self._is_better(with_it, best):
                if found := (yield from self._try(candidate.name, with_it)):
                    best = yield from self._without_needless(found)
                else:
                    branches.append((with_it, index + 1))
        return best

    def _without_needless(self, found: Solution) -> Steps[Solution]:
        for group in found.groups[:-1]:
            found = (yield from self._try(found.node, [other for other in found.groups if other is not group])) or found
        return found

    def _is_better(self, groups: Sequence[VictimGroup], best: Solution | None) -> bool:
        if best is not None and _cost(groups) >= best.cost:
            return False
        victims = [victim for group in groups for victim in group.pods]
        return self._within_budgets(victims) and (self._rule is None or self._rule.allows(victims))

    def _try(self, name: str, groups: Sequence[VictimGroup]) -> Steps[Solution | None]:
        self._trials += 1
        yield
        if (node := self._ledger.nodes.get(name)) is None:
            return None
        gone = self._leaving(node)
        without = gone.union(victim.uid for group in groups for victim in group.pods)
        on_node = without.intersection(self._ledger.charges_on.get(name, ()))
        if not has_resources_without(self._ledger, self._pod.constraints, node, on_node):
            return None
        allocations = yield from self._fitter.fit(name, without.union(self._awaited))
        return None if allocations is None else Solution(name, allocations, groups, gone)

    def _leaving(self, node: NodeInfo) -> set[str]:
        owners, running_pods = self._ledger.charges_on.get(node.name, ()), self._running_pods
        return {uid for uid in owners if uid in self._assumed_evicted or running_pods.is_leaving(uid, self._unix_now)}


def _may_beat(candidate: Candidate, best: Solution) -> bool:
    """On a tie, its victims may have run for a shorter time."""
    return candidate[:2] <= best.cost[:2] and best.cost.pods > 0
