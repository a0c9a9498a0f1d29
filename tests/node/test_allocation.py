"""Each container gets the share that it was granted, or fails with the cause."""

import asyncio
import json
from pathlib import Path

import pytest
import pytest_asyncio

from hami_lab.manifests import container, nvidia
from hami_sdk.kube.api import path_of
from tests.node.rig import ALLOCATED, PENDING, PHASE, share, start_rig

pytestmark = pytest.mark.asyncio(loop_scope="module")
LIMIT = "CUDA_DEVICE_MEMORY_LIMIT_0"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_rig(cluster):
    config = {"nodeconfig": [{"name": "n1", "devicesplitcount": 20, "memoryfactor": 100}]}
    return await start_rig(cluster, "n1", f"--node-config-file={cluster.write('config.json', config)}")


@pytest_asyncio.fixture(loop_scope="module")
async def rig(cluster, shared_rig):
    yield shared_rig
    await cluster.delete_pods()
    await cluster.until("the kubelet to be empty", lambda: not shared_rig.kubelet.pods.active)


async def test_the_inventory_is_hamis_and_asks_for_no_lock(cluster, rig):
    first, second = await rig.cards()
    assert first == {
        "id": first["id"],
        "count": 20,
        "devmem": 40960,
        "devcore": 100,
        "type": "NVIDIA A100-SXM4-40GB",
        "mode": "hami-core",
        "health": True,
        "custominfo": {"memoryFactor": 100, "lockFree": True},
    }
    assert second["index"] == 1
    listed = rig.kubelet.devices.healthy("nvidia.com/gpu")
    assert listed == [f"{card['id']}-{slot}" for card in (first, second) for slot in range(20)]


async def test_a_container_gets_its_limits_and_the_pod_records_it(cluster, rig):
    a, b = await rig.cards()
    pod = await rig.run("p", nvidia(2, 3000, 30), f"{share(b, 3000, 30)}{share(a, 3000, 30)};")
    uid, (reply,) = pod["metadata"]["uid"], rig.kubelet.replies(pod)
    limits = {
        LIMIT: "3000m",
        "CUDA_DEVICE_MEMORY_LIMIT_1": "3000m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{rig.lib}/{uid}.cache",
        "CUDA_REDIRECT": f"{rig.lib}/libvgpu.so",
        "GPU_CORE_UTILIZATION_POLICY": "default",
    }
    assert dict(reply.envs) == limits | {"NVIDIA_VISIBLE_DEVICES": f"{b['id']},{a['id']}", "LIBCUDA_LOG_LEVEL": "1"}
    mounts = {mount.container_path: (Path(mount.host_path), mount.read_only) for mount in reply.mounts}
    assert mounts[str(rig.lib)] == (rig.lib / "containers" / f"{uid}_main", False)
    override, read_only = mounts["/overrideEnv"]
    assert read_only and dict(line.split("=") for line in override.read_text().split()) == limits
    assert mounts["/etc/ld.so.preload"][0].read_text() == f"{rig.lib}/libvgpu.so\n"
    assert mounts[f"{rig.lib}/libvgpu.so"][0].read_text().startswith("A stand-in")
    meta = pod["metadata"]
    assert (meta["annotations"][PHASE], meta["annotations"][PENDING]) == ("success", ";")
    assert meta["labels"]["hami.io/vgpu-node"] == "n1"

    await cluster.delete_pods("p")
    await cluster.until("its files to go", lambda: not (override.exists() or mounts[str(rig.lib)][0].exists()))


async def test_a_burst_is_served_without_mixing_up_pods_or_writing_to_the_node(cluster, rig):
    cards = await rig.cards()
    await cluster.until("allocatable", lambda: not rig.kubelet.devices.changed.is_set())
    before = await rig.annotations(), rig.agent.process.log().count("node annotations")
    sizes = {f"burst-{n}": (cards[n % 2], 100 * (n + 1)) for n in range(30)}
    pods = await asyncio.gather(*(rig.run(n, nvidia(1, m), f"{share(c, m)};") for n, (c, m) in sizes.items()))
    ids = {each.pod: each.ids for each in rig.kubelet.devices.allocations}
    for pod, (card, memory) in zip(pods, sizes.values(), strict=True):
        environment = rig.kubelet.environment(pod)
        assert (environment[LIMIT], environment["NVIDIA_VISIBLE_DEVICES"]) == (f"{memory}m", card["id"])
    on_their_card = [
        ids[p["metadata"]["uid"]][0].rpartition("-")[0] in p["metadata"]["annotations"][ALLOCATED] for p in pods
    ]
    assert sum(on_their_card) > 20  # by chance it would be half; on a busy machine some advice comes too late
    assert (await rig.annotations(), rig.agent.process.log().count("node annotations")) == before


@pytest.mark.parametrize("empty_slot", [";", ""], ids=["every slot", "as HAMi writes it"])
async def test_init_containers_and_sidecars_get_their_own_slots(cluster, rig, empty_slot):
    card, _ = await rig.cards()
    inits = [
        container("cpu"),
        container("init", nvidia(1, 900)),
        container("side", nvidia(1, 200), restartPolicy="Always"),
    ]
    slots = f"{empty_slot}{share(card, 900)};{share(card, 200)};{share(card, 300)};"
    pod = await rig.run("p", nvidia(1, 300), slots, initContainers=inits)
    assert [rig.kubelet.environment(pod, name)[LIMIT] for name in ("init", "side", "main")] == ["900m", "200m", "300m"]
    assert pod["metadata"]["annotations"][PHASE] == "success"


@pytest.mark.parametrize("granted", [250, 300], ids=["as asked", "rounded to the chunk"])
async def test_the_limit_is_the_granted_figure_on_a_node_with_a_chunk(cluster, rig, granted):
    card, _ = await rig.cards()
    pod = await rig.run("p", nvidia(1, 250), f"{share(card, granted)};")
    assert rig.kubelet.environment(pod)[LIMIT] == f"{granted}m"


@pytest.mark.parametrize(
    ("slots", "annotations", "cause"),
    [
        ("", {}, "no scheduler granted it"),
        ("{card},NVIDIA,1000,10:;", {"hami.io/vgpu-node": "other"}, "no scheduler granted it"),
        ("{card},NVIDIA,1000,10:;", {PHASE: "success"}, "not 'allocating'"),
        ("{card},NVIDIA,9000,10:;", {}, "memory 9000 and cores 10"),
        ("{card},NVIDIA,0,10:;", {}, "memory 0 and"),
        ("{card},NVIDIA,1000,0:;", {}, "and cores 0"),
        ("{card},NVIDIA,1000,10:{card},NVIDIA,1000,10:;", {}, "has 2 shares"),
        ("{card},NVIDIA,-1,10:;", {}, "not a whole number"),
    ],
)
async def test_a_grant_that_disagrees_with_its_pod_gets_nothing(cluster, rig, slots, annotations, cause):
    card, _ = await rig.cards()
    assert cause in await rig.refusal("bad", nvidia(1, 1000, 10), slots.format(card=card["id"]), annotations)
    await rig.event("AllocationFailed", "bad", cause)
    assert rig.kubelet.environment(await rig.run("next", nvidia(1, 500), f"{share(card, 500)};"))[LIMIT] == "500m"


async def test_a_card_is_not_handed_out_twice_whatever_the_grants_say(cluster, rig):
    card, _ = await rig.cards()
    await rig.run("first", nvidia(1, 40000), f"{share(card, 40000)};")
    assert "40000 of 40960 are in use" in await rig.refusal("second", nvidia(1, 1000), f"{share(card, 1000)};")
    assert (await cluster.pod("second"))["metadata"]["annotations"][PHASE] == "failed"


async def test_a_lock_is_released_for_the_pod_it_names_and_no_other(cluster, rig):
    (card, _), key, path = await rig.cards(), "hami.io/mutex.lock", path_of("nodes", name="n1")
    await cluster.api.annotate(path, {key: "2026-08-21T08:20:39Z,default,holder"})
    await rig.run("other", nvidia(1, 100), f"{share(card, 100)};")
    assert key in await rig.annotations()
    await rig.run("holder", nvidia(1, 200), f"{share(card, 200)};")
    await rig.until_annotation_is_gone(key)


async def test_a_pod_with_two_vendors_is_done_only_when_both_are(cluster, rig):
    card, _ = await rig.cards()
    pod = await rig.run("p", nvidia(1, 100), f"{share(card, 100)};", {"hami.io/dcu-devices-to-allocate": "D,DCU,1,1:;"})
    assert [pod["metadata"]["annotations"][key] for key in (PHASE, PENDING)] == ["allocating", ";"]


async def test_volcanos_pods_are_served_in_the_nodes_units(cluster):
    config = cluster.write(
        "v.json", {"nodeconfig": [{"nodelabelselector": {"matchLabels": {"big": "y"}}, "memoryfactor": 6}]}
    )
    flags = ["--volcano", "--gpu-memory-factor=1", f"--node-config-file={config}", "--scan-interval=1s"]
    cards = [{"model": "NVIDIA H200", "memory": 143771, "count": 8}]
    rig = await start_rig(cluster, "v1", *flags, cards=cards, labels={"big": "y"})
    devices, key = rig.kubelet.devices, "volcano.sh/node-vgpu-register"
    counts = {"volcano.sh/vgpu-number": 80, "volcano.sh/vgpu-memory": 8 * 23961, "volcano.sh/vgpu-cores": 800}
    counts["volcano.sh/vgpu-memory-percentage"] = 800
    await cluster.until("all the lists", lambda: {r: len(devices.healthy(r)) for r in devices.plugins} == counts)

    async def published():
        return (await rig.annotations()).get(key)

    card, *fields = (await cluster.until("the inventory", published)).split(":")[0].split(",")
    assert fields == ["10", "23961", "NVIDIA H200", "true", "hami-core"]
    assert (await rig.annotations())["volcano.sh/node-vgpu-handshake"].startswith("Reported")

    await cluster.api.annotate(path_of("nodes", name="v1"), {"hamivgpu": "2026-08-21T08:20:39Z"})
    slots = f"{card},NVIDIA,500,30:;{card},NVIDIA,100,0:"
    grant = {"vgpu-node": "v1", "bind-phase": "allocating", "vgpu-ids-new": slots, "devices-to-allocate": slots}
    limits = [{"number": 1, "memory": 500, "cores": 30}, {}, {"number": 1, "memory": 100}]
    containers = [
        container(f"c{n}", {f"volcano.sh/vgpu-{k}": v for k, v in each.items()}) for n, each in enumerate(limits)
    ]
    pod = await rig.run("job", None, "", {f"volcano.sh/{k}": v for k, v in grant.items()}, containers=containers)
    assert [rig.kubelet.environment(pod, name)[LIMIT] for name in ("c0", "c2")] == ["3000m", "600m"]
    written = pod["metadata"]["annotations"]
    assert (written["volcano.sh/bind-phase"], json.loads(written["volcano.sh/vgpu-time"])) == ("success", 2**64 - 1)
    await rig.until_annotation_is_gone("hamivgpu")

    # Volcano lets a percentage outrank an amount of memory.
    grant |= dict.fromkeys(("vgpu-ids-new", "devices-to-allocate"), f"{card},NVIDIA,{23961 // 2},0:")
    both = {f"volcano.sh/vgpu-{k}": v for k, v in {"number": 1, "memory": 100, "memory-percentage": 50}.items()}
    pod = await rig.run("half", both, "", {f"volcano.sh/{k}": v for k, v in grant.items()})
    assert rig.kubelet.environment(pod)[LIMIT] == f"{23961 // 2 * 6}m"

    async def lost_card():
        return next((entry.split(",") for entry in (await published()).split(":") if ",false," in entry), None)

    rig.set_cards(cards[0] | {"count": 7}, cards[0] | {"count": 1, "lost": True})
    assert (await cluster.until("the lost card", lost_card))[1] == "0"  # Volcano goes by slots, and not by health.
