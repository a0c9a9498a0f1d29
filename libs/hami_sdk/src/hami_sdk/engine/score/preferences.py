"""A pod's soft preferences among nodes, which kube-scheduler cannot apply because the filter returns a single node.

Of the nodes that fit, a pod gets one with the fewest `PreferNoSchedule` taints that it does not tolerate, and of those
one with the highest sum of preferred-affinity weights. Only then do the policies decide.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.node_affinity import PreferredTerm, read_preferences, tolerates
from hami_sdk.model.objects import Node, Pod, Taint, Toleration

PreferenceScores = NDArray[np.int64]  # There is one for each row of the ledger, and higher is better.
_PER_TAINT = -(2**32)  # One taint outweighs any sum of weights.
_MAX_CACHED_SCORES = 256


class _NodeFacts(NamedTuple):
    row: int
    labels: dict[str, str]
    taints: list[Taint]


class NodePreferences:
    """Scores nodes by a pod's preferred affinity and by the taints that it does not tolerate."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._nodes: dict[str, _NodeFacts] = {}
        self._tainted: set[str] = set()
        # The pods of one workload all have the same preferences.
        self._cached_scores: dict[bytes, PreferenceScores] = {}

    def put_node(self, node: Node) -> None:
        """The ledger must have the node already."""
        name, taints = node.metadata.name, [each for each in node.spec.taints if each.effect == "PreferNoSchedule"]
        facts = _NodeFacts(self._ledger.nodes[name].row, node.metadata.labels, taints)
        if self._nodes.get(name) != facts:
            self.drop_node(name)
            self._nodes[name] = facts
            if taints:
                self._tainted.add(name)

    def drop_node(self, name: str) -> None:
        self._nodes.pop(name, None)
        self._tainted.discard(name)
        self._cached_scores.clear()

    def of(self, pod: Pod) -> PreferenceScores | None:
        """Returns None if the pod prefers no node to another."""
        try:
            terms = read_preferences(pod)
        except ErrInvalidDeviceRequest:
            # A pod with devices has already been refused for this, and any other pod is not ours to refuse.
            return None
        if not (terms or self._tainted):
            return None
        key = msgspec.json.encode([terms, pod.spec.tolerations if self._tainted else None])
        if key not in self._cached_scores:
            if len(self._cached_scores) >= _MAX_CACHED_SCORES:
                self._cached_scores.clear()
            self._cached_scores[key] = self._weigh(terms, pod.spec.tolerations)
        return self._cached_scores[key]

    def _weigh(self, terms: list[PreferredTerm], tolerations: tuple[Toleration, ...]) -> PreferenceScores:
        preference_scores = np.zeros(len(self._ledger.by_row), np.int64)
        for term in terms:
            rows = [node.row for name, node in self._nodes.items() if term.preference.matches(name, node.labels)]
            preference_scores[rows] += term.weight
        for row, _, taints in map(self._nodes.__getitem__, self._tainted):
            preference_scores[row] += _PER_TAINT * sum(
                not any(tolerates(each, t) for each in tolerations) for t in taints
            )
        return preference_scores
