"""A pod's soft preferences among nodes, which kube-scheduler cannot apply because the filter returns a single node.

As in kube-scheduler, each kind of preference gives the nodes that fit 0 to 100 points, and the points are added up with
the weights of its default profile. The pod's policy decides only among the nodes with the highest sum.
"""

import math

import numpy as np

from hami_sdk.engine.constraints import topology
from hami_sdk.engine.ledger.columns import Floats, Rows
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.objects import Taint

_MAX_POINTS = 100
_WEIGHT_OF_TAINTS = 3
_WEIGHT_OF_THE_OTHERS = 2


def preference_scores(ledger: Ledger, pod: Constraints, rows: Rows) -> Floats | None:
    """Returns a score for each of the rows, of which the highest is best, or None if the pod prefers none."""
    if len(rows) < 2:
        return None
    scores = []
    if any(map(_is_soft, (taint for taints in ledger.node_table.distinct_taints for taint in taints))):
        taints = topology.untolerated_taints(ledger, pod.node_rules.tolerations, _is_soft)[rows]
        scores.append(_WEIGHT_OF_TAINTS * (_MAX_POINTS - _points(taints)))
    if pod.node_rules.preferred:
        scores.append(_WEIGHT_OF_THE_OTHERS * _points(_node_affinity(ledger, pod)[rows]))
    if pod.info.rules.preferred:
        weights = _pod_affinity(ledger, pod)[rows]
        scores.append(_WEIGHT_OF_THE_OTHERS * _points(weights - weights.min(initial=math.inf)))
    if pod.info.rules.soft_spread:
        scores.append(_WEIGHT_OF_THE_OTHERS * _spread_points(ledger, pod, rows))
    return np.sum(scores, axis=0) if scores else None


def _is_soft(taint: Taint) -> bool:
    return taint.effect == "PreferNoSchedule"


def _points(amounts: Floats) -> Floats:
    """The highest amount gets all the points."""
    points: Floats = _MAX_POINTS * amounts // (amounts.max(initial=0) or 1)
    return points


def _node_affinity(ledger: Ledger, pod: Constraints) -> Floats:
    weights = np.zeros(len(ledger.by_row))
    for term in pod.node_rules.preferred:
        weights += term.weight * ledger.node_table.matching_term(term.preference)
    return weights


def _pod_affinity(ledger: Ledger, pod: Constraints) -> Floats:
    """Adds up the pod's own terms, and the terms of other pods that match it."""
    weights = topology.weigh_by_domain(ledger, ledger.pods.terms_about(pod.info, forbidding=False))
    for term in pod.info.rules.preferred:
        weights += term.weight * topology.pods_in_domain(ledger, term)
    return weights


def _spread_points(ledger: Ledger, pod: Constraints, rows: Rows) -> Floats:
    """The node whose domains have the fewest matching pods gets the most points, and one that lacks a label none."""
    spread = pod.info.rules.soft_spread
    counts = topology.SpreadCounts(ledger, pod, spread)
    is_scored = counts.has_all_keys[rows]
    scored, points = rows[is_scored], np.zeros(len(rows))
    crowding = np.zeros(len(scored))
    for constraint in spread:
        domains = len(np.unique(ledger.node_table.domains(constraint.term.topology_key)[scored]))
        # A pod weighs more where there are many domains, since each then holds few.
        crowding += counts.pods_in_domain(constraint)[scored] * math.log(domains + 2) + constraint.max_skew - 1
    crowding = np.floor(crowding + 0.5)
    if most := crowding.max(initial=0):
        points[is_scored] = _MAX_POINTS * (most + crowding.min() - crowding) // most
    else:
        points[is_scored] = _MAX_POINTS
    return points
