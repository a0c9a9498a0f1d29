"""Counting pods by topology domain, which the hard and the soft rules both do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from hami_sdk.engine.ledger.columns import Floats, Mask
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.nodes import NO_DOMAIN
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.node_affinity import tolerates
from hami_sdk.model.objects import Taint, Toleration
from hami_sdk.model.pod_affinity import PodTerm, SpreadConstraint

FORBIDDING_EFFECTS = ("NoSchedule", "NoExecute")


def sum_by_domain(ledger: Ledger, topology_key: str, amounts: Floats) -> Floats:
    """Returns, for each row, the sum over its domain. That is 0 for a node without the label."""
    domains = ledger.node_table.domains(topology_key)
    sums = np.bincount(domains, amounts)
    sums[NO_DOMAIN] = 0
    by_row: Floats = sums.take(domains)
    return by_row


def pods_in_domain(ledger: Ledger, term: PodTerm) -> Floats:
    """Returns, for each row, how many pods in its domain match the term."""
    return sum_by_domain(ledger, term.topology_key, ledger.pods.count_by_row([term], len(ledger.by_row)))


def weigh_by_domain(ledger: Ledger, terms: Iterable[tuple[PodTerm, Counter[str]]]) -> Floats:
    """Returns, for each row, the weights of the terms that pods in its domains state. A required term counts as 1."""
    by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for term, nodes in terms:
        for node, pods in nodes.items():
            by_key[term.topology_key][node] += pods * (term.weight or 1)
    sums = np.zeros(len(ledger.by_row))
    for key, weights in by_key.items():
        if ledger.node_table.has_label(key).any():
            sums += sum_by_domain(
                ledger, key, np.bincount(ledger.rows(list(weights)), list(weights.values()), len(sums))
            )
    return sums


def untolerated_taints(ledger: Ledger, tolerations: Sequence[Toleration], counts: Callable[[Taint], bool]) -> Floats:
    """Returns, for each row, how many of the taints that count are not tolerated."""
    by_key: defaultdict[str, set[Toleration]] = defaultdict(set)
    for toleration in tolerations:
        by_key[toleration.key].add(toleration)

    def is_untolerated(taint: Taint) -> bool:
        return counts(taint) and not any(tolerates(each, taint) for each in (*by_key[taint.key], *by_key[""]))

    return ledger.node_table.count_taints(is_untolerated)


def is_forbidding(taint: Taint) -> bool:
    return taint.effect in FORBIDDING_EFFECTS


class SpreadCounts:
    """The pods that a pod's hard spread constraints count, or those that its soft ones do."""

    def __init__(self, ledger: Ledger, constraints: Constraints, spread: Sequence[SpreadConstraint]) -> None:
        self._ledger, nodes, rules = ledger, ledger.node_table, constraints.node_rules
        self.has_all_keys: Mask = np.logical_and.reduce([nodes.has_label(each.term.topology_key) for each in spread])
        self._matches_affinity = nodes.matching(rules.required)
        self._is_tolerated = untolerated_taints(ledger, rules.tolerations, is_forbidding) == 0

    def nodes_counted(self, constraint: SpreadConstraint) -> Mask:
        counted = self.has_all_keys
        if constraint.honors_node_affinity:
            counted = counted & self._matches_affinity
        if constraint.honors_taints:
            counted = counted & self._is_tolerated
        return counted

    def pods_in_domain(self, constraint: SpreadConstraint) -> Floats:
        term, rows = constraint.term, len(self._ledger.by_row)
        if not term.selector:  # Here, unlike elsewhere, kube-scheduler counts no pod for an empty selector.
            return np.zeros(rows)
        pods = self._ledger.pods.count_by_row([term], rows, with_terminating=False)
        return sum_by_domain(self._ledger, term.topology_key, pods * self.nodes_counted(constraint))
