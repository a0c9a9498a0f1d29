"""Room for a pod, or for a whole gang, in place of less important pods.

Victims cost, in this order: their highest priority, the GPU that they hold, their number, and the time they have run.
"""

import bisect
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import compress, islice
from typing import NamedTuple

from hami_sdk.engine.constraints.rules import NODE_RULES, POD_RULES, feasible
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.placement import Placement
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.members import Placements, Tie, hardest_first, nodes_by_domain, place_in_order, ties_of
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.bounds import OwnerUsageIndex
from hami_sdk.scheduling.victims.rule import VictimRule
from hami_sdk.scheduling.victims.running_pods import LEAVING, Cost, Disruptions, RunningPod, RunningPods
from hami_sdk.scheduling.victims.search import Candidate, VictimSearch

_NODES_PER_STEP = 100
_MEMBERS_THAT_SEE_A_WHOLE_STEP = 16  # Those of a larger gang each compare fewer nodes at a time.
_MIN_NODES_FOR_A_MEMBER = 8
_MIN_TRIALS_FOR_A_MEMBER = 24
_MAX_DOMAINS_COMPARED = 8
# The rule about resources is applied to each set of victims, because they give theirs back.
_RULES = (*NODE_RULES, *POD_RULES)


class PreemptionPlan(NamedTuple):
    """Where the preemptors would go, and which pods must end first."""

    preemptors: Sequence[PendingPod]
    placements: Placements
    victims: tuple[RunningPod, ...]  # It is empty if pods that are terminating already make the room.
    awaited: frozenset[str]  # These are the UIDs of the victims and of those terminating pods.


class _Ranking:
    """Nodes in the order of their lower bounds, as those were when each node was last looked at."""

    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self._bounds = {candidate.name: candidate[:3] for candidate in candidates}
        self.nodes = sorted(self._bounds, key=self._bounds.__getitem__)

    def update(self, looked_at: Collection[str], candidates: Iterable[Candidate] = ()) -> None:
        """Those that are no longer candidates will not do for a later member of the same shape either."""
        for name in looked_at:
            self.nodes.remove(name)
        for candidate in candidates:
            self._bounds[candidate.name] = candidate[:3]
            bisect.insort(self.nodes, candidate.name, key=self._bounds.__getitem__)


class VictimPlanner:
    """Chooses victims for pods that do not fit."""

    def __init__(self, running_pods: RunningPods, max_trials: int = 1200) -> None:
        """A gang's members share `max_trials`, for each level of priority."""
        self.max_trials = max_trials
        self.ledger, self.running_pods = running_pods.ledger, running_pods
        self.index = OwnerUsageIndex(self.ledger)
        # It takes a namespace. Those pods count against no quota or limit, or a second plan would evict for both.
        self.victims_of_other_plans: Callable[[str], Collection[str]] = lambda _: ()

    def plan(
        self,
        draft: Draft,
        members: Sequence[PendingPod],
        needed: int,
        priority: int,
        unix_now: float,
        assumed_evicted: Collection[str] = (),
        *,
        rule: VictimRule | None = None,
    ) -> Steps[PreemptionPlan | None]:
        """Plans room for `needed` of the members, which must hold nothing. A plan is left booked in the draft.

        The pods in `assumed_evicted` count as gone already.
        """

        def attempt() -> _Attempt:
            return _Attempt(self, draft, needed, priority, unix_now, assumed_evicted, rule)

        members = hardest_first(members)
        for tie in (yield from ties_of(self.ledger, members)) if needed > 1 else ():
            plans = []
            for domain in (yield from attempt().promising_domains(tie, members)):
                confined = yield from tie.confine(members, domain)
                if plan := (yield from attempt().run(confined)):
                    plans.append((self._cost(plan, unix_now), confined))
                    yield from draft.discard()
                if len(plans) == _MAX_DOMAINS_COMPARED:
                    break
            if plans:
                _, cheapest = min(plans, key=lambda each: each[0])
                return (yield from attempt().run(cheapest))
        return (yield from attempt().run(members))

    def _cost(self, plan: PreemptionPlan, unix_now: float) -> tuple[float, Cost]:
        highest_priority = max((victim.priority for victim in plan.victims), default=LEAVING)
        return highest_priority, self.running_pods.cost(plan.victims, unix_now)


class _Attempt:
    """Makes room for members one after the other. Each sees the victims of those before it as gone."""

    def __init__(
        self,
        planner: VictimPlanner,
        draft: Draft,
        needed: int,
        priority: int,
        unix_now: float,
        assumed_evicted: Collection[str],
        rule: VictimRule | None,
    ) -> None:
        self._planner, self._ledger, self._draft = planner, planner.ledger, draft
        self._needed, self._unix_now, self._rule = needed, unix_now, rule
        # Even if no pod may be evicted, those that are leaving may make room.
        self._levels: Sequence[float] = planner.running_pods.priorities_below(priority) or [LEAVING]
        self._victims: list[RunningPod] = []
        self._disruptions: Disruptions = Counter()
        self._awaited: set[str] = set()
        self._assumed_evicted = set(assumed_evicted)
        self._rankings: dict[Hashable, _Ranking] = {}

    def run(self, members: Sequence[PendingPod]) -> Steps[PreemptionPlan | None]:
        placements = yield from place_in_order(self._draft, members, self._needed, self._place)
        if len(placements) < self._needed:
            yield from self._draft.discard()
            return None
        preemptors = [member for member in members if member.uid in placements]
        return PreemptionPlan(preemptors, placements, tuple(self._victims), frozenset(self._awaited))

    def promising_domains(self, tie: Tie, members: Sequence[PendingPod]) -> Steps[list[list[str]]]:
        """Returns the domains in the order of their best nodes for the first of the tied members."""
        first = next(member for member in members if member.uid in tie.uids)
        ranked: list[str] = []
        for level in self._levels:
            ranked += (yield from self._ranking(self._search(first), first, level)).nodes
        domain_of = {
            name: nodes for nodes in nodes_by_domain(self._ledger, tie.topology_key).values() for name in nodes
        }
        return list({domain_of[name][0]: domain_of[name] for name in ranked if name in domain_of}.values())

    def _search(self, member: PendingPod) -> VictimSearch:
        running_pods = self._planner.running_pods
        return VictimSearch(
            running_pods,
            self._planner.index,
            member,
            unix_now=self._unix_now,
            assumed_evicted=self._assumed_evicted,
            awaited=self._awaited,
            uncounted=self._planner.victims_of_other_plans(member.pod_request.scope.namespace),
            rule=self._rule,
            within_budgets=lambda victims: running_pods.within_budgets(victims, self._disruptions),
        )

    def _place(self, member: PendingPod) -> Steps[Placement | None]:
        if any(request.vendor.is_remote for request in member.pod_request.requests):
            return None
        search, max_trials = (
            self._search(member),
            max(self._planner.max_trials // self._needed, _MIN_TRIALS_FOR_A_MEMBER),
        )
        for level in self._levels:
            ranking = yield from self._ranking(search, member, level)
            while nodes := self._first_feasible(member, ranking.nodes):
                candidates = search.candidates(nodes, level)
                best = yield from search.cheapest(candidates, level, max_trials)
                found = best and (yield from search.confirm(best))
                if found and self._first_feasible(member, [found.node]):
                    victims = [victim for group in found.groups for victim in group.pods]
                    self._take(victims, found.gone)
                    ranking.update(nodes, candidates)
                    return Placement.of(self._ledger, member.pod_request, found.node, found.allocations)
                ranking.update(nodes)
                yield
        return None

    def _take(self, victims: list[RunningPod], gone: set[str]) -> None:
        self._victims += victims
        self._rule = self._rule.after(victims) if self._rule else None
        self._disruptions += self._planner.running_pods.disruptions(victims) or Counter()
        for uids in (self._awaited, self._assumed_evicted):
            uids.update(gone, (victim.uid for victim in victims))

    def _ranking(self, search: VictimSearch, member: PendingPod, level: float) -> Steps[_Ranking]:
        """Returns the member's nodes, the most promising first. Members of one shape share the list."""
        constraints = member.constraints
        key = member.pod_request, constraints.host, constraints.info.other_resources, id(member.nodes), level
        if key not in self._rankings:
            candidates: list[Candidate] = []
            for start in range(0, len(member.nodes), _NODES_PER_STEP):
                candidates += search.candidates(member.nodes[start : start + _NODES_PER_STEP], level)
                yield
            self._rankings[key] = _Ranking(candidates)
        return self._rankings[key]

    def _first_feasible(self, member: PendingPod, nodes: Sequence[str]) -> list[str]:
        allowed = feasible(self._ledger, member.constraints, _RULES)[self._ledger.rows(nodes)].tolist()
        most = max(_NODES_PER_STEP * _MEMBERS_THAT_SEE_A_WHOLE_STEP // self._needed, _MIN_NODES_FOR_A_MEMBER)
        usable = (name for name in compress(nodes, allowed) if name not in member.avoided)
        return list(islice(usable, min(most, _NODES_PER_STEP)))
