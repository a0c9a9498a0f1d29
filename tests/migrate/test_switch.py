"""Taking over a cluster as HAMi v2.10 leaves it, on a real API server and kube-scheduler."""

import asyncio

import pytest
import pytest_asyncio
from prometheus_client.parser import text_string_to_metric_families

from hami_lab.manifests import container, nvidia, pod, why_waiting
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.wire import keys
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest, event_messages

pytestmark = pytest.mark.asyncio(loop_scope="module")
GRANT = "hami.io/vgpu-devices-allocated"
LEASE = path_of("leases", "kube-system", "hami-scheduler", group="/apis/coordination.k8s.io/v1")
# What HAMi wrote for each pod, and the memory and cores that it holds.
INHERITED = {
    "after-a-cpu-init": (
        {"initContainers": [container("fetch")], "containers": [container("main", nvidia(1, 8000, 10))]},
        "{card},NVIDIA,8000,10:;",
        (8000, 10),
    ),
    "after-a-cpu-app": (
        {"containers": [container("proxy"), container("a", nvidia(1, 3000)), container("b", nvidia(1, 2000))]},
        "{card},NVIDIA,3000,0:;{card},NVIDIA,2000,0:;",
        (5000, 0),
    ),
    "with-a-sidecar": (
        {
            "initContainers": [container("side", nvidia(1, 4000), restartPolicy="Always")],
            "containers": [container("main", nvidia(1, 4000))],
        },
        "{card},NVIDIA,4000,0:;{card},NVIDIA,4000,0:;",
        (8000, 0),
    ),
    "after-a-gpu-init": (
        {"initContainers": [container("fetch", nvidia(1, 9000))], "containers": [container("main", nvidia(1, 500))]},
        "{card},NVIDIA,9000,0:;{card},NVIDIA,500,0:;",
        (500, 0),
    ),
    "with-clamped-cores": ({"limits": nvidia(1, 1000, 150)}, "{card},NVIDIA,1000,100:;", (1000, 100)),
}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    await add_vendor_node(cluster, as_manifest(nvidia_json("inherited", len(INHERITED))))
    for index, (name, (spec, slots, _)) in enumerate(INHERITED.items()):
        grant = {GRANT: slots.format(card=f"inherited-{index}"), keys.ASSIGNED_NODE: "inherited"}
        await cluster.create(pod(name, annotations=grant, nodeName="inherited", restartPolicy="Never", **spec))
        await cluster.until_pod(name, "Running")
    ended = {"name": "fetch", "state": {"terminated": {"exitCode": 0}}}
    status = {"status": {"initContainerStatuses": [ended]}}
    for name in "after-a-cpu-init", "after-a-gpu-init":
        await cluster.api.call("PATCH", f"{path_of('pods', 'default', name)}/status", status)
    flags = ["--yield-to-hami-in=kube-system", "--own-kube-scheduler=hami-kube-scheduler"]
    return await start_hami(cluster, flags={"scheduler-filter": flags})


async def test_hamis_grants_are_charged_as_written_from_the_start(cluster, hami):
    lines = (await cluster.until("the filter's books", lambda: books(hami))).splitlines()

    def charged(metric, card):
        return next(float(line.split()[-1]) for line in lines if line.startswith(metric) and f'"{card}"' in line)

    for index, (name, (_, _, expected)) in enumerate(INHERITED.items()):
        memory = charged("hami_gpu_memory_allocated_bytes{", f"inherited-{index}") / 2**20
        assert (memory, charged("hami_gpu_core_allocated_ratio{", f"inherited-{index}")) == expected, name


async def test_the_metrics_show_each_container_that_is_charged_now_under_its_own_index(cluster, hami):
    families = text_string_to_metric_families(await cluster.until("the filter's books", lambda: books(hami)))
    shares = next(family for family in families if family.name == "hami_vgpu_memory_allocated_bytes").samples

    def shown(name):
        return {each.labels["container_index"]: each.value / 2**20 for each in shares if each.labels["pod"] == name}

    assert (shown("with-a-sidecar"), shown("after-a-gpu-init")) == ({"0": 4000, "1": 4000}, {"1": 500})
    assert shown("after-a-cpu-app") == {"1": 3000, "2": 2000}


async def books(hami):
    return "inherited-0" in (text := await hami.filter.metrics()) and text


async def test_a_node_on_hamis_protocol_works_beside_one_of_ours_that_publishes_its_capacity(cluster, hami):
    await add_vendor_node(cluster, as_manifest(nvidia_json("old", 1)))
    new = await add_nvidia_node(cluster, "new", cards(2), agent_flags=["--publish-capacity"])
    versions = {name: (await cluster.node(name))["metadata"]["resourceVersion"] for name in ("old", "new")}
    names = {f"{node}-{i}": node for node in versions for i in range(3)}
    await asyncio.gather(*(cluster.create(pod(name, nvidia(1, 3000), **on(node))) for name, node in names.items()))

    running = {name: await cluster.until_pod(name, "Running") for name in names}
    assert all(each["metadata"]["annotations"][keys.BIND_PHASE] == "success" for each in running.values())
    assert (await new.environment(running["new-0"]))["CUDA_DEVICE_MEMORY_LIMIT_0"] == "3000m"
    assert [await was_locked(cluster, node, since) for node, since in versions.items()] == [True, False]

    async def has_totals():
        capacity = (await cluster.node("new"))["status"]["capacity"]
        return (capacity.get("nvidia.com/gpumem"), capacity.get("nvidia.com/gpucores")) == ("81920", "200")

    await cluster.until("the node's totals", has_totals)
    zeroed = {"status": {"capacity": {"nvidia.com/gpumem": "0"}}}  # as by a kubelet that registers afresh
    await cluster.api.call("PATCH", f"{path_of('nodes', name='new')}/status", zeroed)
    await cluster.until("the totals to be restored", has_totals)


async def was_locked(cluster, node, since):
    """Reads the node's history, up to a mark of our own."""
    await cluster.api.annotate(path_of("nodes", name=node), {"end-of-history": "here"})
    watch = f"{path_of('nodes')}?watch=true&fieldSelector=metadata.name={node}&resourceVersion={since}"
    history = b""
    async for change in cluster.api.stream(watch, 60):
        history += change
        if b"end-of-history" in change:
            break
    return keys.NODE_LOCK.encode() in history


async def test_nothing_is_placed_while_hami_leads_nor_before_its_last_binding_has_landed(cluster, hami):
    await add_vendor_node(cluster, as_manifest(nvidia_json("contested", 1)))
    spec = {"holderIdentity": "hami-scheduler-7d9_1f", "leaseDurationSeconds": 600}
    metadata = {"name": "hami-scheduler", "namespace": "kube-system"}
    await cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    await cluster.until("the filter to see it", lambda: "holds the Lease" in hami.filter.process.log())
    # HAMi has granted this pod the card, and its Binding is on the way.
    await cluster.create(pod("hamis", nvidia(1, 30000), schedulerName="slow"))
    grant = {GRANT: "contested-0,NVIDIA,30000,0:;", keys.ASSIGNED_NODE: "contested", keys.BIND_PHASE: "allocating"}
    await cluster.api.annotate(path_of("pods", "default", "hamis"), grant)
    await cluster.create(pod("ours", nvidia(1, 30000), **on("contested")))
    await event_messages(cluster, "ours", "holds the Lease kube-system/hami-scheduler")

    await cluster.api.call("PATCH", LEASE, {"spec": {"holderIdentity": "hami-kube-scheduler-5c4_2e"}})
    await cluster.until("the filter to wait", lambda: "waiting for the last binds" in hami.filter.process.log())
    binding = {"metadata": {"name": "hamis"}, "target": {"name": "contested"}}
    await cluster.api.call("POST", f"{path_of('pods', 'default', 'hamis')}/binding", binding)

    async def finds_the_card_taken():
        return "CardInsufficientMemory" in why_waiting(await cluster.pod("ours"))

    await cluster.until("our pod to find the card taken", finds_the_card_taken)
    await cluster.delete_pods("hamis")
    await cluster.until_pod("ours", "Running")
