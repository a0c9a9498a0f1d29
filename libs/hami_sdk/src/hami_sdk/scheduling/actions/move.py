"""The move action: which pods would have to move for a waiting pod or gang to fit.

The victims' planner proposes the set that holds the least GPU. If that set has no destinations, it is ruled out, and
the planner is asked again. So the first set that has them is the cheapest.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.fit.pod_prefilter import hardest
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.stranded import in_service
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.members import Placements
from hami_sdk.scheduling.moves.destinations import NO_QUOTA, Destinations, PlannedMove
from hami_sdk.scheduling.moves.movable import MovablePods, Template
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.bounds import OwnerUsageIndex
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import EXEMPT, LEAVING, Disruptions, RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest

_MOVABLE = 0  # Every movable pod has this level, whatever its priority, since it loses no room.
# Each proposal reads every node and places every member, so larger cases get fewer.
_PROPOSALS_TIMES_SIZE, _MIN_PROPOSALS, _MAX_PROPOSALS = 6000, 5, 200
_MAX_SHAPES_SUMMED = 4


class MovePlan(NamedTuple):
    """Where the waiting pods would go, and which pods must move first."""

    members: Sequence[PendingPod]
    placements: Placements
    moves: Sequence[PlannedMove]
    awaited: frozenset[str]  # These are the UIDs of the pods that move, and of those that are terminating anyway.


class MovePlanner:
    """Chooses moves for pods that do not fit."""

    def __init__(self, placer: Placer, movable: MovablePods) -> None:
        self._placer, self._ledger, self._movable = placer, placer.ledger, movable
        self._index = OwnerUsageIndex(self._ledger)

    def plan(
        self,
        draft: Draft,
        members: Sequence[PendingPod],
        needed: int,
        *,
        left_alone: Mapping[str, str],
        held_cards: frozenset[int],
        unix_now: float,
    ) -> Steps[MovePlan | None]:
        """Plans for `needed` of the members, which must hold nothing. A plan is left booked in the draft.

        No pod of a workload in `left_alone` moves, and none moves to `held_cards`. Returns None if no moves would do,
        or if none are needed.
        """
        if not (self._movable.may_have_any and _has_room_in_total(self._ledger, members, needed)):
            return None
        candidates = _Candidates(self._movable, left_alone)
        planner = VictimPlanner(candidates)
        planner.index = self._index
        destinations = Destinations(self._placer, self._movable, draft)
        nodes = destinations.nodes_in_service()
        # The tightest cards for the members leave the most room for the pods that move.
        packing = {each: replace(each, policy=each.policy.packing()) for each in {m.pod_request for m in members}}
        packed = [member._replace(pod_request=packing[member.pod_request]) for member in members]
        proposals = _PROPOSALS_TIMES_SIZE // (len(nodes) + 10 * needed)
        for _ in range(min(max(proposals, _MIN_PROPOSALS), _MAX_PROPOSALS)):
            yield
            proposal = yield from planner.plan(draft, packed, needed, _MOVABLE + 1, unix_now)
            if proposal is None or not proposal.victims:
                break
            # The planner counts on the quota that victims give back, but a pod that moves keeps its part.
            if not all(placement.is_within_limits(self._ledger) for placement in proposal.placements.values()):
                break
            moves: list[PlannedMove] = []
            for uids in _by_node(proposal.victims):
                if not (found := (yield from destinations.find(uids, nodes, held_cards))):
                    yield from draft.discard()
                    yield from self._rule_out(candidates, uids, nodes, held_cards)
                    break
                moves += found
            else:
                placed = [member for member in members if member.uid in proposal.placements]
                placements = {m.uid: proposal.placements[m.uid]._replace(pod_request=m.pod_request) for m in placed}
                return MovePlan(placed, placements, moves, proposal.awaited)
        yield from draft.discard()
        return None

    def _rule_out(
        self, candidates: "_Candidates", uids: list[str], nodes: Sequence[str], held_cards: frozenset[int]
    ) -> Steps[None]:
        """Rules out a set that has no destinations, and with it every pod that is sure to have none."""
        candidates.failed_sets.append(frozenset(uids))
        for template in dict.fromkeys(pod.template for pod in map(self._movable.by_uid.get, uids) if pod):
            pod_request = replace(template.pod_request, scope=NO_QUOTA, held_cards=held_cards)
            rows = self._placer.start_cycle(pod_request, nodes).candidates
            if not len(rows):
                candidates.rule_out_all_as_large_as(template.pod_request)
            elif not feasible(self._ledger, template.constraints, NODE_RULES)[rows].any():
                candidates.rule_out_template(template)
            yield


class _Candidates(RunningPods):
    """The running pods as one search sees them. Only those that may move can be victims."""

    def __init__(self, movable: MovablePods, left_alone: Mapping[str, str]) -> None:
        super().__init__(movable.running_pods.ledger)
        self.by_uid = movable.running_pods.by_uid
        self._movable, self._left_alone = movable, left_alone
        self.failed_sets: list[frozenset[str]] = []
        self._too_large: list[PodRequest] = []
        self._stuck_templates: list[Template] = []
        self._may_move: dict[str, bool] = {}

    def rule_out_all_as_large_as(self, pod_request: PodRequest) -> None:
        self._too_large.append(pod_request)
        self._forget_movable()

    def rule_out_template(self, template: Template) -> None:
        self._stuck_templates.append(template)
        self._forget_movable()

    def _forget_movable(self) -> None:
        self._may_move = {uid: False for uid, may_move in self._may_move.items() if not may_move}

    def priorities_below(self, priority: int) -> list[int]:
        return [_MOVABLE]

    def levels(self, uids: Iterable[str], unix_now: float) -> list[float]:
        def level(uid: str) -> float:
            if (pod := self.by_uid.get(uid)) is None:
                return EXEMPT
            if pod.leaves_by is not None:
                return LEAVING if self.is_leaving(uid, unix_now) else EXEMPT
            if uid not in self._may_move:
                self._may_move[uid] = self._judge(uid)
            return _MOVABLE if self._may_move[uid] else EXEMPT

        return list(map(level, uids))

    def _judge(self, uid: str) -> bool:
        if self._movable.why_not(uid):
            return False
        pod = self._movable.by_uid[uid]
        if pod.workload in self._left_alone or pod.template in self._stuck_templates:
            return False
        return not any(_is_as_large(pod.template.pod_request, other) for other in self._too_large)

    def within_budgets(self, victims: Iterable[RunningPod], earlier: Disruptions | None = None) -> bool:
        """Moves take turns within a disruption budget, so it does not limit the size of a plan."""
        uids = {victim.uid for victim in victims}
        return not any(failed <= uids for failed in self.failed_sets)


def _is_as_large(pod: PodRequest, other: PodRequest) -> bool:
    """True if no card would take the pod where none takes the other."""
    if (pod.options, pod.policy.mutex, len(pod.requests)) != (other.options, other.policy.mutex, len(other.requests)):
        return False
    for own, others in zip(pod.requests, other.requests, strict=True):
        a, b = own.quantities, others.quantities
        is_same_kind = (own.vendor, own.role, a.detail, not a.memory) == (
            others.vendor,
            others.role,
            b.detail,
            not b.memory,
        )
        if not is_same_kind or a.count < b.count or a.memory < b.memory or a.percent < b.percent or a.cores < b.cores:
            return False
    return True


def _by_node(pods: Iterable[RunningPod]) -> list[list[str]]:
    uids: dict[str, list[str]] = {}
    for pod in pods:
        uids.setdefault(pod.node, []).append(pod.uid)
    return list(uids.values())


def _has_room_in_total(ledger: Ledger, members: Sequence[PendingPod], needed: int) -> bool:
    """Moves make no new room, so the cards together must have what the members need. A full cluster fails at once."""
    spare = len(members) - needed
    for pod_request, alike in Counter(member.pod_request for member in members).most_common(_MAX_SHAPES_SUMMED):
        if any(request.vendor.is_remote for request in pod_request.requests):
            return False
        for fit in hardest(fit_contexts(ledger, pod_request, pod_request.requests), 1):
            table = fit.table
            if not (usable := in_service(table) & ledger.in_service).any():
                return False
            for supply in filter(None, (check.supply for check in fit.checks)):
                free, wanted = (np.broadcast_to(each, usable.shape)[usable] for each in supply(table, fit))
                least_wanted = wanted.min() * np.min(fit.min_cards(table)) * (alike - spare)
                if np.maximum(free, 0).sum() < least_wanted:
                    return False
    return True
