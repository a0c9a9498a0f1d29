"""Each node's labels, taints and further resources, as columns."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from hami_sdk.engine.ledger.columns import Floats, InternedColumn, Mask, Rows
from hami_sdk.engine.ledger.labels import select
from hami_sdk.model.constraints import whole_amount
from hami_sdk.model.label_selectors import Requirement, label_number
from hami_sdk.model.node_affinity import NodeSelector, NodeTerm
from hami_sdk.model.objects import Node, Taint
from hami_sdk.model.quantity import Quantity

NO_DOMAIN = 0  # The nodes that lack a label have this code.
_NAME = " name"  # The node's name is kept like a label. No real key has a space.
CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class _Stored(NamedTuple):
    label_keys: tuple[str, ...]
    resources: tuple[str, ...]
    digest: int


class NodeTable:
    """What kube-scheduler reads from nodes, by row. Only the ledger changes it."""

    def __init__(self) -> None:
        self.exists: Mask = np.zeros(1, bool)
        self.allocatable: dict[str, dict[int, int]] = {}  # The keys are the resource and then the row.
        self._stored: dict[int, _Stored] = {}
        self._labels: dict[str, InternedColumn] = {}
        self._numbers: dict[str, Floats] = {}
        self._taints = self._new_column(())

    def grow(self, rows: int) -> None:
        added = rows - len(self.exists)
        self.exists = np.pad(self.exists, (0, added))
        for column in (self._taints, *self._labels.values()):
            column.codes = np.concatenate([column.codes, np.zeros((1, added), np.intp)], axis=1)
        self._numbers.clear()

    def put(self, row: int, node: Node) -> bool:
        """Returns whether anything changed."""
        labels, allocatable = node.metadata.labels | {_NAME: node.metadata.name}, node.status.allocatable
        taints = (*node.spec.taints, CORDON) if node.spec.unschedulable else tuple(node.spec.taints)
        digest = hash((tuple(labels.items()), taints, tuple(allocatable.items())))
        if row in self._stored and self._stored[row].digest == digest:
            return False
        self.drop(row)
        self._stored[row], self.exists[row] = _Stored(tuple(labels), tuple(allocatable), digest), True
        self._taints[0, row] = taints
        for key, value in labels.items():
            if key not in self._labels:
                self._labels[key] = self._new_column(None)
            self._labels[key][0, row] = value
        self._put_resources(row, allocatable.items())
        self._numbers.clear()
        return True

    def _put_resources(self, row: int, allocatable: Iterable[tuple[str, Quantity]]) -> None:
        for resource, quantity in allocatable:
            self.allocatable.setdefault(resource, {})[row] = whole_amount(quantity)

    def drop(self, row: int) -> None:
        if (stored := self._stored.pop(row, None)) is None:
            return
        self.exists[row], self._taints[0, row] = False, ()
        for key in stored.label_keys:
            self._labels[key][0, row] = None
            if not self._labels[key].codes.any():
                del self._labels[key]
        for resource in stored.resources:
            del self.allocatable[resource][row]
        self._numbers.clear()

    def _new_column(self, blank: Hashable) -> InternedColumn:
        """Row 0 is never a node, so `blank` keeps code 0 for good."""
        column = InternedColumn()
        column.codes = np.zeros((1, len(self.exists)), np.intp)
        column[0, 0] = blank
        return column

    def domains(self, key: str) -> Rows:
        """Returns a code for each row. Nodes share a code if they have the same value of that label."""
        column = self._labels.get(key)
        codes: Rows = np.zeros(len(self.exists), np.intp) if column is None else column.codes[0]
        return codes

    def has_label(self, key: str, values: Collection[str] | None = None) -> Mask:
        column = self._labels.get(key)
        found: Mask = self.domains(key) != NO_DOMAIN if column is None or values is None else column.among(values)[0]
        return found

    def label_numbers(self, key: str) -> Floats:
        if key not in self._labels:
            return np.full(len(self.exists), np.nan)
        if key not in self._numbers:
            self._numbers[key] = _map(self._labels[key], label_number)
        return self._numbers[key]

    def matching_term(self, term: NodeTerm) -> Mask:
        if not (term.match_expressions or term.match_fields):
            return np.zeros_like(self.exists)
        by_name = (Requirement(_NAME, each.operator, each.values) for each in term.match_fields)
        return select((*term.match_expressions, *by_name), self, self.exists)

    def matching(self, selectors: Iterable[NodeSelector]) -> Mask:
        """Returns the nodes that match all of the selectors."""
        matching = self.exists.copy()
        for selector in selectors:
            matching_any = np.zeros_like(matching)
            for term in selector.node_selector_terms:
                matching_any |= self.matching_term(term)
            matching &= matching_any
        return matching

    @property
    def distinct_taints(self) -> list[tuple[Taint, ...]]:
        """These are the sets of taints that nodes have, or have had lately."""
        return self._taints.values

    def count_taints(self, counts: Callable[[Taint], bool]) -> Floats:
        """Returns how many of each node's taints count. A cordon is the taint that Kubernetes gives such a node."""
        return _map(self._taints, lambda taints: sum(map(counts, taints)))


def _map(column: InternedColumn, function: Callable[[Any], float]) -> Floats:
    results: Floats = np.array([function(value) for value in column.values], float).take(column.codes[0])
    return results
