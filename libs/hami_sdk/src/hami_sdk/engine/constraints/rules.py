"""kube-scheduler's hard rules. Each returns the rows that pass, or plain True if it does not concern the pod.

They count every pod in the ledger, bound or reserved, so the pod that is judged must hold nothing.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from hami_sdk.engine.constraints import topology
from hami_sdk.engine.ledger.columns import Mask
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.nodes import CORDON
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.hosts import total

Passing = Mask | Literal[True]


def is_not_cordoned(ledger: Ledger, pod: Constraints) -> Passing:
    passing: Mask = topology.untolerated_taints(ledger, pod.node_rules.tolerations, CORDON.__eq__) == 0
    return passing


def tolerates_taints(ledger: Ledger, pod: Constraints) -> Passing:
    passing: Mask = topology.untolerated_taints(ledger, pod.node_rules.tolerations, topology.is_forbidding) == 0
    return passing


def matches_node_affinity(ledger: Ledger, pod: Constraints) -> Passing:
    return ledger.node_table.matching(pod.node_rules.required) if pod.node_rules.required else True


def reaches_volumes(ledger: Ledger, pod: Constraints) -> Passing:
    selectors = {ledger.volumes.nodes_of(pod.info.namespace, claim) for claim in pod.claims}
    restricting = [selector for selector in selectors if selector is not None]
    return ledger.node_table.matching(restricting) if restricting else True


def reaches_claims(ledger: Ledger, pod: Constraints) -> Passing:
    if not pod.claim_nodes:
        return True
    passing = np.zeros(len(ledger.by_row), bool)
    passing[ledger.rows(list(pod.claim_nodes))] = len(pod.claim_nodes) == 1
    return passing


def has_free_ports(ledger: Ledger, pod: Constraints) -> Passing:
    if not pod.info.host_ports:
        return True
    passing = np.ones(len(ledger.by_row), bool)
    for port in pod.info.host_ports:
        passing[ledger.rows(ledger.pods.nodes_using(port))] = False
    return passing


def has_resources(ledger: Ledger, pod: Constraints) -> Passing:
    passing = ledger.hosts.fitting(pod.host)
    for resource, amount in pod.info.other_resources:
        if not passing.any():
            break
        allocatable = ledger.node_table.allocatable.get(resource, {})
        used = ledger.pods.used_by_node(resource)
        free = np.zeros(len(passing))
        free[list(allocatable)] = list(allocatable.values())
        free[ledger.rows(list(used))] -= np.array(list(used.values()), float)
        passing &= free >= float(amount)
    return passing


def has_resources_without(ledger: Ledger, pod: Constraints, node: NodeInfo, owners: Iterable[str]) -> bool:
    """Does what `has_resources` does, for one node on which those owners have ended."""
    leaving = [booking for booking in map(ledger.booking_of, owners) if booking.node == node.name]
    if not ledger.hosts.fits_after(pod.host, node.row, total(booking.host for booking in leaving)):
        return False
    for resource, amount in pod.info.other_resources:
        free = ledger.node_table.allocatable.get(resource, {}).get(node.row, 0)
        free -= ledger.pods.used_by_node(resource).get(node.name, 0)
        free += sum(dict(booking.info.other_resources).get(resource, 0) for booking in leaving if booking.info)
        if free < amount:
            return False
    return True


def keeps_spread(ledger: Ledger, pod: Constraints) -> Passing:
    if not (spread := pod.info.rules.hard_spread):
        return True
    counts = topology.SpreadCounts(ledger, pod, spread)
    passing = counts.has_all_keys.copy()
    for constraint in spread:
        pods, counted = counts.pods_in_domain(constraint), counts.nodes_counted(constraint)
        domains = np.unique(ledger.node_table.domains(constraint.term.topology_key)[counted])
        fewest = pods[counted].min() if len(domains) >= max(constraint.min_domains, 1) else 0
        counts_itself = ledger.pods.term_matches(constraint.term, pod.info)
        passing &= pods + counts_itself - fewest <= constraint.max_skew
    return passing


def matches_pod_affinity(ledger: Ledger, pod: Constraints) -> Passing:
    if not (terms := pod.info.rules.affinity):
        return True
    companions = ledger.pods.count_by_row(terms, len(ledger.by_row))  # One pod must match all of the terms.
    near = [topology.sum_by_domain(ledger, term.topology_key, companions) > 0 for term in terms]
    is_first_of_its_kind = not np.any(near) and all(ledger.pods.term_matches(term, pod.info) for term in terms)
    if is_first_of_its_kind:
        near = [ledger.node_table.has_label(term.topology_key) for term in terms]
    passing: Mask = np.logical_and.reduce(near)
    return passing


def matches_anti_affinity(ledger: Ledger, pod: Constraints) -> Passing:
    if not (terms := pod.info.rules.anti_affinity):
        return True
    passing: Mask = np.logical_and.reduce([topology.pods_in_domain(ledger, term) == 0 for term in terms])
    return passing


def suits_other_pods(ledger: Ledger, pod: Constraints) -> Passing:
    if not (terms := list(ledger.pods.terms_about(pod.info, forbidding=True))):
        return True
    passing: Mask = topology.weigh_by_domain(ledger, terms) == 0
    return passing


class Rule(NamedTuple):
    """One hard rule."""

    passing: Callable[[Ledger, Constraints], Passing]
    plugin: str  # kube-scheduler has the rule in this plugin.
    failure: str  # This says what is wrong with a node that fails, after "the node".


RESOURCES = Rule(has_resources, "NodeResourcesFit", "has too little CPU, memory or another resource left")
# These do not depend on where other pods are.
NODE_RULES = (
    Rule(is_not_cordoned, "NodeUnschedulable", "is cordoned"),
    Rule(tolerates_taints, "TaintToleration", "has a taint that the pod does not tolerate"),
    Rule(matches_node_affinity, "NodeAffinity", "does not match the pod's node selector or affinity"),
    Rule(reaches_volumes, "VolumeBinding", "cannot reach the pod's volume"),
    Rule(reaches_claims, "DynamicResources", "is not where the pod's shared claim is allocated"),
)
POD_RULES = (
    Rule(has_free_ports, "NodePorts", "has one of the pod's host ports in use"),
    Rule(keeps_spread, "PodTopologySpread", "does not match the pod's topology spread constraints"),
    Rule(matches_pod_affinity, "InterPodAffinity", "does not match the pod's affinity to other pods"),
    Rule(matches_anti_affinity, "InterPodAffinity", "does not match the pod's anti-affinity"),
    Rule(suits_other_pods, "InterPodAffinity", "is ruled out by another pod's anti-affinity"),
)
HARD_RULES = (*NODE_RULES, RESOURCES, *POD_RULES)


def feasible(ledger: Ledger, pod: Constraints, rules: Collection[Rule] = HARD_RULES) -> Mask:
    """Returns, for each row, whether kube-scheduler would offer the pod that node."""
    passing = ledger.node_table.exists.copy()
    for rule in rules:
        passing &= rule.passing(ledger, pod)
    return passing


def ruled_out(ledger: Ledger, pod: Constraints) -> Iterator[tuple[Rule, Mask]]:
    """Yields each rule that is the first to fail on some nodes, with those nodes."""
    remaining = ledger.node_table.exists
    for rule in HARD_RULES:
        passing = remaining & rule.passing(ledger, pod)
        if (failing := remaining & ~passing).any():
            yield rule, failing
        remaining = passing
