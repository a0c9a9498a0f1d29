"""The move action: which pods would have to move for a waiting pod or gang to fit.

The victims' planner proposes the set that holds the least GPU. If that set has no destinations, it is ruled out, and
the planner is asked again. So for one pod, the first set that has them is the cheapest.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.fit.pod_prefilter import hardest
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.stranded import in_service
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.members import Placements
from hami_sdk.scheduling.moves.candidates import MOVABLE, Candidates
from hami_sdk.scheduling.moves.destinations import Destinations, PlannedMove
from hami_sdk.scheduling.moves.free_room import FreeRoom
from hami_sdk.scheduling.moves.movable import MovablePods
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.bounds import OwnerUsageIndex
from hami_sdk.scheduling.victims.planner import VictimPlanner

# Each proposal reads every node and places every member, so a larger case gets fewer, and fewer trials for each.
_NODES_AS_DEAR_AS_A_MEMBER = 10
_PROPOSALS_TIMES_SIZE, _MIN_PROPOSALS = 1000, 6
_TRIALS_TIMES_SIZE, _MIN_TRIALS = 12_000, 60
_MAX_SHAPES_SUMMED = 4
_MAX_PODS_CHECKED_FIRST = 2000
_MAX_NODES_TO_RETRY, _MAX_RETRIES = 16, 8  # A larger cluster has other room to choose from.
_NO_PLAN = math.inf, 0


class MovePlan(NamedTuple):
    """Where the waiting pods would go, and which pods must move first."""

    members: Sequence[PendingPod]
    placements: Placements
    moves: Sequence[PlannedMove]
    awaited: frozenset[str]  # These are the UIDs of the pods that move, and of those that are terminating anyway.


class _Outcome(NamedTuple):
    """The result of one search."""

    plan: MovePlan | None
    cost: tuple[float, int]  # These are the GPU that moves, and the number of pods.
    first_choice: Sequence[str]  # These are the UIDs of the first set that was proposed.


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

        def search(staying: Collection[str] = ()) -> Steps[_Outcome]:
            candidates = Candidates(self._movable, left_alone, staying)
            return self._search(draft, candidates, members, needed, held_cards, unix_now)

        outcome = yield from search()
        is_small = len(self._ledger.nodes) <= _MAX_NODES_TO_RETRY and 1 < len(outcome.first_choice) <= _MAX_RETRIES
        if needed == 1 or not is_small:
            return outcome.plan
        # The room that is cheapest for one member can be what the next needs, so each pod of the set is spared once.
        costs: dict[tuple[str, ...], tuple[float, int]] = {(): outcome.cost}
        for uid in outcome.first_choice:
            yield from draft.discard()
            costs[(uid,)] = (yield from search([uid])).cost
        yield from draft.discard()
        cheapest = min(costs, key=costs.__getitem__)
        return None if costs[cheapest] == _NO_PLAN else (yield from search(cheapest)).plan

    def _search(
        self,
        draft: Draft,
        candidates: Candidates,
        members: Sequence[PendingPod],
        needed: int,
        held_cards: frozenset[int],
        unix_now: float,
    ) -> Steps[_Outcome]:
        """Asks for sets of pods until one has destinations."""
        destinations = Destinations(self._placer, self._movable, draft)
        nodes = destinations.nodes_in_service()
        room = FreeRoom(self._ledger, nodes, held_cards)
        # Checking every pod costs more than a proposal on a large cluster, so there the first proposal goes without.
        proposals_before_check = 0 if len(self._movable.by_uid) <= _MAX_PODS_CHECKED_FIRST else 1
        size = len(nodes) + _NODES_AS_DEAR_AS_A_MEMBER * needed
        planner = VictimPlanner(candidates, max(_TRIALS_TIMES_SIZE // size, _MIN_TRIALS))
        planner.index = self._index
        # The tightest cards for the members leave the most room for the pods that move.
        packing = {each: replace(each, policy=each.policy.packing()) for each in {m.pod_request for m in members}}
        packed = [member._replace(pod_request=packing[member.pod_request]) for member in members]
        proposed: list[list[str]] = []
        for _ in range(max(_PROPOSALS_TIMES_SIZE // size, _MIN_PROPOSALS)):
            if len(proposed) == proposals_before_check:
                candidates.rule_out_pods((yield from room.pods_without_destination(self._movable)))
            packed = [member._replace(avoided=member.avoided | candidates.hopeless_nodes) for member in packed]
            yield
            proposal = yield from planner.plan(draft, packed, needed, MOVABLE + 1, unix_now)
            if proposal is None or not proposal.victims:
                break
            uids = [victim.uid for victim in proposal.victims]
            if uids in proposed:  # A set that spans several members cannot always be ruled out.
                break
            proposed.append(uids)
            # The planner counts on the quota that victims give back, but a pod that moves keeps its part.
            if not all(placement.is_within_limits(self._ledger) for placement in proposal.placements.values()):
                break
            moves, without_place = yield from destinations.find_all(proposal.victims, nodes, held_cards)
            if moves:
                placed = [member for member in members if member.uid in proposal.placements]
                placements = {m.uid: proposal.placements[m.uid]._replace(pod_request=m.pod_request) for m in placed}
                cost = candidates.cost(proposal.victims, unix_now).gpu, len(moves)
                return _Outcome(MovePlan(placed, placements, moves, proposal.awaited), cost, proposed[0])
            yield from draft.discard()
            yield from self._rule_out(candidates, without_place, room)
        yield from draft.discard()
        return _Outcome(None, _NO_PLAN, proposed[0] if proposed else [])

    def _rule_out(self, candidates: Candidates, uids: list[str], room: FreeRoom) -> Steps[None]:
        """Rules out a set that has no destinations, and with it every pod that is sure to have none."""
        candidates.rule_out_set(uids)
        for template in dict.fromkeys(pod.template for pod in map(self._movable.by_uid.get, uids) if pod):
            if (nodes := room.only_nodes_to_move_within(template)) is not None:
                candidates.rule_out_all_as_large_as(template, except_on=nodes)
            yield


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
