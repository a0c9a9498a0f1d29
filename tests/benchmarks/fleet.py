"""Nodes and running pods in a real API server."""

import random

from hami_lab.manifests import IMAGE
from tests.benchmarks import cases
from tests.benchmarks.subjects import in_parallel
from tests.support.builders import gpu, pod_json
from tests.support.live import as_manifest


def storable(pod, **spec):
    for container in pod["spec"]["containers"] + pod["spec"]["initContainers"]:
        container["image"] = IMAGE
    del pod["metadata"]["uid"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        **pod,
        "spec": pod["spec"] | {"terminationGracePeriodSeconds": 0, **spec},
    }


def running_pod(node, rng, card=None, **fields):
    memory, cores = rng.randrange(1000, 16000), rng.choice([0, 10, 20])
    grant = f"{node}-{rng.randrange(8) if card is None else card},NVIDIA,{memory},{cores}:;"
    annotations = {"hami.io/vgpu-node": node, "hami.io/vgpu-devices-allocated": grant, "hami.io/bind-phase": "success"}
    return storable(pod_json(gpu(1, memory, cores), annotations=annotations, **fields), nodeName=node)


async def create_fleet(cluster, options):
    """Returns the nodes' names."""
    names, rng = [f"n{i:05}" for i in range(options.nodes)], random.Random(options.seed)
    await in_parallel(cluster.create, (as_manifest(cases.h100s(name)) for name in names))

    async def add_tenants(node):
        for number in range(options.tenants):
            card = number % 8 if options.tenants > 8 else None  # so that none is overbooked
            await cluster.create(running_pod(node, rng, card, name=f"{node}-{number}", schedulerName="hami-scheduler"))

    await in_parallel(add_tenants, names)
    return names
