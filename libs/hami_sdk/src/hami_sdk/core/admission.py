"""What happens to a pod at creation: its changes, its warnings, and the refusals that the filter repeats."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hami_sdk.core.demand import Demand
from hami_sdk.core.errors import HamiError
from hami_sdk.core.objects import Container, Pod
from hami_sdk.core.pod_edit import PodEdit
from hami_sdk.core.policy import DefaultPolicy
from hami_sdk.core.rules import Rules
from hami_sdk.core.slips import slips
from hami_sdk.core.vendors.registry import Vendors

_SEES_NOTHING = ("", "none", "void")


class Forbidden(HamiError):
    """The request is valid, but the pod around it is not allowed."""


class Admitted(NamedTuple):
    patch: list[dict[str, Any]]
    warnings: list[str]
    demand: Demand | None  # None if the pod is another scheduler's, or has no devices


def admit(edit: PodEdit, vendors: Vendors, rules: Rules) -> Admitted:
    """Changes the pod in place; a second call changes nothing. Raises ErrInvalidDeviceRequest or Forbidden."""
    demand = make_admissible(edit, vendors, rules, DefaultPolicy())
    return Admitted(edit.patch, list(slips(edit.pod, vendors, rules)), demand)


def make_admissible(edit: PodEdit, vendors: Vendors, rules: Rules, policy: DefaultPolicy) -> Demand | None:
    """`admit` without its warnings."""
    pod = edit.pod
    if not pod.spec.containers:
        raise Forbidden("pod has no containers")
    edit.remove_metadata(vendors.grant_keys)  # on any pod, or it could bring a grant of its own making
    if not rules.is_ours(pod):
        return None
    for container in pod.containers:
        for vendor in vendors.named_by(container):
            if vendor.count.read(container) != 0:
                vendor.mutate(edit, container)
    demand = vendors.demand(pod, policy)
    if pod.metadata.namespace not in rules.trusted_namespaces:
        for container in pod.containers:
            _hide_cards(edit, container, vendors)
    if demand.requests:
        protect_others(pod, demand, rules)
        if rules.scheduler_name:
            edit.set_scheduler(rules.scheduler_name)
            if pod.spec.node_name:
                raise Forbidden("pod has node assigned, so no scheduler would grant its devices: use a nodeSelector")
    return demand if demand.requests else None


def protect_others(pod: Pod, demand: Demand, rules: Rules) -> None:
    """Refuses a device pod that could reach beyond its share. A pod can skip the webhook, so the filter asks too."""
    for position, each in enumerate(pod.containers):
        if each.privileged:
            why = f"container {each.name} is privileged, so it could use every card of its node"
            if any(request.position == position for request in demand.requests):
                raise Forbidden(why)
            if pod.metadata.namespace not in rules.privileged_helper_namespaces:
                raise Forbidden(f"{why}; the operator can add the namespace to --privileged-helper-namespaces")
    if pod.metadata.namespace not in rules.trusted_namespaces:
        for container, variable in _escapes(pod, demand):
            raise Forbidden(
                f"container {container} sets {variable}, which would let it reach beyond its share: remove the "
                "variable, or have the operator add the namespace to --trusted-namespaces"
            )


def _escapes(pod: Pod, demand: Demand) -> Iterator[tuple[str, str]]:
    containers = pod.containers
    for request in demand.requests:
        vendor = request.vendor
        for variable in containers[request.position].env:
            if variable.name == vendor.visibility_variable:
                escapes = variable.value not in _SEES_NOTHING or variable.value_from is not None
            else:  # with whole cards there is nobody to protect
                escapes = not request.amounts.whole_cards and vendor.lifts_limits(variable)
            if escapes:
                yield request.container, variable.name


def _hide_cards(edit: PodEdit, container: Container, vendors: Vendors) -> None:
    """CUDA images ask their runtime for all cards, so a container that asked us for none must be told otherwise."""
    if not vendors.hidden or container.privileged or container.resources.claims:
        return
    annotations = edit.pod.metadata.annotations
    served = {v.visibility_variable for v in vendors.named_by(container) if v.read_request(container, annotations)}
    # Such as a static MIG instance: that plugin's own value must stand.
    other_domains = {name.partition("/")[0] for name in container.resource_names if name not in vendors.by_resource}
    for variable, (value, domain) in vendors.hidden.items():
        if variable not in served and domain not in other_domains:
            edit.set_env(container, variable, value)
