"""Pods that a real API server stores, and that are hard to read back."""

import asyncio
import json
import os

import pytest

from hami_lab.manifests import container, pod
from hami_sdk.core.objects import Pod
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not os.environ.get("HAMI_FUZZ"), reason="the API server is slow to store the deep one"),
]
DEPTH = 9994  # as deep as the API server reads


async def test_neither_the_longest_pod_nor_the_deepest_stops_a_watch_or_a_list(cluster):
    seen = {}
    watch = Watch(cluster.api, path_of("pods"), Pod, lambda each: seen.update({each.metadata.name: each}), print)
    running = asyncio.create_task(watch.run())
    await watch.synced.wait()

    value = "<" * 1_400_000  # which comes back as 8 MB
    await cluster.create(pod("long", containers=[container(env=[{"name": "A", "value": value}])]))
    await cluster.create(pod("deep", annotations={"brackets": '"{[\\'}))
    entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "HERE"}
    fields = '{"f:}":' * DEPTH + "{}" + "}" * DEPTH
    patch = cluster.write("patch", json.dumps({"metadata": {"managedFields": [entry]}}).replace('"HERE"', fields))
    await cluster.kubectl("patch", "pod", "deep", "--type=merge", f"--patch-file={patch}")
    await cluster.create(pod("last"))

    async def saw_all():
        return running.result() if running.done() else "last" in seen

    await cluster.until("the watch to pass them", saw_all)
    watched = dict(seen)
    seen.clear()
    await asyncio.wait([asyncio.create_task(watch.relist()), running], return_when=asyncio.FIRST_COMPLETED)
    running.cancel()
    assert seen == watched and seen["long"].spec.containers[0].env[0].value == value
    assert seen["deep"] == await cluster.api.get(path_of("pods", "default", "deep"), Pod)
    assert seen["deep"].metadata.annotations == {"brackets": '"{[\\'} and seen["deep"].spec.containers
