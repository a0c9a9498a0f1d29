"""The Ascend, AMD and Hygon plugins with our scheduler, the node agent and a kubelet; and `hami doctor` on them."""

import asyncio
import json
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
import pytest
import pytest_asyncio
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab import manifests
from hami_lab.manifests import container
from hami_lab.scheduling import start_hami
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.kube.api import path_of
from hami_sdk.wire.slots import decode_slots
from tests.vendors.bench import devices, mounts
from tests.vendors.hardware import Amd, Ascend, Hygon, put
from tests.vendors.nodes import start_node

pytestmark = pytest.mark.asyncio(loop_scope="module")
LOCK, PHASE, SOFT = "hami.io/mutex.lock", "hami.io/bind-phase", {"huawei.com/vnpu-mode": "hami-core"}
B3, P3 = "huawei.com/Ascend910B3", "huawei.com/Ascend310P"


def volcanos_config(cluster):
    """It has no names for the cores' resources."""
    vnpus = json.loads(msgspec.json.encode(DEFAULT_CONFIG.vnpus)) | {"hamiVnpuCore": True}
    for chip in vnpus["configs"]:
        del chip["resourceCoreName"]
    return cluster.write("volcano.yaml", {"vnpus": vnpus})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def nodes(cluster):
    training, inference = (Ascend(cluster.folder / name).install() for name in ("training", "inference"))
    amd, hygon = Amd(cluster.folder / "mixed"), Hygon(cluster.folder / "mixed").install()
    training.add("910B3", 0, physical=4, hbm_used=512)
    inference.add("310P3", 0)
    amd.add(0)
    hygon.add(0)
    listed = cluster.write(
        "nodes.yaml", {"nodes": [{"name": "training", "hami-vnpu-core": True, "deviceCoreScaling": 1.5}]}
    )
    start = partial(start_node, cluster, interval="500ms")
    nodes = {
        "training": await start("training", {"ascend": training}, f"--node-config-file={listed}"),
        "inference": await start("inference", {"ascend": inference}, config=volcanos_config(cluster)),
        "mixed": await start("mixed", {"amd": amd, "hygon": hygon}),
    }
    await start_hami(cluster)
    for name, node in nodes.items():
        for plugin in node.plugins.values():
            await plugin.ready()
        await until_node(cluster, name, lambda keys, node=node: str(list(keys)).count("register") == len(node.plugins))
    return nodes


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def without_earlier_pods(cluster, nodes):
    yield
    await cluster.delete_pods()


async def until_node(cluster, name, holds):
    async def check():
        return holds((await cluster.node(name))["metadata"].get("annotations", {}))

    await cluster.until(f"the annotations of {name}", check)


async def run(cluster, *pods):
    await asyncio.gather(*map(cluster.create, pods))
    return [await cluster.until_pod(pod["metadata"]["name"], "Running") for pod in pods]


async def test_ascend_templates_reach_their_own_containers(cluster, nodes):
    asks = [container(name, {B3: 1, f"{B3}-memory": size}) for name, size in (("small", 9000), ("large", 20000))]
    (pod,) = await run(cluster, manifests.pod("templates", containers=asks))
    assert [nodes["training"].kubelet.environment(pod, name) for name in ("small", "large")] == [
        {"ASCEND_VISIBLE_DEVICES": "4", "ASCEND_VNPU_SPECS": template} for template in ("vir05_1c_16g", "vir10_3c_32g")
    ]
    assert pod["metadata"]["annotations"][PHASE] == "success"
    assert 'device_type="Ascend-910B3"' in await nodes["training"].agent.metrics()


async def test_soft_slices_fill_an_npu_up_to_its_scaled_cores(cluster, nodes):
    def soft(cores):
        return manifests.pod(
            f"soft-{cores}", {B3: 1, f"{B3}-memory": 100 * cores, f"{B3}-core": cores}, annotations=SOFT
        )

    pods = await run(cluster, soft(60), soft(50), soft(40))
    given = map(nodes["training"].kubelet.environment, pods)
    assert [(env["NPU_PRIORITY"], env["NPU_MEM_QUOTA"]) for env in given] == [(f"{n}", f"{n}00") for n in (60, 50, 40)]
    await cluster.create(soft(1))
    assert "CardInsufficientCore" in manifests.why_waiting(await cluster.until_pod("soft-1", "Unschedulable"))


async def place_as_volcano(cluster, name, node, limits, memory, cores=0, annotations=None, also_granted=()):
    """It leaves out the slots of containers that ask for no NPU, and rounds memory with no change to the spec."""
    word = next(iter(limits)).removeprefix("huawei.com/")
    card = json.loads((await cluster.node(node))["metadata"]["annotations"][f"hami.io/node-register-{word}"])[0]["id"]
    containers = [container("helper"), container("main", limits)]
    await cluster.create(manifests.pod(name, containers=containers, annotations=annotations, schedulerName="volcano"))
    grant = {
        f"hami.io/{word}-devices-{key}": f"{card},{word},{memory},{cores}:;" for key in ("allocated", "to-allocate")
    }
    grant |= {"hami.io/vgpu-node": node, PHASE: "allocating", f"huawei.com/{word}": json.dumps([{"UUID": card}])}
    grant.update(also_granted)
    binding = {"kind": "Binding", "metadata": {"name": name, "annotations": grant}, "target": {"name": node}}
    await cluster.api.call("POST", f"{path_of('pods', 'default', name)}/binding", binding)
    return await cluster.until_pod(name, "Running", "Failed")


@pytest.mark.parametrize("locked", [False, True])
async def test_pods_that_volcano_placed_are_served_on_each_type_of_npu(cluster, nodes, locked):
    cases = [
        ("training", {B3: 1, f"{B3}-memory": 1024}, (16384,), {"ASCEND_VNPU_SPECS": "vir05_1c_16g"}),
        ("inference", {P3: 1, f"{P3}-memory": 4096}, (6144,), {"ASCEND_VNPU_SPECS": "vir02"}),
        ("inference", {P3: 1, f"{P3}-memory": 999, f"{P3}-core": 90}, (999, 90, SOFT), {"NPU_PRIORITY": "90"}),
    ]
    for number, (node, limits, grant, expected) in enumerate(cases):
        if locked:  # a bare time, which names no pod
            await cluster.api.annotate(path_of("nodes", name=node), {LOCK: f"{datetime.now(UTC):%FT%TZ}"})
        pod = await place_as_volcano(cluster, f"job-{locked:d}-{number}", node, limits, *grant)
        assert expected.items() <= nodes[node].kubelet.environment(pod).items(), pod["status"]
        assert pod["metadata"]["annotations"][PHASE] == "success"
        await until_node(cluster, node, lambda annotations: LOCK not in annotations)


async def test_a_burst_of_amd_pods_gets_distinct_units_also_across_a_restart(cluster, nodes):
    def asking(name, **spec):
        return manifests.pod(name, {"amd.com/gpu": 1, "amd.com/gpumem": 49152, "amd.com/gpucores": 25}, **spec)

    node, init = nodes["mixed"], container("init", {"amd.com/gpu": 1, "amd.com/gpumem": 1000, "amd.com/gpucores": 20})
    pods = await run(cluster, asking("a"), asking("b"), asking("c", initContainers=[init]))
    await node.plugins["amd"].restart()
    pods += await run(cluster, asking("d"))
    given = list(map(node.kubelet.environment, pods))
    assert {env["HSA_CU_MASK"] for env in given} == {"0:0-75", "0:76-151", "0:152-227", "0:228-303"}
    assert {env["HIP_DEVICE_MEMORY_LIMIT"] for env in given} == {"49152m"}
    assert list(json.loads(pods[-1]["metadata"]["annotations"]["hami.io/amd-cu-allocated"]).values()) == ["228-303"]


async def test_hygon_pods_get_virtual_devices_that_go_with_them(cluster, nodes):
    node = nodes["mixed"]
    limits = {"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000, "hygon.com/dcucores": 30}
    pods = await run(cluster, *(manifests.pod(f"dcu-{n}", limits) for n in range(3)))
    replies = [node.kubelet.replies(pod, "main")[0] for pod in pods]
    files = [Path(mounts(reply)["/etc/vdev/docker/vdev0.conf"]) for reply in replies]
    masks = {int("".join(reversed(file.parent.name.split("_")[-2:])), 16) for file in files}
    assert masks == {(2**36 - 1) << start for start in (0, 36, 72)}
    assert all("mem: 2000 MiB" in file.read_text() for file in files)
    assert "/dev/mkfd" in devices(replies[0])
    await until_node(cluster, "mixed", lambda annotations: LOCK not in annotations)
    await cluster.delete_pods("dcu-0")
    await cluster.until("its virtual device to go", lambda: [file.exists() for file in files] == [False, True, True])


async def test_a_pod_with_cards_of_two_vendors_gets_each_from_its_own_plugin(cluster, nodes):
    amd, dcu = {"amd.com/gpu": 1, "amd.com/gpumem": 3000}, {"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000}
    (pod,) = await run(cluster, manifests.pod("both", containers=[container("amd", amd), container("dcu", dcu)]))
    written, kubelet = pod["metadata"]["annotations"], nodes["mixed"].kubelet
    slots = [decode_slots(written[f"hami.io/{vendor}-devices-allocated"]) for vendor in ("amd", "dcu")]
    assert [[[share.memory for share in slot] for slot in each] for each in slots] == [[[3000], []], [[], [2000]]]
    assert (written[PHASE], kubelet.environment(pod, "amd")["HIP_DEVICE_MEMORY_LIMIT"]) == ("success", "3000m")
    assert "/dev/mkfd" in devices(kubelet.replies(pod, "dcu")[0])


async def test_the_first_of_two_plugins_to_finish_leaves_the_lock_to_the_other(cluster, nodes):
    limits, others = {B3: 1, f"{B3}-memory": 16384}, "hami.io/dcu-devices-to-allocate"
    await cluster.api.annotate(path_of("nodes", name="training"), {LOCK: f"{datetime.now(UTC):%FT%TZ},default,both"})
    await place_as_volcano(cluster, "both", "training", limits, 16384, also_granted={others: ";D,DCU,1,1:;"})
    await place_as_volcano(cluster, "later", "training", limits, 16384)  # by now the agent has long looked at it
    assert LOCK in (await cluster.node("training"))["metadata"]["annotations"]
    await cluster.api.annotate(path_of("pods", "default", "both"), {others: ";;", PHASE: "success"})
    await until_node(cluster, "training", lambda annotations: LOCK not in annotations)


async def doctor(cluster, name):
    """Its exit status, and what is not ok, by check."""
    flags = [f"--root={cluster.folder / name}", "--kubelet-root=/kubelet", "--agent-socket=/agent.sock", "--json"]
    result = await asyncio.to_thread(CliRunner().invoke, app, ["doctor", *flags], catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, {each["check"]: each["message"] for each in findings if each["level"] != "ok"}


async def test_doctor_passes_a_sound_node_and_names_what_breaks_on_it(cluster, nodes):
    node, root = nodes["mixed"], cluster.folder / "mixed"
    assert await doctor(cluster, "mixed") == (0, {})
    (root / "hami/libamvgpu.so").write_text("<html>")
    shutil.rmtree(node.hardware["hygon"].state / "0")
    await until_node(cluster, "mixed", lambda annotations: "register" not in str(list(annotations)))
    status, troubles = await doctor(cluster, "mixed")
    assert (status, troubles.keys()) == (1, {"driver", "limiter", "plugin"})
    assert ("DCU" in troubles["driver"], "is not a shared library" in troubles["limiter"]) == (True, True)


async def test_doctor_names_a_rival_plugin_an_unhealthy_npu_and_a_missing_runtime(cluster, nodes):
    node, root = nodes["training"], cluster.folder / "training"
    put(root / "etc/containerd", **{"config.toml": "version = 2"})
    node.hardware["ascend"].set(0, health=3)
    (socket := node.kubelet.root / "device-plugins/Ascend910B3.sock").unlink()
    async with await asyncio.start_unix_server(lambda _, writer: writer.close(), socket):
        await until_node(cluster, "training", lambda annotations: "register" not in str(list(annotations)))
        status, troubles = await doctor(cluster, "training")
    assert (status, troubles.keys()) == (1, {"cards", "rival", "runtime", "plugin"})
    assert (f"another device plugin has registered {B3}" in troubles["rival"], "critical" in troubles["cards"]) == (
        True,
        True,
    )
