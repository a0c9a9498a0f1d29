"""What happens to a pod at creation: its changes, its warnings, and the refusals that the filter repeats."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.admission.warnings import lint_warnings
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Container, EnvVar, Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.vendors.registry import Vendors

_SEES_NOTHING = ("", "none", "void")


class Forbidden(HamiError):
    """The request is valid, but the pod around it is not allowed."""


class Admitted(NamedTuple):
    """What admission made of a pod that it let in."""

    patch: list[dict[str, Any]]
    warnings: list[str]
    pod_request: PodRequest | None  # None if the pod is another scheduler's, or has no devices


def admit(edit: PodEdit, vendors: Vendors, rules: AdmissionConfig) -> Admitted:
    """Changes the pod in place; a second call changes nothing. Raises ErrInvalidDeviceRequest or Forbidden."""
    pod_request = make_admissible(edit, vendors, rules, DefaultPolicy())
    return Admitted(edit.patch, list(lint_warnings(edit.pod, vendors, rules)), pod_request)


def make_admissible(
    edit: PodEdit, vendors: Vendors, rules: AdmissionConfig, policy: DefaultPolicy
) -> PodRequest | None:
    """Does what `admit` does, but works out no warnings."""
    pod = edit.pod
    if not pod.spec.containers:
        raise Forbidden("pod has no containers")
    edit.remove_metadata(vendors.grant_keys)  # This applies to every pod, or one could bring a grant of its own making.
    if not rules.is_ours(pod):
        return None
    for container in pod.containers:
        for vendor in vendors.named_by(container):
            if vendor.count.read(container) != 0:
                vendor.mutate(edit, container)
    pod_request = vendors.read_pod_request(pod, policy)
    for vendor in dict.fromkeys(request.vendor for request in pod_request.requests if request.claim):
        vendor.mutate_for_claim(edit)
    if pod.metadata.namespace not in rules.trusted_namespaces:
        _protect_device_variables(edit, pod_request, rules)
    hide_cards(edit, vendors, rules)
    if pod_request.requests:
        protect_others(pod, pod_request, vendors, rules)
        if rules.scheduler_name:
            edit.set_scheduler(rules.scheduler_name)
            if pod.spec.node_name:
                raise Forbidden("pod has node assigned, so no scheduler would grant its devices: use a nodeSelector")
    return pod_request if pod_request.requests else None


def protect_others(pod: Pod, pod_request: PodRequest, vendors: Vendors, rules: AdmissionConfig) -> None:
    """Refuses a device pod that could reach beyond its share. A pod can skip the webhook, so the filter asks too."""
    for position, each in enumerate(pod.containers):
        if each.privileged:
            why = f"container {each.name} is privileged, so it could use every card of its node"
            if any(position in request.container_positions for request in (*pod_request.requests, *pod_request.joined)):
                raise Forbidden(why)
            if pod.metadata.namespace not in rules.privileged_helper_namespaces:
                raise Forbidden(f"{why}; the operator can add the namespace to --privileged-helper-namespaces")
    if pod.metadata.namespace not in rules.trusted_namespaces:
        for container, variable in _escapes(pod, pod_request, vendors, rules):
            raise Forbidden(
                f"container {container} sets {variable}, which would let it reach beyond its share: remove the "
                "variable, or have the operator add the namespace to --trusted-namespaces"
            )


def _escapes(pod: Pod, pod_request: PodRequest, vendors: Vendors, rules: AdmissionConfig) -> Iterator[tuple[str, str]]:
    """Yields the name of each container and variable that would lift a limit or reveal a card."""
    containers = pod.containers
    for request in (*pod_request.requests, *pod_request.joined):
        vendor = request.vendor
        pinned = [EnvVar(name, value) for name, value in vendor.pinned_variables(rules.limiter_folder).items()]
        is_whole = request.quantities.whole_cards and request.claim is None  # A claim may get another alternative.
        variables = (
            (containers[at], variable) for at in request.container_positions for variable in containers[at].env
        )
        for user, variable in variables:
            if variable.name == vendor.visibility_variable:
                escapes = _reveals_cards(variable)
            else:  # With whole cards there is nobody to protect.
                escapes = not is_whole and variable not in pinned and vendor.lifts_limits(variable)
            if escapes:
                yield user.name, variable.name
    for container in containers:
        final = {variable.name: variable for variable in container.env}  # Of several with one name, the last counts.
        for name, vendor in vendors.hidden.items():
            if name in final and _reveals_cards(final[name]) and _must_hide(container, vendor, vendors, rules):
                yield container.name, name


def _reveals_cards(variable: EnvVar) -> bool:
    return variable.value not in _SEES_NOTHING or variable.value_from is not None


def _protect_device_variables(edit: PodEdit, pod_request: PodRequest, rules: AdmissionConfig) -> None:
    """Keeps `env` and `envFrom`, which outrank the device plugin's variables, from replacing them."""
    for request in pod_request.requests:
        if request.claim:  # Its variables come as a CDI device, which outranks both.
            continue
        container, vendor = edit.pod.containers[request.position], request.vendor
        for variable in container.env:
            if variable.name == vendor.visibility_variable and not _reveals_cards(variable):
                edit.remove_env(container, variable)  # The container would start without the cards that it asked for.
        if container.env_from and not request.quantities.whole_cards:
            already_set = {variable.name for variable in container.env}
            for name, value in vendor.pinned_variables(rules.limiter_folder).items():
                if name not in already_set:
                    edit.set_env(container, name, value)


def hide_cards(edit: PodEdit, vendors: Vendors, rules: AdmissionConfig) -> None:
    """CUDA images ask their runtime for all cards, so a container that asked for none must be told otherwise."""
    if edit.pod.metadata.namespace in rules.trusted_namespaces:
        return
    for container in edit.pod.containers:
        for name, vendor in vendors.hidden.items():
            if _must_hide(container, vendor, vendors, rules):
                edit.set_env(container, name, vendor.hide_with or "")


def _must_hide(container: Container, vendor: Vendor, vendors: Vendors, rules: AdmissionConfig) -> bool:
    """True unless our plugin, another device plugin or a DRA driver gives the container that vendor's cards."""
    if container.privileged or container.resources.claims:
        return False
    for resource in container.resource_names:
        if owner := vendors.by_resource.get(resource):
            is_card = resource == owner.count.name and owner.visibility_variable == vendor.visibility_variable
        else:
            is_card = resource in rules.other_plugin_resources or vendor.may_be_its_card(resource)
        if is_card and parse_quantity(container.amount(resource) or 0) > 0:
            return False
    return True
