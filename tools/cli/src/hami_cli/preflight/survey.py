"""The cluster's objects, from its API server."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from urllib.parse import urlencode

import msgspec

from hami_cli.manifests.files import Level, Manifest, Remark
from hami_cli.preflight.release import Release
from hami_sdk.kube.api import Api, ApiError, path_of

_SOURCE = "the cluster"
_PAGE_SIZE = 500
_OF_THE_RELEASE = {"labelSelector": "app.kubernetes.io/component in (hami-scheduler,hami-device-plugin)"}
_KINDS = [
    *((kind, "/api/v1", {}) for kind in ("Namespace", "Node", "Pod")),
    ("ConfigMap", "/api/v1", _OF_THE_RELEASE),
    *((kind, "/apis/apps/v1", {}) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    *((kind, "/apis/batch/v1", {}) for kind in ("Job", "CronJob")),
]
# These are read where they are installed, since they may have no pod at the moment.
_OPTIONAL_KINDS = {
    "serving.kserve.io": ("InferenceService", "LLMInferenceService", "ServingRuntime", "ClusterServingRuntime"),
    "ray.io": ("RayCluster", "RayService"),
    "kubeflow.org": ("Notebook", "PyTorchJob", "TFJob", "MPIJob"),
    "trainer.kubeflow.org": ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"),
    "leaderworkerset.x-k8s.io": ("LeaderWorkerSet",),
    "jobset.x-k8s.io": ("JobSet",),
    "argoproj.io": ("CronWorkflow", "WorkflowTemplate", "ClusterWorkflowTemplate"),
    "batch.volcano.sh": ("Job",),
}


def read_cluster(kubeconfig: str, context: str, release: Release, remarks: list[Remark]) -> list[Manifest]:
    return asyncio.run(_read_cluster(kubeconfig, context, release, remarks))


async def _read_cluster(kubeconfig: str, context: str, release: Release, remarks: list[Remark]) -> list[Manifest]:
    from hami_sdk.kube.client import Client

    api, objects = await Client.connect(timeout=60, file=kubeconfig, context=context or None), list[Manifest]()
    try:
        for kind, group, selector in _KINDS:
            objects += [each async for each in _list(api, kind, group, selector)]
        optional: list[tuple[str, str, dict[str, str]]] = [("ResourceQuota", "/api/v1", {})]
        if name := release.external_node_config:
            fields = f"metadata.name={name},metadata.namespace={release.namespace}"
            optional.append(("ConfigMap", "/api/v1", {"fieldSelector": fields}))
        for group in msgspec.json.decode(await api.call("GET", "/apis"))["groups"]:
            for kind in _OPTIONAL_KINDS.get(group["name"], ()):
                optional += ((kind, f"/apis/{version['groupVersion']}", {}) for version in group["versions"])
        objects += await _list_optional(api, optional, remarks)
    finally:
        await api.close()
    return objects


async def _list_optional(
    api: Api, kinds: list[tuple[str, str, dict[str, str]]], remarks: list[Remark]
) -> list[Manifest]:
    """A kind is read in the first of its group's versions that has it."""
    objects, done = list[Manifest](), set[str]()
    for kind, group, selector in kinds:
        if kind in done:
            continue
        try:
            objects += [each async for each in _list(api, kind, group, selector)]
        except ApiError as error:
            if error.status == 404:
                continue
            remarks.append(Remark(Level.NOT_CHECKED, _SOURCE, f"its {kind}s could not be listed: {error}"))
        done.add(kind)
    return objects


async def _list(api: Api, kind: str, group: str, selector: Mapping[str, str]) -> AsyncIterator[Manifest]:
    path, next_page = path_of(f"{kind.lower()}s", group=group), ""
    while True:
        query = urlencode({"limit": _PAGE_SIZE, "continue": next_page, **selector})
        page = msgspec.json.decode(await api.call("GET", f"{path}?{query}"))
        for item in page["items"] or ():
            yield Manifest(_SOURCE, item | {"kind": kind, "apiVersion": page["apiVersion"]})
        if not (next_page := page["metadata"].get("continue", "")):
            return
