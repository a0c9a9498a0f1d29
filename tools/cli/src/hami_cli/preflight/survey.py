"""The cluster's objects, from its API server or from a dump."""

import asyncio
from collections.abc import Sequence
from urllib.parse import urlencode

import msgspec

from hami_cli.manifests import Manifest, ManifestError, read_manifests
from hami_sdk.kube.api import path_of

_PAGE_SIZE = 500
_OF_THE_RELEASE = {"labelSelector": "app.kubernetes.io/component in (hami-scheduler,hami-device-plugin)"}
_KINDS = [
    *((kind, "/api/v1", {}) for kind in ("Namespace", "Node", "Pod")),
    ("ConfigMap", "/api/v1", _OF_THE_RELEASE),
    *((kind, "/apis/apps/v1", {}) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    *((kind, "/apis/batch/v1", {}) for kind in ("Job", "CronJob")),
]


def read_dumps(paths: Sequence[str]) -> list[Manifest]:
    if not (objects := list(read_manifests(paths))):  # The command before a pipe may have failed.
        raise ManifestError(f"there is no Kubernetes object in {', '.join(paths)}")
    return objects


def read_cluster(kubeconfig: str, context: str) -> list[Manifest]:
    return asyncio.run(_read_cluster(kubeconfig, context))


async def _read_cluster(kubeconfig: str, context: str) -> list[Manifest]:
    from hami_sdk.kube.client import Client

    api, objects = await Client.connect(timeout=60, file=kubeconfig, context=context or None), list[Manifest]()
    try:
        for kind, group, selector in _KINDS:
            path, next_page = path_of(f"{kind.lower()}s", group=group), ""
            while True:
                query = urlencode({"limit": _PAGE_SIZE, "continue": next_page, **selector})
                page = msgspec.json.decode(await api.call("GET", f"{path}?{query}"))
                objects += (Manifest("the cluster", item | {"kind": kind}) for item in page["items"] or ())
                if not (next_page := page["metadata"].get("continue", "")):
                    break
    finally:
        await api.close()
    return objects
