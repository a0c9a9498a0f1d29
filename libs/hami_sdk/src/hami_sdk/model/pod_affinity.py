"""What a pod says about other pods: its pod affinity and anti-affinity, and its topology spread constraints."""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.label_selectors import LabelSelector, Requirement, Selector, selects
from hami_sdk.model.limits import MAX_POD_RULES, MAX_POD_TERMS, MAX_POD_VALUES, at_most
from hami_sdk.model.objects import Model, Pod


class PodTerm(NamedTuple):
    """Some pods, and the node label whose values are the *domains* in which they are counted."""

    topology_key: str
    selector: Selector | None  # None matches no pod.
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None  # The namespaces that it matches count too.
    weight: int = 0  # It is negative for preferred anti-affinity, and 0 for a required term.

    def covers(self, namespace: str, namespace_labels: Mapping[str, str]) -> bool:
        if namespace in self.namespaces:
            return True
        return self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)

    def matches(self, labels: Mapping[str, str], namespace: str, namespace_labels: Mapping[str, str]) -> bool:
        return self.selector is not None and selects(self.selector, labels) and self.covers(namespace, namespace_labels)


class SpreadConstraint(NamedTuple):
    """One entry of `topologySpreadConstraints`."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honors_node_affinity: bool
    honors_taints: bool


class PodRules(NamedTuple):
    """The rules of a pod that depend on where other pods are."""

    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred: tuple[PodTerm, ...] = ()
    hard_spread: tuple[SpreadConstraint, ...] = ()
    soft_spread: tuple[SpreadConstraint, ...] = ()


NO_POD_RULES = PodRules()


class _Selecting(Model):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None
    namespaces: frozenset[str] | None = None
    namespace_selector: LabelSelector | None = None


class _Weighted(Model):
    pod_affinity_term: _Selecting
    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0


class _Terms(Model):
    required_during_scheduling_ignored_during_execution: tuple[_Selecting, ...] | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[_Weighted, ...] | None = None


class _Spread(_Selecting):
    max_skew: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1
    min_domains: Annotated[int, msgspec.Meta(lt=2**31)] | None = None
    when_unsatisfiable: str = "DoNotSchedule"
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


def read_pod_rules(pod: Pod) -> PodRules:
    """Raises ErrInvalidDeviceRequest if they are malformed, or too many to judge for every pod."""
    affinity = pod.spec.affinity or {}
    written = affinity.get("podAffinity"), affinity.get("podAntiAffinity"), pod.spec.topology_spread_constraints
    if not any(written):
        return NO_POD_RULES
    try:
        near, apart = (msgspec.convert(each or {}, _Terms) for each in written[:2])
        spread = msgspec.convert(written[2] or (), tuple[_Spread, ...])
    except msgspec.ValidationError as error:
        raise ErrInvalidDeviceRequest(f"the pod's affinity or topology spread is malformed: {error}") from error
    rules = PodRules(
        _required(pod, near),
        _required(pod, apart),
        (*_preferred(pod, near, sign=1), *_preferred(pod, apart, sign=-1)),
        tuple(_spread_constraint(pod, each) for each in spread if each.when_unsatisfiable != "ScheduleAnyway"),
        tuple(_spread_constraint(pod, each) for each in spread if each.when_unsatisfiable == "ScheduleAnyway"),
    )
    spread_terms = [constraint.term for constraint in (*rules.hard_spread, *rules.soft_spread)]
    _check_size([*rules.affinity, *rules.anti_affinity, *rules.preferred, *spread_terms])
    return rules


def _required(pod: Pod, terms: _Terms) -> tuple[PodTerm, ...]:
    return tuple(_term(pod, each) for each in terms.required_during_scheduling_ignored_during_execution or ())


def _preferred(pod: Pod, terms: _Terms, *, sign: int) -> Iterable[PodTerm]:
    for each in terms.preferred_during_scheduling_ignored_during_execution or ():
        yield _term(pod, each.pod_affinity_term, sign * each.weight)


def _spread_constraint(pod: Pod, written: _Spread) -> SpreadConstraint:
    return SpreadConstraint(
        _term(pod, written),
        written.max_skew,
        written.min_domains or 1,
        honors_node_affinity=written.node_affinity_policy != "Ignore",
        honors_taints=written.node_taints_policy == "Honor",
    )


def _term(pod: Pod, written: _Selecting, weight: int = 0) -> PodTerm:
    selector = None
    if written.label_selector is not None:
        requirements = list(written.label_selector.requirements)
        # Recent API servers have merged these keys into the selector already, but a manifest has not been through one.
        labels = pod.metadata.labels
        for operator, keys in ("In", written.match_label_keys), ("NotIn", written.mismatch_label_keys):
            requirements += (Requirement(key, operator, (labels[key],)) for key in keys or () if key in labels)
        selector = tuple(dict.fromkeys(requirements))
    if written.namespace_selector is not None:
        namespaces = written.namespaces or frozenset()
        return PodTerm(written.topology_key, selector, namespaces, written.namespace_selector.requirements, weight)
    return PodTerm(
        written.topology_key, selector, written.namespaces or frozenset([pod.metadata.namespace]), None, weight
    )


def _check_size(terms: list[PodTerm]) -> None:
    what = "pod affinity and topology spread"
    at_most(MAX_POD_TERMS, len(terms), f"terms of {what}")
    rules = [rule for term in terms for rule in (*(term.selector or ()), *(term.namespace_selector or ()))]
    at_most(MAX_POD_RULES, len(rules), f"rules in its {what}")
    values = sum(len(rule.values) for rule in rules) + sum(len(term.namespaces) for term in terms)
    at_most(MAX_POD_VALUES, values, f"values in its {what}")
