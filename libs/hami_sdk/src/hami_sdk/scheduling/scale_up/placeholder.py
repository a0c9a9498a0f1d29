"""A placeholder asks an autoscaler for the room that one waiting pod needs. No scheduler takes it, so it never runs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from hami_sdk.engine.ledger.volumes import Volumes
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.label_selectors import Requirement
from hami_sdk.model.node_affinity import NodeTerm
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.scale_up.totals import Amounts
from hami_sdk.wire import keys

PLACEHOLDER_FOR = "hami.io/placeholder-for"  # The label has the waiting pod's UID, and the annotation its name.
INSTANCE_TYPE, HOSTNAME = "node.kubernetes.io/instance-type", "kubernetes.io/hostname"
_MAX_TERMS = 32

# The used nodes cannot be named instead, because Karpenter ignores a pod whose node affinity has host names.
_AWAY_FROM_DEVICE_PODS = [
    {
        "topologyKey": HOSTNAME,
        "namespaceSelector": {},
        "labelSelector": {
            "matchExpressions": [
                {"key": label_of_device_pods, "operator": "Exists"},
                {"key": "pod-template-generation", "operator": "DoesNotExist"},  # A new node has DaemonSets' pods too.
            ]
        },
    }
    for label_of_device_pods in (keys.ASSIGNED_NODE, keys.ASSIGNED_NODE_SHORTENED)
]


class Placeholder(NamedTuple):
    """What an autoscaler is to be asked for, on behalf of one pod."""

    pod: Pod
    constraints: Constraints
    devices: Amounts  # These are totals over the pod's cards.
    terms: Sequence[NodeTerm]  # A new node must match one of them.
    unfit_types: frozenset[str]  # A node of these instance types could not hold the pod even if it were empty.

    @property
    def name(self) -> str:
        return f"for-{self.pod.metadata.uid}"

    def manifest(self, namespace: str) -> dict[str, Any]:
        """It passes the `restricted` Pod Security Standard, and has nothing of the tenant's that could be run."""
        host, spec = self.constraints.host, self.pod.spec
        limits = {**dict(self.constraints.info.other_resources), **self.devices}
        container = {
            "name": "placeholder",
            "image": "never-pulled.invalid/placeholder",
            "resources": {
                "requests": {"cpu": f"{host.cpu}m", "memory": str(host.memory)},
                "limits": {resource: str(amount) for resource, amount in limits.items()},
            },
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "namespace": namespace,
                "labels": dict([(PLACEHOLDER_FOR, self.pod.metadata.uid), keys.WEBHOOK_OPT_OUT]),
                "annotations": {PLACEHOLDER_FOR: self.pod.key},
            },
            "spec": {
                "schedulerName": "hami-placeholder",
                "priorityClassName": spec.priority_class_name,  # The Cluster Autoscaler ignores expendable pods.
                "tolerations": msgspec.to_builtins(spec.tolerations),
                "affinity": self._affinity(),
                "containers": [container],
                "automountServiceAccountToken": False,
                "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            },
        }

    def _affinity(self) -> dict[str, Any]:
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        affinity: dict[str, Any] = {"podAntiAffinity": {required: _AWAY_FROM_DEVICE_PODS}}
        other_types = (
            (Requirement(INSTANCE_TYPE, "NotIn", tuple(sorted(self.unfit_types))),) if self.unfit_types else ()
        )
        terms = [NodeTerm((*term.match_expressions, *other_types)) for term in self.terms]
        if all(term.match_expressions for term in terms):  # An empty term would match no node.
            affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": msgspec.to_builtins(terms)}}
        return affinity


def terms_for_a_new_node(constraints: Constraints, volumes: Volumes) -> list[NodeTerm]:
    """Joins the pod's node selector, node affinity and volumes. There are no terms if no new node could take it."""
    if any(term.topology_key == HOSTNAME for term in constraints.info.rules.affinity):
        return []
    of_volumes = {volumes.nodes_of(constraints.info.namespace, claim): None for claim in constraints.claims}
    selectors = [*constraints.node_rules.required, *filter(None, of_volumes)]
    choices = [list(filter(_may_match_a_new_node, selector.node_selector_terms)) for selector in selectors]
    if not math.prod(map(len, choices)):
        return []
    return [
        NodeTerm(tuple(rule for term in terms for rule in term.match_expressions if rule.key != HOSTNAME))
        for terms in itertools.islice(itertools.product(*choices), _MAX_TERMS)
    ]


def _may_match_a_new_node(term: NodeTerm) -> bool:
    about_its_name = (*term.match_fields, *(rule for rule in term.match_expressions if rule.key == HOSTNAME))
    is_empty = not (term.match_expressions or term.match_fields)
    return not is_empty and all(rule.operator in ("NotIn", "Exists") for rule in about_its_name)
