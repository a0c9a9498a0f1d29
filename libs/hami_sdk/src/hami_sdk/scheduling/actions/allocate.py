"""The allocate action: where a gang would go in the room that is free."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.node_fitter import NodeFitter
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.members import Placements, Tie, hardest_first, nodes_by_domain, place_in_order, ties_of
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.room import Room

_MAX_MEMBERS_TO_BACKTRACK = 16
_MAX_BACKTRACKING_TRIES = 2000  # This limit is for one plan.
_MAX_NODES_TO_BACKTRACK = 16  # This limit is for one member.


class GangPlan(NamedTuple):
    """Where the members of a gang would go. Only a complete plan has placements."""

    placements: Placements
    fitting: int  # This is about how many members would fit together.

    @property
    def is_complete(self) -> bool:
        return bool(self.placements)


def plan_gang(placer: Placer, draft: Draft, members: Sequence[PendingPod], needed: int) -> Steps[GangPlan]:
    """Plans for `needed` members, under kube-scheduler's rules too. The members must hold nothing.

    A complete plan is left booked in the draft.
    """
    ledger = placer.ledger
    yield
    if (most := Room(ledger, members).in_all()) < needed:
        return GangPlan({}, most)
    yield
    search = _GangSearch(placer, draft, needed)
    for tie in (yield from ties_of(ledger, members)):
        for domain in search.domains_with_room(tie, members):
            if placements := (yield from search.fit((yield from tie.confine(members, domain)))):
                return GangPlan(placements, needed)
    placements = yield from search.fit(members)
    return GangPlan(placements, search.most_placed)


class _GangSearch:
    """Tries ever more thorough ways to fit the members. A way that fails leaves the draft empty."""

    def __init__(self, placer: Placer, draft: Draft, needed: int) -> None:
        self._placer, self._ledger, self._draft, self._needed = placer, placer.ledger, draft, needed
        self._tries_left = _MAX_BACKTRACKING_TRIES
        self.most_placed = 0

    def domains_with_room(self, tie: Tie, members: Sequence[PendingPod]) -> list[list[str]]:
        """The tightest domain comes first, which leaves the larger ones for larger gangs."""
        tied = [member for member in members if member.uid in tie.uids]
        needed = self._needed - (len(members) - len(tied))
        fitting, room = Room(self._ledger, tied).by_domain(tie.topology_key)
        domains = nodes_by_domain(self._ledger, tie.topology_key)
        return [domains[code] for code in sorted(domains, key=lambda code: room[code]) if fitting[code] >= needed]

    def fit(self, members: Sequence[PendingPod]) -> Steps[Placements]:
        if placements := (yield from self._greedy(members)):
            return placements
        packed = [_packing(member) for member in hardest_first(members)]
        yield
        if placements := (yield from self._greedy(packed)):
            return _as_requested(placements, members)
        if len(members) <= _MAX_MEMBERS_TO_BACKTRACK:
            return _as_requested((yield from self._backtrack(packed, {})), members)
        return {}

    def _greedy(self, members: Sequence[PendingPod]) -> Steps[Placements]:
        placements = yield from place_in_order(self._draft, members, self._needed, self._place)
        self.most_placed = max(self.most_placed, len(placements))
        if len(placements) >= self._needed:
            return placements
        yield from self._draft.discard()
        return {}

    def _place(self, member: PendingPod) -> Steps[Placement | None]:
        allowed = feasible(self._ledger, member.constraints)
        plan = yield from self._placer.place(member.pod_request, member.nodes, member.constraints, allowed)
        return plan.placement

    def _backtrack(self, members: Sequence[PendingPod], placements: Placements) -> Steps[Placements]:
        """Tries the first member on each node and on each choice of cards there, and then without it."""
        if len(placements) >= self._needed:
            return placements
        if len(placements) + len(members) < self._needed or self._tries_left <= 0:
            return {}
        member, ledger = members[0], self._ledger
        requests = member.pod_request.requests
        if any(request.vendor.is_remote for request in requests):  # Its cards are not on its node.
            return {}
        fitter = NodeFitter(ledger, member.pod_request, requests)
        cycle = self._placer.start_cycle(member.pod_request, member.nodes, feasible(ledger, member.constraints))
        rows = cycle.candidates_best_first(member.constraints)[:_MAX_NODES_TO_BACKTRACK]
        for name in [ledger.by_row[row].name for row in rows.tolist()]:
            number = 0
            while self._tries_left > 0 and (allocations := (yield from fitter.alternative(name, number))):
                self._tries_left, number = self._tries_left - 1, number + 1
                placement = Placement.of(ledger, member.pod_request, name, allocations)
                self._draft.book(member.uid, member.booking(placement))
                yield
                if found := (yield from self._backtrack(members[1:], placements | {member.uid: placement})):
                    return found
                self._draft.release(member.uid)
        return (yield from self._backtrack(members[1:], placements))


def _packing(member: PendingPod) -> PendingPod:
    """Returns the member with a policy that fills one card and one node before the next."""
    return member._replace(pod_request=replace(member.pod_request, policy=member.pod_request.policy.packing()))


def _as_requested(placements: Placements, members: Sequence[PendingPod]) -> Placements:
    """Undoes `_packing`, so that each placement is recognised as its member's."""
    placed = (member for member in members if member.uid in placements)
    return {member.uid: placements[member.uid]._replace(pod_request=member.pod_request) for member in placed}
