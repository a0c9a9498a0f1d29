"""Upper bounds on how many members of a gang the free room could hold. They spare the planner hopeless attempts."""

import heapq
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.pod_prefilter import hardest
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.nodes import NO_DOMAIN
from hami_sdk.scheduling.pending import PendingPod

_MAX_SHAPES = 4  # Each reads every card of the cluster. Members of rarer shapes are taken to fit.
_MAX_REQUESTS = _MAX_TERMS = 2  # Leaving some out only makes the bounds less tight.
_UNBOUNDED = 1e6


class _Shape(NamedTuple):
    """Members that are alike."""

    members: int
    copies: Floats  # Each row could take this many, if only they came.
    apart_by: list[str]  # No two of them may share a domain of these topology keys.


class Room:
    """How many members each node could take, shape by shape. It is valid for one step."""

    def __init__(self, ledger: Ledger, members: Sequence[PendingPod], *, as_if_empty: bool = False) -> None:
        self._ledger, self._as_if_empty = ledger, as_if_empty
        by_shape: dict[Hashable, list[PendingPod]] = {}
        for member in members:
            by_shape.setdefault(_shape_key(member), []).append(member)
        commonest = heapq.nlargest(_MAX_SHAPES, by_shape.values(), key=len)
        self._shapes = [_Shape(len(alike), self._copies(alike[0]), self._apart_by(alike)) for alike in commonest]
        self._unmeasured = len(members) - sum(map(len, commonest))

    def in_all(self) -> int:
        fitting = self._unmeasured
        for shape in self._shapes:
            limits = [shape.members, shape.copies.sum()]
            for topology_key in shape.apart_by:
                by_domain = np.bincount(self._ledger.node_table.domains(topology_key), shape.copies)
                limits.append(by_domain[NO_DOMAIN] + np.count_nonzero(by_domain[NO_DOMAIN + 1 :]))
            fitting += int(min(limits))
        return fitting

    def by_row(self) -> Floats:
        """Returns about how many of the members each node could take."""
        return sum(
            (np.minimum(shape.copies, shape.members) for shape in self._shapes), np.zeros(len(self._ledger.by_row))
        )

    def by_domain(self, topology_key: str) -> tuple[Floats, Floats]:
        """Returns, by domain code, how many of the members could fit, and how many pods like them."""
        domains = self._ledger.node_table.domains(topology_key)
        members, pods = np.full(domains.max() + 1, float(self._unmeasured)), np.zeros(domains.max() + 1)
        for shape in self._shapes:
            one_to_a_node = any(self._is_one_node_each(key) for key in shape.apart_by)
            in_domain = np.bincount(domains, np.minimum(shape.copies, 1) if one_to_a_node else shape.copies)
            members += np.minimum(in_domain, shape.members)
            pods += in_domain
        return members, pods

    def _is_one_node_each(self, topology_key: str) -> bool:
        """True if every node has the label, so that anti-affinity by it allows at most one pod on each."""
        nodes = self._ledger.node_table
        return bool(np.array_equal(nodes.has_label(topology_key), nodes.exists))

    def _apart_by(self, alike: Sequence[PendingPod]) -> list[str]:
        infos, pods = {member.constraints.info for member in alike}, self._ledger.pods
        terms = alike[0].constraints.info.rules.anti_affinity[:_MAX_TERMS]
        return [term.topology_key for term in terms if all(pods.term_matches(term, info) for info in infos)]

    def _copies(self, member: PendingPod) -> Floats:
        ledger = self._ledger
        copies = np.zeros(len(ledger.by_row))
        copies[ledger.rows(member.nodes)] = _UNBOUNDED
        copies *= feasible(ledger, member.constraints._replace(claims=()), NODE_RULES)
        hosts = ledger.hosts.allocatable if self._as_if_empty else ledger.hosts.free
        for free, needed in zip(hosts, member.constraints.host, strict=True):
            if needed:
                copies = np.minimum(copies, np.maximum(free, 0) // needed)
        local = [request for request in member.pod_request.requests if not request.vendor.is_remote]
        for fit in hardest(fit_contexts(ledger, member.pod_request, local), _MAX_REQUESTS):
            copies = np.minimum(copies, self._copies_of_request(fit))
        return copies

    def _copies_of_request(self, fit: FitContext) -> Floats:
        table, checks = fit.table, list(fit.checks)
        if self._as_if_empty:
            table = table.with_less_usage(table.used_slots, table.used_memory, table.used_cores)
            checks = [check for check in checks if check.monotone]
        prefilter = PreFilter(fit, table, checks)
        shares = prefilter.passing * _UNBOUNDED
        if np.all(fit.min_cards(table) == fit.quantities.count):  # Otherwise a share's size depends on the card.
            for supply in filter(None, (check.supply for check in checks)):
                free, needed = supply(table, fit)
                shares = np.minimum(shares, np.where(needed > 0, np.maximum(free, 0) // np.maximum(needed, 1), np.inf))
            shares /= fit.quantities.count
        copies: Floats = np.floor(shares.sum(axis=0) + 1e-9) * prefilter.may_fit
        return copies


def _shape_key(member: PendingPod) -> Hashable:
    constraints = member.constraints
    quantities = tuple((request.vendor, request.quantities) for request in member.pod_request.requests)
    rules = constraints.node_rules, constraints.info.rules.anti_affinity
    return (
        quantities,
        member.pod_request.options,
        member.pod_request.held_cards,
        member.pod_request.policy.mutex,
        constraints.host,
        rules,
        id(member.nodes),
    )
