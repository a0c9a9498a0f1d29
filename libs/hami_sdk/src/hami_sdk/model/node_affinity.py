"""A pod's preferred node affinity and its tolerations."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.label_selectors import Requirement
from hami_sdk.model.limits import MAX_PREFERENCES, MAX_PREFERRED_VALUES, MAX_TOLERATIONS, at_most
from hami_sdk.model.objects import Model, Pod, Taint, Toleration


class NodeTerm(Model):
    """Kubernetes' NodeSelectorTerm."""

    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": name}) for each in self.match_fields)
        )


class PreferredTerm(Model):
    """Kubernetes' PreferredSchedulingTerm."""

    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    preference: NodeTerm = msgspec.field(default_factory=NodeTerm)


class _NodeAffinity(Model):
    terms: list[PreferredTerm] | None = msgspec.field(
        name="preferredDuringSchedulingIgnoredDuringExecution", default=None
    )


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def read_preferences(pod: Pod) -> list[PreferredTerm]:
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
