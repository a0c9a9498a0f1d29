"""What a pod says about nodes: its node selector, its node affinity and its tolerations."""

from typing import Annotated, NamedTuple

import msgspec

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.label_selectors import Selector, selector_of
from hami_sdk.model.limits import MAX_NODE_RULES, MAX_NODE_VALUES, MAX_TOLERATIONS, at_most
from hami_sdk.model.objects import FrozenModel, Model, Pod, Taint, Toleration


class NodeTerm(FrozenModel, frozen=True):
    """Kubernetes' NodeSelectorTerm. An empty one matches no node."""

    match_expressions: Selector = ()
    match_fields: Selector = ()


class NodeSelector(FrozenModel, frozen=True):
    """Kubernetes' NodeSelector. A node must match one of its terms."""

    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredTerm(FrozenModel, frozen=True):
    """Kubernetes' PreferredSchedulingTerm."""

    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    preference: NodeTerm = NodeTerm()


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredTerm, ...] | None = None


class NodeRules(NamedTuple):
    """The rules of a pod that depend only on the node."""

    required: tuple[NodeSelector, ...] = ()  # A node must match each of these.
    preferred: tuple[PreferredTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def read_node_rules(pod: Pod) -> NodeRules:
    """Raises ErrInvalidDeviceRequest if they are malformed, or too many to judge for every node."""
    spec = pod.spec
    at_most(MAX_TOLERATIONS, len(spec.tolerations), "tolerations")
    written = (spec.affinity or {}).get("nodeAffinity")
    if not (written or spec.node_selector):
        return NodeRules(tolerations=spec.tolerations)
    try:
        affinity = msgspec.convert(written or {}, _NodeAffinity)
    except msgspec.ValidationError as error:
        raise ErrInvalidDeviceRequest(f"the pod's nodeAffinity is malformed: {error}") from error
    required = []
    if spec.node_selector:
        required.append(NodeSelector((NodeTerm(selector_of(spec.node_selector)),)))
    if affinity.required_during_scheduling_ignored_during_execution is not None:
        required.append(affinity.required_during_scheduling_ignored_during_execution)
    preferred = affinity.preferred_during_scheduling_ignored_during_execution or ()
    _check_size([term for selector in required for term in selector.node_selector_terms], "required")
    _check_size([term.preference for term in preferred], "preferred")
    return NodeRules(tuple(required), preferred, spec.tolerations)


def _check_size(terms: list[NodeTerm], kind: str) -> None:
    rules = [rule for term in terms for rule in (*term.match_expressions, *term.match_fields)]
    at_most(MAX_NODE_RULES, max(len(terms), len(rules)), f"rules of {kind} node affinity")
    at_most(MAX_NODE_VALUES, sum(len(rule.values) for rule in rules), f"values in its {kind} node affinity")
