"""From a real process's cgroup to an eviction, under the real kubelet. Each card has 24,576 MiB."""

import asyncio
import json

import pytest
import pytest_asyncio

from tests.insight import lab
from tests.kubelet.measured_node import open_measured_node, why_no_measured_node

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def node():
    if why_not := why_no_measured_node():
        pytest.skip(why_not)
    async with open_measured_node("--overrun-after=1s", plugin_flags=["--scan-interval=300ms"]) as node:
        yield node


async def hami(node, *arguments):
    flags = f"--filter-address={node.hami.filter_address}", "--json"
    return json.loads(await lab.hami("", *arguments, *flags))


async def test_a_pod_over_its_share_stays_until_it_harms_its_neighbour_who_is_never_evicted(node):
    for name, memory in ("greedy", 4000), ("modest", 12_000):
        await node.create_pod(name, memory)
    for name in "greedy", "modest":
        await node.until_running(name)
    await node.use(greedy=(12_000, 80), modest=(1000, 0))

    assert "uses 12,000 MiB, with a share of 4,000 MiB" in await node.event("greedy", "MemoryOverShare")
    assert (
        'container="main",device_uuid="GPU-00000000-0000-0000-0000-000000000000",namespace="default",pod="greedy"'
        in (await node.node.agent.metrics())
    )
    pods = (await hami(node, "top", "pods"))["items"]
    assert [(pod["name"], pod["used_memory"], pod["used_cores"]) for pod in pods] == [
        ("greedy", 12_000, 80),
        ("modest", 1000, 0),
    ]
    await asyncio.sleep(5)  # One more report comes.
    assert (await node.cluster.pods()).keys() == {"greedy", "modest"}

    await node.use(greedy=(20_000, 80))
    assert "lack 7,424 MiB" in await node.event("greedy", "EvictedOverShare")

    async def only_the_neighbour_is_left():
        return (await node.cluster.pods()).keys() == {"modest"}

    await node.cluster.until("the pod to end", only_the_neighbour_is_left)
    assert "deletionTimestamp" not in (await node.cluster.pod("modest"))["metadata"]


async def test_a_foreign_process_closes_its_memory_to_new_pods_until_it_ends(node):
    process = await node.start_foreign_process("miner", card=1)
    await node.use(miner=(20_000, 100))
    await node.event(node.machine.name, "UnbookedMemory")

    await node.create_pod("large", 5000, card=1)
    await node.create_pod("small", 4576, card=1)
    await node.cluster.until_pod("large", "Unschedulable")
    await node.cluster.until_pod("small", "Running")
    (note,) = (await hami(node, "explain", "default/large"))["notes"]
    assert "#1, 20,000 MiB are used outside Kubernetes, by sleep (pid " in note

    await process.kill()
    await node.cluster.until_pod("large", "Running")
