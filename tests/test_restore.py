"""A real etcd is restored while the filter and a node agent keep running."""

import asyncio
import re
import shutil
import signal

import pytest

from hami_lab.manifests import nvidia, pod
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from hami_sdk.kube.api import path_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def version_of(cluster):
    return int((await cluster.read(path_of("namespaces")))["metadata"]["resourceVersion"])


async def test_a_revived_pod_keeps_its_card_though_the_versions_have_overtaken_the_old_ones(cluster):
    hami, node = await asyncio.gather(start_hami(cluster), add_nvidia_node(cluster, "n1", cards(1, memory=10000)))
    etcd, api_server = cluster.processes["etcd"], cluster.processes["kube-apiserver"]
    data, backup = cluster.folder / "etcd", cluster.folder / "backup"
    await cluster.create(pod("old", nvidia(1, 6000)))
    await cluster.until_pod("old", "Running")
    etcd.send(signal.SIGSTOP)
    shutil.copytree(data, backup)
    etcd.send(signal.SIGCONT)
    await cluster.delete_pods("old")
    await cluster.create(pod("lost", nvidia(1, 5000)))
    await cluster.until_pod("lost", "Running")
    last_version = await version_of(cluster)

    frozen = [hami.filter.process, node.agent.process]
    for process in frozen:
        process.send(signal.SIGSTOP)
    for process in hami.scheduler, api_server, etcd:
        await process.kill()
    shutil.rmtree(data)
    backup.rename(data)
    await etcd.start(), await api_server.start()
    await cluster.api_server_ready()
    while (version := await version_of(cluster)) < last_version + 20:
        await cluster.add_namespace(f"later-{version}")
    for process in frozen:
        process.send(signal.SIGCONT)
    await hami.scheduler.start()

    async def is_refused():
        return any("CardInsufficientMemory" in event["message"] for event in await cluster.events("new"))

    await cluster.create(pod("new", nvidia(1, 7000)))
    await cluster.until("the new pod to be refused", is_refused)
    assert "nodeName" not in (await cluster.pod("new"))["spec"]
    metrics = await hami.filter.metrics()
    booked = re.findall(r'^hami_vgpu_memory_allocated_bytes.*\bpod="(\w+)"', metrics, re.MULTILINE)
    assert booked == ["old"]
    await cluster.delete_pods("old")
    # An agent that still counted the lost pod would refuse this one.
    running = await cluster.until_pod("new", "Running")
    assert (await node.environment(running))["CUDA_DEVICE_MEMORY_LIMIT_0"] == "7000m"
