"""The pods on each node, bound or reserved, as affinity rules and host ports see them."""

from array import array
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from hami_sdk.engine.ledger.columns import Floats, InternedColumn, Mask, Rows
from hami_sdk.engine.ledger.labels import select
from hami_sdk.model.constraints import ANY_ADDRESS, HostPort, PodInfo
from hami_sdk.model.pod_affinity import PodTerm

K = TypeVar("K", bound=Hashable)
Outer = TypeVar("Outer", bound=Hashable)
_EVERY_NAMESPACE = "*"
# kube-scheduler draws a pod this strongly towards a running pod that requires its company.
_WEIGHT_OF_REQUIRED_AFFINITY = 1


class _LabelColumn:
    """The pods that have one label, each with a hash of its value. Most labels are on few of the pods."""

    __slots__ = ("hashes", "slots")

    def __init__(self) -> None:
        self.slots, self.hashes = array("q"), array("q")

    def remove(self, slot: int) -> None:
        position = int((np.frombuffer(self.slots, np.int64) == slot).argmax())
        for column in (self.slots, self.hashes):
            column[position] = column[-1]
            column.pop()


class PodTable:
    """Each pod has a *slot*, which is its place in the columns. Only the ledger changes the table."""

    def __init__(self, row_of: Mapping[str, int]) -> None:
        self._row_of = row_of
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self._resources_used: dict[str, Counter[str]] = {}  # The keys are the resource and then the node.
        self._ports: dict[tuple[str, int], Counter[tuple[str, str]]] = {}  # The inner key is a node and an address.
        # The keys are a namespace that a term may cover, then the term, and then a node with pods that state it.
        self._terms: dict[str, dict[PodTerm, Counter[str]]] = {}

        self._slot_of: dict[str, int] = {}
        self._free_slots: list[int] = []
        self._infos: list[PodInfo | None] = []
        self._nodes: list[str] = []
        self._labels: dict[str, _LabelColumn] = {}
        self._namespaces = InternedColumn()
        self._namespaces.codes = np.zeros((1, 0), np.intp)
        self._rows: Rows = np.zeros(0, np.intp)  # It is 0 for a free slot, and while the pod's node is not known.
        self._is_terminating: Mask = np.zeros(0, bool)
        self._slots_on: dict[str, list[int]] = {}  # The key is the node.

    # Changes

    def held_by(self, owner: str) -> tuple[str, PodInfo | None]:
        slot = self._slot_of.get(owner)
        return ("", None) if slot is None else (self._nodes[slot], self._infos[slot])

    def set_held(self, owner: str, node: str, info: PodInfo | None) -> None:
        """Replaces what is known of the owner. The node need not be known yet."""
        node_before, info_before = self.held_by(owner)
        if info_before == info and (info is None or node_before == node):
            return
        if info_before is not None:
            self._remove(self._slot_of.pop(owner), node_before, info_before)
        if info is not None:
            self._slot_of[owner] = self._add(node, info)

    def note_row(self, node: str) -> None:
        """Call this after a node has got or lost its row."""
        self._rows[self._slots_on.get(node, [])] = self._row_of.get(node, 0)

    def _add(self, node: str, info: PodInfo) -> int:
        if not self._free_slots:
            self._add_slots(len(self._infos) // 4 + 16)
        slot = self._free_slots.pop()
        self._nodes[slot], self._infos[slot], self._namespaces[0, slot] = node, info, info.namespace
        self._rows[slot], self._is_terminating[slot] = self._row_of.get(node, 0), info.is_terminating
        self._slots_on.setdefault(node, []).append(slot)
        for key, value in info.labels:
            if key not in self._labels:
                self._labels[key] = _LabelColumn()
            self._labels[key].slots.append(slot)
            self._labels[key].hashes.append(hash(value))
        self._count(node, info, 1)
        return slot

    def _remove(self, slot: int, node: str, info: PodInfo) -> None:
        self._nodes[slot], self._infos[slot], self._rows[slot] = "", None, 0
        self._free_slots.append(slot)
        self._slots_on[node].remove(slot)
        if not self._slots_on[node]:
            del self._slots_on[node]
        for key, _ in info.labels:
            self._labels[key].remove(slot)
            if not self._labels[key].slots:
                del self._labels[key]
        self._count(node, info, -1)

    def _add_slots(self, count: int) -> None:
        self._free_slots += reversed(range(len(self._infos), len(self._infos) + count))
        self._infos += [None] * count
        self._nodes += [""] * count
        self._rows, self._is_terminating = np.pad(self._rows, (0, count)), np.pad(self._is_terminating, (0, count))
        self._namespaces.codes = np.pad(self._namespaces.codes, [(0, 0), (0, count)])

    def _count(self, node: str, info: PodInfo, sign: int) -> None:
        for resource, amount in info.other_resources:
            _add_to(self._resources_used, resource, node, sign * amount)
        for protocol, port, address in info.host_ports:
            _add_to(self._ports, (protocol, port), (node, address), sign)
        rules = info.rules
        attracting = [term._replace(weight=_WEIGHT_OF_REQUIRED_AFFINITY) for term in rules.affinity]
        for term in (*rules.anti_affinity, *attracting, *(term for term in rules.preferred if term.weight)):
            for namespace in term.namespaces if term.namespace_selector is None else [_EVERY_NAMESPACE]:
                _add_to(self._terms.setdefault(namespace, {}), term, node, sign)
                if not self._terms[namespace]:
                    del self._terms[namespace]

    # Questions

    def labels_of_namespace(self, namespace: str) -> Mapping[str, str]:
        return self.namespace_labels.get(namespace) or {"kubernetes.io/metadata.name": namespace}

    def term_matches(self, term: PodTerm, info: PodInfo) -> bool:
        return term.matches(dict(info.labels), info.namespace, self.labels_of_namespace(info.namespace))

    def count_by_row(self, terms: Iterable[PodTerm], rows: int, *, with_terminating: bool = True) -> Floats:
        """Returns, for each of that many rows, how many of its pods match all of the terms."""
        matching = self._rows > 0
        if not with_terminating:
            matching &= ~self._is_terminating
        for term in terms:
            if term.selector is None or not matching.any():
                return np.zeros(rows)
            matching = select(term.selector, self, matching & self._in_namespaces_of(term))
        return np.bincount(self._rows[matching], minlength=rows).astype(float)

    def _in_namespaces_of(self, term: PodTerm) -> Mask:
        namespaces: Collection[str] = term.namespaces
        if term.namespace_selector is not None:
            namespaces = [name for name in self._namespaces.values if term.covers(name, self.labels_of_namespace(name))]
        covered: Mask = self._namespaces.among(namespaces)[0]
        return covered

    def terms_about(self, info: PodInfo, *, forbidding: bool) -> Iterator[tuple[PodTerm, Counter[str]]]:
        """Yields the terms of placed pods that match such a pod, each with how many pods state it on each node.

        They are either the required anti-affinity terms, or all those that have a weight.
        """
        labels, namespace_labels = dict(info.labels), self.labels_of_namespace(info.namespace)
        for namespace in (info.namespace, _EVERY_NAMESPACE):
            for term, nodes in self._terms.get(namespace, {}).items():
                if (term.weight == 0) == forbidding and term.matches(labels, info.namespace, namespace_labels):
                    yield term, nodes

    def used_by_node(self, resource: str) -> Mapping[str, int]:
        return self._resources_used.get(resource) or {}

    def nodes_using(self, wanted: HostPort) -> list[str]:
        users = self._ports.get((wanted.protocol, wanted.port), ())
        return [
            node for node, address in users if ANY_ADDRESS in (address, wanted.address) or address == wanted.address
        ]

    def has_label(self, key: str, values: Collection[str] | None = None) -> Mask:
        found = np.zeros(len(self._rows), bool)
        if (column := self._labels.get(key)) is not None:
            slots = np.frombuffer(column.slots, np.int64)
            if values is not None:
                slots = slots[np.isin(np.frombuffer(column.hashes, np.int64), [hash(value) for value in values])]
            found[slots] = True
        return found

    def label_numbers(self, key: str) -> Floats:
        """Kubernetes allows `Gt` and `Lt` only on nodes, so no pod matches them."""
        return np.full(len(self._rows), np.nan)


def _add_to(counters: dict[Outer, Counter[K]], outer: Outer, inner: K, amount: int) -> None:
    """Entries that reach 0 are removed, so that nothing is left of pods that are gone."""
    if outer not in counters:
        counters[outer] = Counter()
    counter = counters[outer]
    counter[inner] += amount
    if not counter[inner]:
        del counter[inner]
        if not counter:
            del counters[outer]
