"""Volcano's real scheduler places pods, under its RBAC and the chart's admission policy. Our plugins serve them."""

import asyncio
import json

import msgspec
import pytest
import pytest_asyncio
import yaml

from hami_lab import manifests
from hami_lab.manifests import container, why_waiting
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.kube.api import path_of
from tests.neighbours.tools import (
    RBAC,
    Checkout,
    apply,
    apply_from_chart,
    install_crds,
    items,
    kubeconfig_of,
    with_files,
)
from tests.node.rig import start_rig
from tests.vendors.hardware import Ascend
from tests.vendors.nodes import start_node

VOLCANO = Checkout("HAMI_TEST_VOLCANO", "vc-scheduler")
pytestmark = [pytest.mark.asyncio(loop_scope="module"), VOLCANO.needed]
LIMIT, B3, P3 = "CUDA_DEVICE_MEMORY_LIMIT_0", "huawei.com/Ascend910B3", "huawei.com/Ascend310P"
INVENTORY, PERCENT = "volcano.sh/node-vgpu-register", "volcano.sh/vgpu-memory-percentage"
T4 = {"model": "Tesla T4", "memory": 15360}
POLICY = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


def vgpu(number=1, memory=None, cores=None, percent=None):
    amounts = {"number": number, "memory": memory, "cores": cores, "memory-percentage": percent}
    return {f"volcano.sh/vgpu-{name}": amount for name, amount in amounts.items() if amount is not None}


def device_config():
    names = {"Count": "number", "Memory": "memory", "MemoryPercentage": "memory-percentage", "Core": "cores"}
    nvidia = {f"resource{key}Name": f"volcano.sh/vgpu-{name}" for key, name in names.items()}
    return {"nvidia": nvidia, "vnpus": json.loads(msgspec.json.encode(DEFAULT_CONFIG.vnpus))}


def write_scheduler_config(cluster, *, node_lock):
    switches = {"VGPUEnable": True, "AscendHAMiVNPUEnable": True, "NodeLockEnable": node_lock}
    deviceshare = {"name": "deviceshare", "arguments": {f"deviceshare.{key}": on for key, on in switches.items()}}
    plugins = [{"name": name} for name in ("gang", "predicates", "proportion", "nodeorder")]
    (cluster.folder / "volcano").mkdir(exist_ok=True)  # It reloads whenever anything in this folder changes.
    config = {"actions": "enqueue, allocate, backfill", "tiers": [{"plugins": [*plugins, deviceshare]}]}
    return cluster.write("draft.yaml", config).replace(cluster.folder / "volcano/scheduler.yaml")


async def start_volcano(cluster):
    await install_crds(cluster, VOLCANO / "config/crd/volcano/bases")
    await cluster.add_namespace("volcano-system")
    installer = yaml.load_all((VOLCANO / "installer/volcano-development.yaml").read_text(), yaml.CSafeLoader)
    rights = [each for each in installer if each and each["kind"] in RBAC and "scheduler" in each["metadata"]["name"]]
    metadata = {"name": "volcano-vgpu-device-config", "namespace": "kube-system"}
    data = {"device-config.yaml": json.dumps(device_config())}
    await apply(cluster, *rights, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    token = await cluster.kubectl("create", "token", "volcano-scheduler", "--namespace=volcano-system")
    host, _, port = cluster.api_address.partition(":")
    env = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port, "DEBUG_SOCKET_DIR": str(cluster.folder)}
    # It reads its device config only with a pod's credentials, so it gets the lab's in that place.
    credentials = {"token": cluster.write("volcano.token", token.strip()), "ca.crt": cluster.cert_file}
    as_in_a_pod = with_files("/run/secrets/kubernetes.io/serviceaccount", credentials)
    flags = [f"--scheduler-conf={write_scheduler_config(cluster, node_lock=False)}"]
    flags += ["--leader-elect=false", "--cache-dumper=false", "--schedule-period=300ms"]
    await cluster.start("volcano", [*as_in_a_pod, VOLCANO / "bin/vc-scheduler", *flags], env)

    async def open_queues():  # Volcano's controller would do this.
        names = [queue["metadata"]["name"] for queue in await items(cluster, "queues.scheduling.volcano.sh")]
        for name in names:
            path = path_of("queues", name=name, group="/apis/scheduling.volcano.sh/v1beta1")
            await cluster.api.call("PATCH", f"{path}/status", {"status": {"state": "Open"}})
        return "default" in names

    await cluster.until("Volcano's default queue", open_queues)


async def give_our_services_the_rights_of_plugins(cluster):
    """They run as the administrator here, whom the chart's policy does not let write a grant."""
    await apply_from_chart(cluster, {"devicePlugin": {"volcano": True}}, *POLICY)
    await cluster.kubectl("create", "serviceaccount", "plugin")
    await cluster.kubectl(
        "create", "clusterrolebinding", "plugin", "--clusterrole=cluster-admin", "--serviceaccount=default:plugin"
    )
    return await kubeconfig_of(cluster, "default", "plugin")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def nodes(cluster):
    by_label = {"nodeconfig": [{"nodelabelselector": {"matchLabels": {"cards": "large"}}, "memoryfactor": 100}]}
    flags = ["--volcano", "--gpu-memory-factor=10", f"--node-config-file={cluster.write('nodes.json', by_label)}"]
    flags.append("--scan-interval=1s")
    large = [{"model": "NVIDIA H200", "memory": 143771, "count": 2}]
    npus = Ascend(cluster.folder / "npus").install()
    inference = Ascend(cluster.folder / "inference").install()
    npus.add("910B3", 0, physical=4)
    npus.add("910B3", 1, physical=5)
    inference.add("310P3", 0)
    nodes = {
        "small": await start_rig(cluster, "small", *flags, cards=[T4, T4]),
        "large": await start_rig(cluster, "large", *flags, cards=large, labels={"cards": "large"}),
        "npus": await start_node(cluster, "npus", {"ascend": npus}),
        "inference": await start_node(cluster, "inference", {"ascend": inference}),
    }
    as_plugin = await give_our_services_the_rights_of_plugins(cluster)
    for node in nodes.values():
        node.agent.process.env["KUBECONFIG"] = as_plugin
        await node.agent.restart()
    await start_volcano(cluster)

    async def handshakes():
        listed = await items(cluster, "nodes")
        return {
            value + node["metadata"]["name"]
            for node in listed
            for key, value in node["metadata"]["annotations"].items()
            if "handshake" in key
        }

    async def all_are_renewed():  # Volcano sees no cards on a node until the node changes.
        await asyncio.sleep(1)
        return before.isdisjoint(await handshakes())

    await asyncio.sleep(2)  # Its first scheduling cycle turns its support for cards on.
    before = await handshakes()
    await cluster.until("the agents to repeat their handshakes", all_are_renewed)
    return nodes


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def without_earlier_pods(cluster, nodes):
    yield
    await cluster.delete_pods()
    await cluster.kubectl("delete", "podgroups.scheduling.volcano.sh", "--all")


async def submit(cluster, name, limits=None, on="", **fields):
    """Volcano's controller would make the PodGroup."""
    kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    await apply(cluster, {**kind, "metadata": {"name": name}, "spec": {"minMember": 1, "queue": "default"}})
    fields["annotations"] = {"scheduling.k8s.io/group-name": name, **fields.get("annotations", {})}
    selector = {"kubernetes.io/hostname": on} if on else {}
    await cluster.create(manifests.pod(name, limits, schedulerName="volcano", nodeSelector=selector, **fields))


async def run(cluster, name, limits=None, on="", **fields):
    await submit(cluster, name, limits, on, **fields)
    return await cluster.until_pod(name, "Running", seconds=30)


async def test_a_unit_of_memory_is_each_nodes_own_factor(cluster, nodes):
    for name, mib in ("small", 3000), ("large", 30000):
        pod = await run(cluster, f"on-{name}", vgpu(1, 300, 25), on=name)
        given = nodes[name].kubelet.environment(pod)
        assert (given[LIMIT], given["CUDA_DEVICE_SM_LIMIT"]) == (f"{mib}m", "25")
        assert pod["metadata"]["annotations"]["volcano.sh/bind-phase"] == "success"


async def test_each_container_gets_its_own_request(cluster, nodes):
    asks = {"two": vgpu(2, 100), "none": {}, "one": vgpu(1, 200, 10)}
    pod = await run(cluster, "several", on="small", containers=[container(*each) for each in asks.items()])
    two, one = (nodes["small"].kubelet.environment(pod, name) for name in ("two", "one"))
    assert (two[LIMIT], two["CUDA_DEVICE_MEMORY_LIMIT_1"], one[LIMIT]) == ("1000m", "1000m", "2000m")


async def test_a_count_alone_gets_all_of_a_cards_memory(cluster, nodes):
    pod = await run(cluster, "whole", vgpu(1), on="large")
    assert nodes["large"].kubelet.environment(pod)[LIMIT] == "143700m"


async def test_a_percentage_is_of_the_card(cluster, nodes):
    pod = await run(cluster, "half", vgpu(1, percent=50), on="small")
    assert nodes["small"].kubelet.environment(pod)[LIMIT] == "7680m"


@pytest.mark.parametrize("node_lock", [False, True])
async def test_a_burst_fills_the_cards_and_the_pod_too_many_waits(cluster, nodes, node_lock):
    write_scheduler_config(cluster, node_lock=node_lock)
    sizes = {f"burst-{node_lock:d}-{number}": 500 + number for number in range(6)}
    for name, size in sizes.items():
        await submit(cluster, name, vgpu(1, size), on="small")
    for name, size in sizes.items():
        assert nodes["small"].kubelet.environment(await cluster.until_pod(name, "Running"))[LIMIT] == f"{10 * size}m"

    await submit(cluster, f"too-many-{node_lock:d}", vgpu(1, 50), on="small")

    assert why_waiting(await cluster.until_pod(f"too-many-{node_lock:d}", "Unschedulable"))
    await nodes["small"].until_annotation_is_gone("hamivgpu")


@pytest.mark.parametrize("node_lock", [False, True])
async def test_pods_of_several_ascend_types_get_their_templates(cluster, nodes, node_lock):
    write_scheduler_config(cluster, node_lock=node_lock)
    cases = [
        ("npus", {B3: 1, f"{B3}-memory": 1024}, "vir05_1c_16g"),
        ("inference", {P3: 1, f"{P3}-memory": 4096}, "vir02"),
        ("npus", {B3: 1, f"{B3}-memory": 20000}, "vir10_3c_32g"),
        ("inference", {P3: 1, f"{P3}-memory": 1000}, "vir01"),
    ]
    for number, (_, limits, _) in enumerate(cases):
        await submit(
            cluster, f"npu-{node_lock:d}-{number}", containers=[container("helper"), container("main", limits)]
        )
    for number, (node, _, template) in enumerate(cases):
        pod = await cluster.until_pod(f"npu-{node_lock:d}-{number}", "Running")
        assert nodes[node].kubelet.environment(pod)["ASCEND_VNPU_SPECS"] == template


async def test_whole_npus_are_given_without_a_template(cluster, nodes):
    given = nodes["npus"].kubelet.environment(await run(cluster, "whole-npus", {B3: 2}))
    assert (sorted(given["ASCEND_VISIBLE_DEVICES"].split(",")), given.get("ASCEND_VNPU_SPECS")) == (["4", "5"], None)


async def test_two_containers_on_one_card_do_not_let_a_later_pod_overbook_it(cluster, nodes):
    write_scheduler_config(cluster, node_lock=False)
    await run(cluster, "fills-a-card", vgpu(1), on="small")
    await run(cluster, "pair", on="small", containers=[container(name, vgpu(1, 700)) for name in ("a", "b")])
    await submit(cluster, "later", vgpu(1, 700), on="small")
    # Volcano counts only the first container's share, so it is the node that refuses.
    assert "where 1400 of 1536 are in use" in (await cluster.until_pod("later", "Failed"))["status"]["message"]


async def test_a_card_that_is_lost_gets_no_pod(cluster, nodes):
    small = nodes["small"]
    small.set_cards(T4, T4 | {"lost": True})

    async def is_published():
        return "false" in (await small.annotations())[INVENTORY]

    await cluster.until("the inventory", is_published)
    sound = (await small.annotations())[INVENTORY].split(",")[0]
    for number in range(2):
        pod = await run(cluster, f"after-loss-{number}", vgpu(1, 100), on="small")
        assert small.kubelet.environment(pod)["NVIDIA_VISIBLE_DEVICES"] == sound
