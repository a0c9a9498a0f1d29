"""The real Cluster Autoscaler and Karpenter, each with its `kwok` provider, which makes only Node objects."""

import asyncio
import json

import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.manifests import nvidia, pod
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import play_device_plugins
from hami_sdk.kube.api import path_of
from hami_sdk.model import pod_keys
from tests.neighbours.tools import RBAC, Checkout, apply, apply_from_chart, give_the_filter_its_own_rights, install_crds
from tests.support.builders import nvidia_json

CLUSTER_AUTOSCALER = Checkout("HAMI_TEST_CLUSTER_AUTOSCALER", "cluster-autoscaler")
KARPENTER = Checkout("HAMI_TEST_KARPENTER", "karpenter")
TYPE, PLACEHOLDERS, CARD = "node.kubernetes.io/instance-type", "hami-placeholders", 24000
CARDS_OF_TYPE = {"single": 1, "pair": 2}
SECONDS_TO_BOOT = 3
SECONDS_OF_CALM = 12  # In this time, either autoscaler looks at the waiting pods several times.
SECONDS_A_GPU_POD_IS_NEW = 30  # The Cluster Autoscaler adds no node for it until then.


def totals(instance_type):
    """What docs/integrations.md says to describe a node with."""
    cards = CARDS_OF_TYPE[instance_type]
    return {name: str(amount) for name, amount in nvidia(10 * cards, CARD * cards, 100 * cards).items()}


async def start_cluster_autoscaler(cluster):
    templates = [manifests.node(each, totals(each), labels={TYPE: each}) for each in CARDS_OF_TYPE]
    for template in templates:
        template["status"]["allocatable"] = template["status"]["capacity"]
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": TYPE},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    for name, data in (
        ("kwok-provider-config", {"config": json.dumps(config)}),
        (
            "kwok-provider-templates",
            {"templates": json.dumps({"apiVersion": "v1", "kind": "List", "items": templates})},
        ),
        ("cluster-autoscaler-priority-expander", {"priorities": "2: [single.*]\n1: [pair.*]"}),  # The cheaper first.
    ):
        metadata = {"name": name, "namespace": "default"}
        await cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--address={cluster.address()}", "--namespace=default"]
    flags += ["--cloud-provider=kwok", "--leader-elect=false", "--scan-interval=1s", "--expander=priority"]
    env = {"KUBECONFIG": str(cluster.kubeconfig), "KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "default"}
    await cluster.start("cluster-autoscaler", [CLUSTER_AUTOSCALER / "bin/cluster-autoscaler", *flags], env)


async def start_karpenter(cluster):
    await install_crds(cluster, KARPENTER / "pkg/apis/crds", KARPENTER / "kwok/apis/crds")
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    pool = {
        "template": {"spec": {"nodeClassRef": node_class, "requirements": []}},
        "disruption": {"consolidateAfter": "Never"},
    }
    await apply(
        cluster,
        {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}},
        {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "gpu"}, "spec": pool},
    )
    types = []
    for name, cards in CARDS_OF_TYPE.items():
        overlay = {"requirements": [{"key": TYPE, "operator": "In", "values": [name]}], "capacity": totals(name)}
        kind = {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay"}
        await apply(cluster, {**kind, "metadata": {"name": name}, "spec": overlay})
        where = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
        rules = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
        offering = {"Price": cards, "Available": True, "Requirements": rules}
        resources = {
            "cpu": "64",
            "memory": "512Gi",
            "pods": "250",
        }  # A new machine has no devices until its plugin runs.
        types.append({"name": name, "offerings": [offering], "operatingSystems": ["linux"], "resources": resources})
    flags = [f"--{use}-port={cluster.address().partition(':')[2]}" for use in ("metrics", "health-probe")]
    flags += [f"--instance-types-file-path={cluster.write('types.json', json.dumps(types))}"]
    flags += ["--disable-leader-election", "--feature-gates=NodeOverlay=true"]
    await cluster.start("karpenter", [KARPENTER / "bin/karpenter", *flags], {"KUBECONFIG": str(cluster.kubeconfig)})


async def boot_new_nodes(cluster):
    """Does what the kubelet, our plugin and our agent would do on each new machine."""
    booted = set()

    async def boot(name, instance_type):
        path, like = path_of("nodes", name=name), nvidia_json(name, CARDS_OF_TYPE[instance_type], CARD)
        await cluster.api.annotate(path, {}, labels={"kubernetes.io/hostname": name})
        await asyncio.sleep(SECONDS_TO_BOOT)
        status = manifests.node(name, totals(instance_type))["status"]
        await cluster.api.call("PATCH", f"{path}/status", {"status": status | {"allocatable": status["capacity"]}})
        await cluster.api.annotate(path, like["metadata"]["annotations"])
        play_device_plugins(cluster, [name])

    while True:
        for name, instance_type in (await nodes(cluster)).items():
            if name not in booted:
                booted.add(name)
                cluster.spawn(boot(name, instance_type))
        await asyncio.sleep(0.2)


async def nodes(cluster):
    listed = (await cluster.read(path_of("nodes")))["items"]
    return {node["metadata"]["name"]: node["metadata"]["labels"][TYPE] for node in listed}


@pytest_asyncio.fixture(
    params=[
        pytest.param(start_cluster_autoscaler, id="cluster-autoscaler", marks=CLUSTER_AUTOSCALER.needed),
        pytest.param(start_karpenter, id="karpenter", marks=KARPENTER.needed),
    ]
)
async def cluster(request):
    """It has no node at first."""
    async with open_cluster() as cluster:
        await apply_from_chart(cluster, {"scheduler": {"placeholders": True}}, "Namespace", *RBAC)
        await cluster.add_namespace(PLACEHOLDERS)
        cluster.hami = await start_hami(
            cluster, flags={"scheduler-filter": [f"--placeholder-namespace={PLACEHOLDERS}"]}
        )
        await give_the_filter_its_own_rights(cluster, cluster.hami)
        await request.param(cluster)
        cluster.spawn(boot_new_nodes(cluster))
        yield cluster


async def run(cluster, **pods):
    """Returns the types of all nodes, once the pods run and the autoscaler has had time to add one too many."""
    for name, limits in pods.items():
        await cluster.create(pod(name, limits))
    for name in pods:
        await cluster.until_pod(name, "Running", seconds=120)
    await asyncio.sleep(SECONDS_OF_CALM)
    assert await cluster.pods(PLACEHOLDERS) == {}
    return sorted((await nodes(cluster)).values())


async def test_a_slice_that_fits_a_nodes_sum_but_no_card_brings_one_node_and_only_with_placeholders(cluster):
    assert await run(cluster, fragments=nvidia(2, 14000)) == ["pair", "single"]  # The cheaper type is tried once.
    assert await run(cluster, fill=nvidia(1, CARD)) == ["pair", "single"]
    process = cluster.hami.filter.process
    process.command.append("--placeholder-namespace=")
    await cluster.hami.filter.restart()
    await cluster.create(pod("slice", nvidia(1, 16000)))
    await asyncio.sleep(SECONDS_A_GPU_POD_IS_NEW + SECONDS_OF_CALM)
    assert len(await nodes(cluster)) == 2

    process.command.pop()
    await cluster.hami.filter.restart()

    await cluster.until_pod("slice", "Running", seconds=120)
    assert await run(cluster) == ["pair", "single", "single"]


async def test_percentages_bring_nodes_from_zero_and_as_many_as_they_need(cluster):
    assert await run(cluster, first=nvidia(1, percent=100)) == ["single"]

    types = await run(cluster, **{f"half-{number}": nvidia(1, percent=50) for number in range(8)})

    assert sum(map(CARDS_OF_TYPE.get, types)) == 1 + 4


async def test_a_gang_brings_all_its_nodes_from_zero_though_fewer_would_hold_its_sum(cluster):
    gang = {"labels": {pod_keys.POD_GROUP: "job"}, "annotations": {pod_keys.POD_GROUP_SIZE: "6"}}
    for number in range(6):
        await cluster.create(pod(f"member-{number}", nvidia(1, percent=40), **gang))

    for number in range(6):
        await cluster.until_pod(f"member-{number}", "Running", seconds=120)

    assert sum(map(CARDS_OF_TYPE.get, await run(cluster))) in (3, 4)  # A node with two cards may be half used.
