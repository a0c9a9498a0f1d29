"""What admission would do to each workload's next pod."""

import re
from collections.abc import Iterator, Sequence

from hami_cli.manifests import Json, Manifest, ManifestError, Workload, workloads
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.release import Release
from hami_sdk.admission.admit import Forbidden, admit, hide_cards, protect_others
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


def check_workloads(objects: Sequence[Manifest], release: Release) -> Iterator[Finding]:
    exempt = set(release.value("scheduler.admissionWebhook.whitelistNamespaces") or ())
    for _, each in objects:
        if each["kind"] == "Namespace" and WEBHOOK_OPT_OUT in (each["metadata"].get("labels") or {}).items():
            exempt.add(each["metadata"]["name"])
    for subject, workload in _distinct(objects):
        try:
            pod = workload.pod()
        except ManifestError as error:
            raise ManifestError(f"{workload.source}: {subject}: {error}") from error
        if not pod.finished:
            for effect, problem, remedy in _check(pod, workload, release, pod.metadata.namespace in exempt):
                yield Finding(effect, subject, problem, remedy)


def _distinct(objects: Sequence[Manifest]) -> Iterator[tuple[str, Workload]]:
    """What a controller has made is reported under the controller's name, so that 100 replicas are one finding."""
    for manifest in objects:
        metadata = manifest.content.get("metadata") or {}
        owner: Json = next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), {})
        for workload in workloads([manifest]):
            kind, name = owner.get("kind", workload.kind), owner.get("name", workload.name)
            if kind == "ReplicaSet" and (suffix := (metadata.get("labels") or {}).get("pod-template-hash")):
                kind, name = "Deployment", name.removesuffix(f"-{suffix}")
            yield f"{kind} {workload.namespace or 'default'}/{name}", workload


def _check(pod: Pod, workload: Workload, release: Release, exempt: bool) -> Iterator[tuple[Effect, str, str]]:
    vendors, rules, namespace = release.vendors, release.rules, pod.metadata.namespace
    if workload.kind == "Pod" and pod.metadata.uid:  # A running pod is checked as if it were new.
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
    spec = workload.template["spec"]
    written = [*(spec.get("initContainers") or ()), *spec["containers"]]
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
