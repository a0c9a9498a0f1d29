"""A node that another vendor's own device plugin would serve. The lab plays that plugin's last step."""

from collections.abc import Collection

from hami_lab.cluster import Cluster
from hami_lab.manifests import Json
from hami_lab.simulated.pods import PodRunner, keep_trying
from hami_sdk.kube.api import path_of
from hami_sdk.model.objects import Node, Pod
from hami_sdk.wire.keys import BIND_PHASE, NODE_LOCK
from hami_sdk.wire.lock import NodeLock


async def add_vendor_node(cluster: Cluster, node: Json) -> None:
    """Creates the node, which carries its inventory."""
    play_device_plugins(cluster, [(await cluster.create(node))["metadata"]["name"]])


def play_device_plugins(cluster: Cluster, nodes: Collection[str]) -> None:
    """Each pod that is bound to one of those nodes has its lock released, and then runs."""
    api = cluster.api

    async def finish_allocation(pod: Pod) -> None:
        meta, node_path = pod.metadata, path_of("nodes", name=pod.spec.node_name)
        if BIND_PHASE in meta.annotations:
            served = {"metadata": {"uid": meta.uid, "annotations": {BIND_PHASE: "success"}}}
            await keep_trying(api, "PATCH", path_of("pods", meta.namespace, meta.name), served)
        current = await api.get(node_path, Node)
        if current and (text := current.metadata.annotations.get(NODE_LOCK)):
            lock = NodeLock.decode(text)
            if (lock.namespace, lock.pod) == (meta.namespace, meta.name):
                await keep_trying(api, "PATCH", node_path, {"metadata": {"annotations": {NODE_LOCK: None}}})

    cluster.spawn(PodRunner(api, nodes, finish_allocation).run())
