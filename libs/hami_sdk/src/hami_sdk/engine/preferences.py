"""A pod's soft preferences among nodes, which kube-scheduler cannot apply because the filter returns a single node.

Of the nodes that fit, a pod gets one with the fewest `PreferNoSchedule` taints that it does not tolerate, and of those
one with the highest sum of preferred-affinity weights. Only then do the policies decide.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ledger import Ledger
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.label_selectors import Requirement
from hami_sdk.model.limits import MAX_PREFERENCES, MAX_PREFERRED_VALUES, MAX_TOLERATIONS, at_most
from hami_sdk.model.objects import Model, Node, Pod, Taint, Toleration

Liking = NDArray[np.int64]  # by row of the ledger; higher is better
_PER_TAINT = -(2**32)  # outweighs any sum of weights
_MOST_REMEMBERED = 256


class NodeTerm(Model):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": name}) for each in self.match_fields)
        )


class _Preferred(Model):
    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    preference: NodeTerm = msgspec.field(default_factory=NodeTerm)


class _NodeAffinity(Model):
    terms: list[_Preferred] | None = msgspec.field(name="preferredDuringSchedulingIgnoredDuringExecution", default=None)


class _Facts(NamedTuple):
    row: int
    labels: dict[str, str]
    taints: list[Taint]


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def read_preferences(pod: Pod) -> list[_Preferred]:
    """Raises ErrInvalidDeviceRequest if they are malformed, or too many to weigh for every node."""
    at_most(MAX_TOLERATIONS, len(pod.spec.tolerations), "tolerations")
    if not (affinity := (pod.spec.affinity or {}).get("nodeAffinity")):
        return []
    try:
        terms = msgspec.convert(affinity, _NodeAffinity).terms or []
    except msgspec.ValidationError as error:
        raise ErrInvalidDeviceRequest(f"the pod's nodeAffinity is malformed: {error}") from error
    rules = [rule for term in terms for rule in (*term.preference.match_expressions, *term.preference.match_fields)]
    at_most(MAX_PREFERENCES, max(len(terms), len(rules)), "rules of preferred node affinity")
    at_most(MAX_PREFERRED_VALUES, sum(len(rule.values) for rule in rules), "values in its preferred node affinity")
    return terms


class Preferences:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._nodes: dict[str, _Facts] = {}
        self._tainted: set[str] = set()
        self._remembered: dict[bytes, Liking] = {}  # a workload's pods all say the same

    def put_node(self, node: Node) -> None:
        """After the ledger has been given it."""
        name, taints = node.metadata.name, [each for each in node.spec.taints if each.effect == "PreferNoSchedule"]
        facts = _Facts(self._ledger.nodes[name].row, node.metadata.labels, taints)
        if self._nodes.get(name) != facts:
            self.drop_node(name)
            self._nodes[name] = facts
            self._tainted.update([name] if taints else [])

    def drop_node(self, name: str) -> None:
        self._nodes.pop(name, None)
        self._tainted.discard(name)
        self._remembered.clear()

    def of(self, pod: Pod) -> Liking | None:
        """None if every node is the same to the pod."""
        try:
            terms = read_preferences(pod)
        except ErrInvalidDeviceRequest:  # a pod with devices has been refused for it; any other is not ours to refuse
            return None
        if not (terms or self._tainted):
            return None
        key = msgspec.json.encode([terms, pod.spec.tolerations if self._tainted else None])
        if key not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = self._weigh(terms, pod.spec.tolerations)
        return self._remembered[key]

    def _weigh(self, terms: list[_Preferred], tolerations: tuple[Toleration, ...]) -> Liking:
        liking = np.zeros(len(self._ledger.by_row), np.int64)
        for term in terms:
            rows = [node.row for name, node in self._nodes.items() if term.preference.matches(name, node.labels)]
            liking[rows] += term.weight
        for row, _, taints in map(self._nodes.__getitem__, self._tainted):
            liking[row] += _PER_TAINT * sum(not any(tolerates(each, t) for each in tolerations) for t in taints)
        return liking
