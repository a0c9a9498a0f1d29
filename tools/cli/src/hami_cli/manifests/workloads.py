"""The pods that each object would make. An object that names our resources elsewhere is reported as not checked."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from hami_cli.manifests import argo, batch, kserve, kubeflow
from hami_cli.manifests.claims import with_inline_claims
from hami_cli.manifests.files import Json, Level, Manifest, ManifestError, Remark, typed
from hami_cli.manifests.templates import NotAmongTheFiles, PodSet, Reader, entries, find_templates, section
from hami_sdk.model.objects import Pod

# The keys are the API group and the kind. Every other kind is searched for pod templates.
_READERS: dict[tuple[str, str], Reader] = {
    ("", "ReplicationController"): batch.replicated,
    **{("apps", kind): batch.replicated for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
    ("batch", "Job"): batch.job,
    ("batch", "CronJob"): batch.cron_job,
    ("batch.volcano.sh", "Job"): batch.volcano_job,
    ("jobset.x-k8s.io", "JobSet"): batch.job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): batch.leader_worker_set,
    **{("ray.io", kind): batch.ray for kind in ("RayCluster", "RayJob", "RayService")},
    ("serving.kserve.io", "InferenceService"): kserve.inference_service,
    ("serving.kserve.io", "LLMInferenceService"): kserve.llm_inference_service,
    ("serving.kserve.io", "LLMInferenceServiceConfig"): kserve.llm_inference_service,
    ("serving.kserve.io", "ServingRuntime"): kserve.serving_runtime,
    ("serving.kserve.io", "ClusterServingRuntime"): kserve.serving_runtime,
    ("trainer.kubeflow.org", "TrainJob"): kubeflow.train_job,
    ("kubeflow.org", "Experiment"): kubeflow.experiment,
    **{
        ("argoproj.io", kind): argo.workflow
        for kind in ("Workflow", "CronWorkflow", "WorkflowTemplate", "ClusterWorkflowTemplate")
    },
}
_GROUP_OF = {kind: group for group, kind in reversed(_READERS)}  # This is for a manifest with no `apiVersion`.
# These kinds hold templates for other objects, and make no pod themselves.
_MAKE_NO_PODS = ("PodTemplate", "ControllerRevision", "Workload", "LLMInferenceServiceConfig")
_MAKE_NO_PODS_ENDINGS = ("Runtime", "WorkflowTemplate")
# These kinds and fields may name our resources without asking for them.
_ASK_FOR_NOTHING = (
    "Node",
    "ResourceQuota",
    "Event",
    "CustomResourceDefinition",
    "PodGroup",
    "Queue",
    "PrometheusRule",
    "DeviceClass",
    "ResourceSlice",
)
_ALSO_READ = ("Pod", "Namespace", "PriorityClass", "ResourceClaim", "ResourceClaimTemplate")
_SPELLINGS = {kind.lower(): kind for kind in (*_GROUP_OF, *_ASK_FOR_NOTHING, *_ALSO_READ)}
_NOT_REQUESTS = ("metadata", "status", "tolerations", "taints", "affinity", "nodeSelector", "managedResources")


class Workload(NamedTuple):
    """One pod, or one template of pods."""

    manifest: Manifest
    role: str  # It is empty unless the object has several templates.
    replicas: int  # This many run at once. For a DaemonSet it is 1.
    template: Json  # It has `metadata` and `spec`.
    left_out: str = ""  # These two are as in PodSet.
    about_count: str = ""

    def pod(self, default_namespace: str = "default") -> Pod:
        """A fresh one. Raises ManifestError for a field of the wrong type."""
        try:
            pod = typed(self.template, Pod)
        except msgspec.ValidationError as error:
            advice = "; put the value in quotes" if str(error).startswith("Expected `str`") else ""
            raise ManifestError(f"{error}{advice}".replace("`$.", "`")) from error
        pod.metadata.name, pod.metadata.namespace = self.manifest.name, self.manifest.namespace or default_namespace
        return pod


def find_workloads(
    manifests: Sequence[Manifest], resources: Collection[str], remarks: list[Remark], default_namespace: str = "default"
) -> list[Workload]:
    """`resources` are the names of ours. Adds a remark for each object that could not be read in full."""
    by_name = {(each.kind, each.namespace, each.name): each.content for each in manifests if each.kind != "Pod"}

    def lookup(namespace: str, kind: str, name: object) -> Json:
        return by_name.get((kind, namespace or default_namespace, str(name))) or by_name.get((kind, "", str(name)), {})

    finder, found = _MentionFinder(resources), list[Workload]()
    for manifest in manifests:
        if (meant := _SPELLINGS.get(manifest.kind.lower(), manifest.kind)) != manifest.kind:
            text = f"{manifest.title}: Kubernetes knows no such kind; did you mean {meant}?"
            remarks.append(Remark(Level.UNREADABLE, manifest.source, text))
        elif manifest.kind == "Pod":
            found.append(Workload(manifest, "", 1, manifest.content))
        elif manifest.kind not in _ASK_FOR_NOTHING:
            try:
                pod_sets = list(_reader_of(manifest)(manifest.content, partial(lookup, manifest.namespace)))
                found += _as_workloads(manifest, pod_sets)
                level, text = Level.NOT_CHECKED, finder.outside(pod_sets, manifest.content)
            except NotAmongTheFiles as missing:
                level, text = Level.NOT_CHECKED, f"its pods are those of {missing}, which is not among the files"
            except ManifestError as error:
                level, text = Level.UNREADABLE, str(error)
            except RecursionError:
                level, text = Level.UNREADABLE, "it is nested too deeply"
            if text:
                remarks.append(Remark(level, manifest.source, f"{manifest.title}: {text}"))
    return [
        each._replace(template=with_inline_claims(each.template, partial(lookup, each.manifest.namespace)))
        for each in found
    ]


def _reader_of(manifest: Manifest) -> Reader:
    version = manifest.content.get("apiVersion")
    group = str(version).rpartition("/")[0] if version else _GROUP_OF.get(manifest.kind, "")
    return _READERS.get((group, manifest.kind), lambda content, _: find_templates(content))


def _as_workloads(manifest: Manifest, pod_sets: Sequence[PodSet]) -> Iterator[Workload]:
    makes_pods = not (manifest.kind in _MAKE_NO_PODS or manifest.kind.endswith(_MAKE_NO_PODS_ENDINGS))
    for index, pods in enumerate(pod_sets):
        role = (pods.role or str(index)) if len(pod_sets) > 1 else ""
        yield Workload(
            manifest, role, pods.replicas if makes_pods else 0, pods.template, pods.left_out, pods.about_count
        )


def controller_of(manifest: Manifest) -> tuple[str, str]:
    """Returns the kind and name of what made the object, or else its own. A Deployment hides its ReplicaSet."""
    owner = next((each for each in entries(manifest.metadata, "ownerReferences") if each.get("controller")), {})
    kind, name = str(owner.get("kind", manifest.kind)), str(owner.get("name", manifest.name))
    if kind == "ReplicaSet" and (suffix := section(manifest.metadata, "labels").get("pod-template-hash")):
        return "Deployment", name.removesuffix(f"-{suffix}")
    return kind, name


class _MentionFinder:
    """Finds our resources in an object: as a key, as a whole value, or as a key within text."""

    def __init__(self, resources: Collection[str]) -> None:
        self._resources = resources
        self._within_text = re.compile(rf"""({"|".join(map(re.escape, resources))})\\?["']?\s*[:=]""")

    def outside(self, pod_sets: Sequence[PodSet], content: Json) -> str:
        """Returns a sentence about the first mention that is in none of the pod sets, or ""."""
        read = {id(part) for pods in pod_sets for part in pods.read_from}
        for resource, path in self._mentions(content, "", read):
            return f"it names {resource} in `{path.lstrip('.')}`, which cannot be read as a pod spec"
        return ""

    def _mentions(self, value: Any, path: str, read: set[int]) -> Iterator[tuple[str, str]]:
        if id(value) in read:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                if key in self._resources:
                    yield key, path
                elif key not in _NOT_REQUESTS:
                    yield from self._mentions(item, f"{path}.{key}", read)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._mentions(item, f"{path}[{index}]", read)
        elif isinstance(value, str):
            if value in self._resources:
                yield value, path
            elif match := self._within_text.search(value):
                yield match[1], path
