"""The Queue resource on a lab's cluster, which has no chart to install it."""

from importlib.resources import files
from typing import Any

import yaml

from hami_lab.cluster import Cluster
from hami_lab.manifests import Json
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.queues import QUEUE_GROUP, QUEUES_API

QUEUES = path_of("queues", group=QUEUES_API)


def queue(name: str, **spec: Any) -> Json:
    """`spec` is spelled as in a manifest. By default the queue has the namespace of its own name."""
    kind = {"apiVersion": QUEUES_API.removeprefix("/apis/"), "kind": "Queue"}
    return {**kind, "metadata": {"name": name}, "spec": {"namespaces": [name], **spec}}


async def install_queue_crd(cluster: Cluster) -> None:
    spec = yaml.safe_load(files("hami_lab").joinpath("queue-crd.yaml").read_text())
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    await cluster.create({**kind, "metadata": {"name": f"queues.{QUEUE_GROUP}"}, "spec": spec})

    async def is_served() -> bool:
        try:
            return bool(await cluster.api.call("GET", QUEUES))
        except ApiError:
            return False

    await cluster.until("the API server to serve Queues", is_served)
