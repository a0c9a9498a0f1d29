"""What admission would do to each workload's next pod."""

import re
from collections.abc import Iterator, Sequence

from hami_cli.manifests.files import Level, Manifest, ManifestError, Remark
from hami_cli.manifests.templates import entries, section
from hami_cli.manifests.workloads import Workload, controller_of, find_workloads
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.release import Release
from hami_sdk.admission.admit import Forbidden, admit, hide_cards, protect_others
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain.unmatched import unmatched_selectors
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_group import gang_of
from hami_sdk.wire.keys import WEBHOOK_OPT_OUT

_USES_CARDS = re.compile("cuda|nvidia|nvcr|dcgm|gpu|ascend", re.IGNORECASE)  # of an image or a runtime class
_REMEDIES = {  # by what the refusal says
    "--trusted-namespaces": "Remove the variable, or add {} to trustedNamespaces.",
    "--privileged-helper-namespaces": "Add {} to privilegedHelperNamespaces.",
    "is privileged": "Drop `privileged` from the container that has the device.",
    "": "Correct the pod's spec; `hami check` tests it.",
}
_IGNORED_ANNOTATIONS = {  # HAMi v2.11 has these. Each has what to do instead.
    "hami.io/overwrite-env": "Only the operator can exempt a namespace, in trustedNamespaces.",
    "hami.io/overwrite-env-containers": "Only the operator can exempt a namespace, in trustedNamespaces.",
    "hami.io/limit-delivery": "Remove it: limits are always mounted at /overrideEnv too.",
    "huawei.com/enpu-memory-limit": "Under our Ascend plugin, request as much memory as the pod may use.",
}


def check_workloads(
    objects: Sequence[Manifest], ledger: Ledger, release: Release, remarks: list[Remark]
) -> Iterator[Finding]:
    exempt = set(release.value("scheduler.admissionWebhook.whitelistNamespaces") or ())
    for each in objects:
        if each.kind == "Namespace" and WEBHOOK_OPT_OUT in section(each.metadata, "labels").items():
            exempt.add(each.name)
    # The release's own ConfigMaps name every resource, and are checked as configuration.
    others = [each for each in objects if not (each.kind == "ConfigMap" and _is_hamis(each))]
    for workload in find_workloads(others, release.vendors.by_resource, remarks):
        # What a controller has made is reported under the controller's name, so that 100 replicas are one finding.
        kind, name = controller_of(workload.manifest)
        subject = f"{kind} {workload.manifest.namespace or 'default'}/{name}"
        try:
            pod = workload.pod()
        except ManifestError as error:
            remarks.append(Remark(Level.UNREADABLE, workload.manifest.source, f"{subject}: {error}"))
            continue
        if pod.finished:
            continue
        for effect, problem, remedy in _check(pod, workload, release, pod.metadata.namespace in exempt):
            yield Finding(effect, subject, problem, remedy)
        for key in sorted(_IGNORED_ANNOTATIONS.keys() & pod.metadata.annotations.keys()):
            yield Finding(Effect.CHANGED, subject, f"We do not read its annotation {key}.", _IGNORED_ANNOTATIONS[key])
        for warning in unmatched_selectors(pod, release.vendors, ledger):
            yield Finding(Effect.WARNING, subject, f"Its {warning}.", "Correct it, or remove it.")
        if workload.left_out:
            yield Finding(Effect.NOT_CHECKED, subject, workload.left_out, "Or check a dump of its pods.")


def _is_hamis(config_map: Manifest) -> bool:
    component = str(section(config_map.metadata, "labels").get("app.kubernetes.io/component"))
    return component.startswith("hami-") or "device-config.yaml" in section(config_map.content, "data")


def _check(pod: Pod, workload: Workload, release: Release, exempt: bool) -> Iterator[tuple[Effect, str, str]]:
    vendors, rules, namespace = release.vendors, release.rules, pod.metadata.namespace
    if workload.manifest.kind == "Pod" and pod.metadata.uid:  # A running pod is checked as if it were new.
        pod.spec.node_name = ""
    elif forged := sorted(vendors.grant_keys & pod.metadata.annotations.keys()):
        yield Effect.CHANGED, f"Its template has {forged[0]}, which only a scheduler may write.", "Remove it."
    names_devices = any(map(vendors.named_by, pod.containers))
    if not rules.is_ours(pod):
        if names_devices and "volcano" not in (other := pod.spec.scheduler_name):
            remedy = f"If {other} hands out no devices itself, add it to scheduler.takeOverSchedulers."
            yield Effect.CHANGED, f"It asks {other} for devices, and our plugins serve only granted shares.", remedy
        return
    opted_out = exempt or WEBHOOK_OPT_OUT in pod.metadata.labels.items()
    if namespace == release.namespace != "default" and not opted_out:
        opted_out = True
        if names_devices and pod.spec.scheduler_name != rules.scheduler_name:
            problem = "Our webhook skips the release's namespace, so its next pod would get no devices."
            yield Effect.REFUSED, problem, f"Move it, or set its schedulerName to {rules.scheduler_name}."
    before = [{variable.name: variable.value for variable in container.env} for container in pod.containers]
    try:
        asks = False
        if opted_out:
            if not exempt:  # A namespace can opt out of hiding the cards, but a pod cannot.
                hide_cards(PodEdit(pod), vendors, rules)
            if pod.spec.scheduler_name == rules.scheduler_name and (demand := vendors.read_pod_request(pod)).requests:
                protect_others(pod, demand, vendors, rules)
        else:
            asks = admit(PodEdit(pod), vendors, rules).pod_request is not None
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        remedy = next(remedy for cause, remedy in _REMEDIES.items() if cause in str(error))
        problem = re.split("; the operator|: remove the variable", str(error))[0]
        yield Effect.REFUSED, f"Its next pod would be refused: {problem}.", remedy.format(namespace)
        return
    yield from _hidden_cards(pod, workload, before, release)
    if asks:
        yield from _placement(pod)


def _hidden_cards(
    pod: Pod, workload: Workload, before: Sequence[dict[str, str]], release: Release
) -> Iterator[tuple[Effect, str, str]]:
    """Every container without a device is told so. Only those that look as if they use cards are worth a word."""
    spec = section(workload.template, "spec")
    written = [*entries(spec, "initContainers"), *entries(spec, "containers")]
    now = {each.name: {variable.name: variable.value for variable in each.env} for each in pod.containers}
    for container, was in zip(written, before, strict=True):
        name = container.get("name", "")
        suspect = _USES_CARDS.search(f"{container.get('image')} {spec.get('runtimeClassName')}")
        for variable, vendor in release.vendors.hidden.items():
            saw = was[variable] not in ("", "none", "void") if variable in was else suspect
            if saw and now[name].get(variable) == vendor.hide_with:
                remedy = f"If it needs cards, request them, or add {pod.metadata.namespace} to trustedNamespaces."
                yield Effect.CHANGED, f"Container {name} asks for no card, and will no longer see any.", remedy


def _placement(pod: Pod) -> Iterator[tuple[Effect, str, str]]:
    if gang_of(pod):
        problem = "It is in a pod group: if that has a size, no member is bound until all fit."
        yield Effect.CHANGED, problem, "Check the PodGroup's minMember."
    if ((pod.spec.affinity or {}).get("nodeAffinity") or {}).get("preferredDuringSchedulingIgnoredDuringExecution"):
        yield Effect.CHANGED, "Its preferred node affinity will outrank the node policy.", "Remove it if it is stale."
