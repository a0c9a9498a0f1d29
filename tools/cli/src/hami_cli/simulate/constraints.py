"""The nodes that kube-scheduler would offer a pod, by its node selector, required node affinity and tolerations."""

from msgspec import field

from hami_sdk.model.node_affinity import NodeTerm, tolerates
from hami_sdk.model.objects import Model, Node, Toleration


class _Terms(Model):
    node_selector_terms: list[NodeTerm] = []


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(Model):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class Constraints(Model):
    """Those fields of a pod's spec."""

    node_selector: dict[str, str] = {}
    affinity: _Affinity = field(default_factory=_Affinity)
    tolerations: list[Toleration] = []

    def allow(self, node: Node) -> bool:
        meta, required = node.metadata, self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        return (
            self.node_selector.items() <= meta.labels.items()
            and (required is None or any(term.matches(meta.name, meta.labels) for term in required.node_selector_terms))
            and all(any(tolerates(each, taint) for each in self.tolerations) for taint in barring)
        )
