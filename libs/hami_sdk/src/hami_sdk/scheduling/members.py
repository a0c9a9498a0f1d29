"""What planning a gang into free room and planning it in place of victims have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.nodes import NO_DOMAIN
from hami_sdk.engine.placement import Placement
from hami_sdk.model.pod_affinity import PodTerm
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.pending import PendingPod

Placements = dict[str, Placement]  # The key is the UID.
_MAX_PASSES = 3
_MAX_TERMS = 8


def place_in_order(
    draft: Draft, members: Sequence[PendingPod], needed: int, place: Callable[[PendingPod], Steps[Placement | None]]
) -> Steps[Placements]:
    """Books members in the draft until `needed` are placed, or too few are left for that."""
    placements: Placements = {}
    failed = 0
    for _ in range(_MAX_PASSES):
        # A member with required affinity may have been waiting for one that came after it.
        to_retry, placed_before = [], len(placements)
        for member in members:
            if placement := (yield from place(member)):
                draft.book(member.uid, member.booking(placement))
                placements[member.uid] = placement
            elif member.constraints.info.rules.affinity:
                to_retry.append(member)
            else:
                failed += 1
            if len(placements) >= needed or placed_before + len(members) - failed < needed:
                return placements
            yield
        if len(placements) == placed_before:
            break
        members, failed = to_retry, 0
    return placements


def hardest_first(members: Sequence[PendingPod]) -> list[PendingPod]:
    """The order in which the members came plays no part in this one."""

    def order(member: PendingPod) -> tuple[object, ...]:
        constraints = member.constraints
        size = max((request.quantities.size for request in member.pod_request.requests), default=())
        freedom = not constraints.node_rules.required, len(member.nodes)
        return (
            bool(constraints.info.rules.affinity),
            freedom,
            [-amount for amount in (*size, *constraints.host)],
            member.name,
        )

    return sorted(members, key=order)


class Tie(NamedTuple):
    """Required affinity between members, which makes them share one domain of a node label."""

    topology_key: str
    uids: set[str]

    def confine(self, members: Sequence[PendingPod], domain: Sequence[str]) -> Steps[list[PendingPod]]:
        """Returns the members, of which the tied ones may use only those nodes."""
        within, confined = set(domain), []
        narrowed: dict[int, list[str]] = {}  # Members mostly share one list of nodes.
        for member in members:
            if member.uid in self.uids and id(member.nodes) not in narrowed:
                narrowed[id(member.nodes)] = sorted(within.intersection(member.nodes))
                yield
            confined.append(member._replace(nodes=narrowed[id(member.nodes)]) if member.uid in self.uids else member)
        return confined


def ties_of(ledger: Ledger, members: Sequence[PendingPod]) -> Steps[list[Tie]]:
    """Returns one tie for each topology key, the key with the smallest domains first."""
    terms: dict[PodTerm, set[str]] = {}
    for member in members:
        for term in member.constraints.info.rules.affinity:
            if term in terms or len(terms) < _MAX_TERMS:
                terms.setdefault(term, set()).add(member.uid)
    by_key: dict[str, set[str]] = {}
    for term, stating in terms.items():
        yield
        if matching := {member.uid for member in members if ledger.pods.term_matches(term, member.constraints.info)}:
            by_key.setdefault(term.topology_key, set()).update(stating, matching)
    keys = sorted(by_key, key=lambda key: -len(np.unique(ledger.node_table.domains(key))))
    return [Tie(key, by_key[key]) for key in keys]


def nodes_by_domain(ledger: Ledger, topology_key: str) -> dict[int, list[str]]:
    """The keys are domain codes, in the order of their first nodes' names."""
    domains: dict[int, list[str]] = {}
    rows = ledger.rows_by_name
    for row, code in zip(rows.tolist(), ledger.node_table.domains(topology_key)[rows].tolist(), strict=True):
        if code != NO_DOMAIN:
            domains.setdefault(code, []).append(ledger.by_row[row].name)
    return domains
