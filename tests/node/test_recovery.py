"""A node takes placements only while it can serve them, and comes back by itself."""

import asyncio
import shutil
import signal
import struct

import grpc
import pytest
import pytest_asyncio
from prometheus_client.parser import text_string_to_metric_families

from hami_lab import manifests
from hami_lab.manifests import nvidia
from hami_lab.nodes import INVENTORY
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.usage import UsageReader
from hami_sdk.kube.api import path_of
from hami_sdk.proto.node_agent_pb2 import InspectRequest
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentStub
from hami_sdk.service.rpc import connect
from tests.node.rig import share, start_rig
from tests.support.rival import rival_plugin

pytestmark = pytest.mark.asyncio(loop_scope="module")
GPU = "nvidia.com/gpu"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_rig(cluster):
    return await start_rig(cluster, "n1", cards=[{"count": 4}])


@pytest_asyncio.fixture(loop_scope="module")
async def rig(cluster, shared_rig):
    yield shared_rig
    await cluster.delete_pods()
    await cluster.until("the kubelet to be empty", lambda: not shared_rig.kubelet.pods.active)


async def serves(rig, name="probe", memory=1234):
    card, *_ = await rig.cards()
    await rig.cluster.until("healthy devices", lambda: rig.kubelet.devices.healthy(GPU))
    pod = await rig.run(name, nvidia(1, memory), f"{share(card, memory)};")
    assert rig.kubelet.environment(pod)["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{memory}m"
    return pod


async def test_a_deleted_inventory_is_written_again(cluster, rig):
    cards = await rig.cards()
    await cluster.api.annotate(path_of("nodes", name="n1"), {INVENTORY: None})
    assert await rig.cards() == cards


async def test_a_pod_bound_while_the_kubelet_is_down_is_served_when_it_returns(cluster, rig):
    card, *_ = await rig.cards()
    await rig.kubelet.stop()
    await rig.until_annotation_is_gone()
    await rig.bind("p", nvidia(1, 700), f"{share(card, 700)};")
    await rig.kubelet.start()
    assert rig.kubelet.environment(await cluster.until_pod("p", "Running"))["CUDA_DEVICE_MEMORY_LIMIT_0"] == "700m"


@pytest.mark.parametrize("service", ["agent", "plugin"])
async def test_a_stopping_service_withdraws_first_and_still_serves_bound_pods(cluster, rig, service):
    (card, *_), stopping = await rig.cards(), getattr(rig, service)
    await rig.kubelet.stop()  # so that the pod is still waiting when the signal comes
    await rig.bind("p", nvidia(1, 700), f"{share(card, 700)};")
    stopped = asyncio.create_task(stopping.process.stop())

    async def has_the_signal():
        return (await stopping.fetch(f"{stopping.url}/readyz"))[1] == "stopping"

    await cluster.until("the signal", has_the_signal)
    await rig.kubelet.start()
    await cluster.until_pod("p", "Running")
    assert await stopped == 0
    assert INVENTORY not in await rig.annotations()
    await stopping.restart()
    await serves(rig)


async def test_sighup_makes_the_plugin_register_again(cluster, rig):
    await rig.cards()
    before = rig.kubelet.devices.plugins[GPU]
    rig.plugin.process.send(signal.SIGHUP)
    await cluster.until("a new registration", lambda: rig.kubelet.devices.plugins[GPU] is not before)
    await serves(rig)


async def test_allocate_waits_for_an_agent_that_was_killed(cluster, rig):
    card, *_ = await rig.cards()
    await rig.agent.process.kill()
    await rig.bind("p", nvidia(1, 700), f"{share(card, 700)};")
    await rig.agent.restart()
    await cluster.until_pod("p", "Running")


async def test_a_stopping_plugin_waits_for_an_agent_that_was_killed_but_not_for_one_that_drained(cluster, rig):
    card, *_ = await rig.cards()
    await rig.agent.process.kill()
    stopped = asyncio.create_task(rig.plugin.process.stop())
    await cluster.until("the plugin to wait", lambda: "waiting for the node agent" in rig.plugin.process.log())
    await rig.bind("p", nvidia(1, 700), f"{share(card, 700)};")  # The inventory is still on the node.
    await rig.agent.restart()
    await cluster.until_pod("p", "Running")
    assert await stopped == 0
    assert INVENTORY not in await rig.annotations()

    await rig.plugin.restart()
    await rig.agent.process.stop()
    await rig.plugin.process.stop()
    assert rig.plugin.process.log().count("waiting for the node agent") == 1
    await asyncio.gather(rig.agent.restart(), rig.plugin.restart())


async def test_what_old_replies_name_is_back_before_the_plugin_registers(cluster, rig):
    (reply,) = rig.kubelet.replies(await serves(rig))
    await rig.plugin.process.kill()
    await rig.until_annotation_is_gone()
    for folder in rig.lib, rig.lib.parent / "vgpulock":
        shutil.rmtree(folder)
    await cluster.until("the kubelet to notice", lambda: not rig.kubelet.devices.healthy(GPU))
    await rig.plugin.process.start()
    await cluster.until("the plugin to register", lambda: rig.kubelet.devices.healthy(GPU))
    assert all(rig.lib.joinpath(mount.host_path).exists() for mount in reply.mounts)
    (override,) = (rig.lib / "overrides").iterdir()
    assert "CUDA_DEVICE_MEMORY_LIMIT_0=1234m\n" in override.read_text()


async def test_a_silent_plugin_closes_the_node_until_it_speaks_again(cluster, rig):
    await rig.cards()
    rig.plugin.process.send(signal.SIGSTOP)
    try:
        await rig.until_annotation_is_gone()
    finally:
        rig.plugin.process.send(signal.SIGCONT)
    await serves(rig)


async def test_the_node_closes_while_the_driver_is_away(cluster, rig):
    rig.set_cards({"count": 4}, driver=False)
    await rig.until_annotation_is_gone()
    assert "driver is not loaded" in await rig.event("DriverUnavailable")
    await cluster.until("no healthy device", lambda: not rig.kubelet.devices.healthy(GPU))
    rig.set_cards({"count": 4})
    await serves(rig)


async def test_a_lost_card_names_its_tenants_and_the_others_still_serve(cluster, rig):
    lost = (await rig.cards())[3]
    await rig.run("victim", nvidia(1, 100), f"{share(lost, 100)};")
    rig.set_cards({"count": 3}, {"lost": True})
    cards = await rig.cards(lambda cards: "health" not in cards[3])
    assert [card.get("health") for card in cards] == [True, True, True, None]
    assert (
        await rig.event("DeviceUnhealthy", saying="is lost")
        == f"{lost['id']} takes no pods: GPU is lost. Its tenants: default/victim"
    )
    await rig.event("DeviceUnhealthy", "victim")
    await serves(rig)
    rig.set_cards({"count": 4})
    await rig.cards(lambda cards: "health" in cards[3])


async def test_repeated_failures_close_the_node_for_a_while(cluster, rig):
    rig.set_cards({"count": 17})
    slot = "".join(share(card, 100) for card in await rig.cards(lambda cards: len(cards) == 17))
    await cluster.until("the kubelet to know them", lambda: len(rig.kubelet.devices.healthy(GPU)) == 170)
    for name in "abc":
        assert "at most 16 cards" in await rig.refusal(name, nvidia(17, 100), f"{slot};")
    assert "no NVIDIA placements for 2 s" in await rig.event("RepeatedAllocateFailures")
    await serves(rig)
    rig.set_cards({"count": 4})
    await rig.cards(lambda cards: len(cards) == 4)


async def test_a_rival_plugin_closes_the_node_until_it_leaves(cluster, rig):
    await rig.cards()
    async with rival_plugin(rig.kubelet.root / "device-plugins"):
        await rig.until_annotation_is_gone()
        assert "GPU-theirs" in await rig.event("RivalDevicePlugin", saying="rival.sock")
    await serves(rig)


async def test_the_plugins_api_is_not_served_on_the_usage_port(rig):
    async with connect(rig.usage_address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await NodeAgentStub(channel).Inspect(InspectRequest(), timeout=30)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


async def usage_as_the_filter_reads_it(rig):
    """The filter finds an agent by its pod, so one stands in for the agent's process."""
    cluster, (host, _, port) = rig.cluster, rig.usage_address.rpartition(":")
    agent = manifests.container(ports=[{"name": "usage", "containerPort": int(port)}])
    await cluster.create(manifests.pod("agent", containers=[agent], labels={"app": "agent"}, nodeName=rig.name))
    await cluster.until_pod("agent", "Running")
    status = {"podIP": host, "podIPs": [{"ip": host}]}
    await cluster.api.call("PATCH", f"{path_of('pods', 'default', 'agent')}/status", {"status": status})
    return await UsageReader(cluster.api, TimeSlicer(), "default", "app=agent").read([rig.name])


async def test_a_containers_region_shows_in_the_metrics_and_to_the_filter_and_is_given_feedback(cluster, rig):
    pod = await serves(rig)
    region = bytearray(2008953)
    struct.pack_into("<iII", region, 0, 19920718, 1, 2)
    struct.pack_into("<Q", region, 1600, 1234 * 2**20)
    struct.pack_into("<Q", region, 1856 + 8 + 32, 500 * 2**20)
    struct.pack_into("<i", region, 1856 + 1928, 1)
    struct.pack_into("<4i", region, 2008896, 1, 1, 2, 1)
    (file,) = (rig.lib / "containers" / f"{pod['metadata']['uid']}_main").glob("*.cache")
    file.write_bytes(region)

    def switch():
        return struct.unpack_from("<i", file.read_bytes(), 2008900)[0]

    await cluster.until("a container that is alone to be let off its core limit", lambda: switch() == 0)
    samples = {s.name: s for f in text_string_to_metric_families(await rig.agent.metrics()) for s in f.samples}
    used, limit = samples["hami_vgpu_memory_used_bytes"], samples["hami_vgpu_memory_limit_bytes"]
    assert (used.value, limit.value) == (500 * 2**20, 1234 * 2**20)
    assert used.labels == {
        "namespace": "default",
        "pod": "probe",
        "container": "main",
        "vdevice_index": "0",
        "device_uuid": (await rig.cards())[0]["id"],
        "zone": "vGPU",
    }
    (reading,) = (each for each in await usage_as_the_filter_reads_it(rig) if each.pod)
    assert (reading.card_id, reading.pod, reading.memory) == (used.labels["device_uuid"], "probe", 500)
    await rig.agent.process.stop()
    assert switch() == 1
