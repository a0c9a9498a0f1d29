"""Pods that a real API server stores, and that are hard to read back."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest

from hami_lab.manifests import container, pod
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not os.environ.get("HAMI_FUZZ"), reason="the API server is slow to store the deep one"),
]
LONG = "<" * 1_400_000  # which comes back as 8 MB
DEPTH = 9994  # as deep as the API server reads


@asynccontextmanager
async def watching(cluster):
    """Enters once it has listed. An error in the watch ends the block."""
    seen = {}
    watch = Watch(cluster.api, path_of("pods"), Pod, lambda each: seen.update({each.metadata.name: each}), print)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(watch.run())
        await watch.synced.wait()
        yield seen
        running.cancel()


async def store_odd_pods(cluster):
    await cluster.create(pod("long", containers=[container(env=[{"name": "A", "value": LONG}])]))
    await cluster.create(pod("deep", annotations={"brackets": '"{[\\'}))
    entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "HERE"}
    fields = '{"f:}":' * DEPTH + "{}" + "}" * DEPTH
    patch = cluster.write("patch", json.dumps({"metadata": {"managedFields": [entry]}}).replace('"HERE"', fields))
    await cluster.kubectl("patch", "pod", "deep", "--type=merge", f"--patch-file={patch}")
    await cluster.create(pod("last"))


async def test_neither_the_longest_pod_nor_the_deepest_stops_a_watch_or_a_list(cluster):
    async with watching(cluster) as watched:
        await store_odd_pods(cluster)
        await cluster.until("the watch to pass them", lambda: "last" in watched)
    async with watching(cluster) as listed:
        assert listed == watched and listed["long"].spec.containers[0].env[0].value == LONG
    assert listed["deep"] == await cluster.api.get(path_of("pods", "default", "deep"), Pod)
    assert listed["deep"].metadata.annotations == {"brackets": '"{[\\'} and listed["deep"].spec.containers
