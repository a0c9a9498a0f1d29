"""Claims on a stock Kubernetes 1.34, where DRAConsumableCapacity is off, through all of our services."""

import json
import sys

import pytest
import pytest_asyncio
import yaml

from hami_cli import main
from hami_lab import manifests
from hami_lab.claims import DRIVER, as_template, claim, device_class, exactly, pod_with
from hami_lab.cluster import open_cluster
from hami_lab.manifests import nvidia
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.process import run
from hami_lab.scheduling import start_hami
from hami_sdk.kube.api import ApiError
from tests.dra import lab
from tests.dra.lab import create_all, remedy, share, until_waiting

pytestmark = pytest.mark.asyncio(loop_scope="module")

ON_T4 = f'device.attributes["{DRIVER}"].productName == "Tesla T4"'
ON_A100 = f'device.attributes["{DRIVER}"].architecture == "Ampere"'


class Lab:
    """Node `t4` has one card of 16 GiB and two NICs, and node `a100` two cards of 40 GiB."""

    def __init__(self, cluster, hami, nodes):
        self.cluster, self.hami, self.nodes = cluster, hami, {node.name: node for node in nodes}

    async def limits(self, name, container="main"):
        """Returns the running pod's node, and the memory and cores that it has of each card."""
        pod = await self.cluster.until_pod(name, "Running")
        node = pod["spec"]["nodeName"]
        seen = await self.nodes[node].environment(pod, container)
        cards = range(len(seen["NVIDIA_VISIBLE_DEVICES"].split(",")))
        cores = [seen.get(f"CUDA_DEVICE_SM_LIMIT_{card}", seen["CUDA_DEVICE_SM_LIMIT"]) for card in cards]
        return node, sorted((seen[f"CUDA_DEVICE_MEMORY_LIMIT_{card}"], int(cores[card])) for card in cards)

    async def hami_json(self, *arguments):
        command = [
            sys.executable,
            "-c",
            f"from {main.__name__} import main; main()",
            *arguments,
            f"--filter-address={self.hami.filter_address}",
        ]
        return json.loads(await run("sh", "-c", '"$@" --json; true', "sh", *command))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def started():
    async with open_cluster() as cluster:
        await cluster.start_controller_manager()
        hami = await start_hami(cluster, dra=True, flags={"scheduler-filter": ["--preemption=evict"]})
        nodes = [
            await add_nvidia_node(cluster, name, simulated, plugin_flags=["--dra"])
            for name, simulated in (("t4", cards(1, "Tesla T4", 16384)), ("a100", cards(2)))
        ]
        await create_all(cluster, device_class(lab.NIC, lab.NIC), lab.nic_slice("t4", 2))
        for node in nodes:
            await node.until_it_serves_claims()
        yield Lab(cluster, hami, nodes)


@pytest_asyncio.fixture(loop_scope="module")
async def it(started):
    yield started
    await lab.remove_pods_and_claims(started.cluster)


async def test_a_claim_and_a_pod_with_limits_share_a_card_and_a_third_of_either_kind_waits_with_a_remedy(it):
    on_t4 = {"nodeSelector": {"kubernetes.io/hostname": "t4"}}
    first, third = (claim(name, exactly("6Gi", 30, ON_T4)) for name in ("first", "third"))
    await create_all(
        it.cluster, first, third, pod_with("first", first), manifests.pod("second", nvidia(1, 8000, 20), **on_t4)
    )
    assert await it.limits("first") == ("t4", [("6144m", 30)])
    assert await it.limits("second") == ("t4", [("8000m", 20)])

    await create_all(it.cluster, pod_with("third", third), manifests.pod("fourth", nvidia(1, 9000), **on_t4))
    assert "create claim c0 again with request r0 at memory: 2240Mi or less" in await remedy(it.cluster, "third")
    assert "2,240 MiB" in await remedy(it.cluster, "fourth")
    placed = await it.hami_json("explain", "default/first")
    assert [(each["container"], each["memory"]) for each in placed["granted"]] == [("claim c0", 6144)]

    await it.cluster.delete_pods("first")
    assert await it.limits("third") == ("t4", [("6144m", 30)])
    await lab.until_freed(it.cluster, "first")


async def test_a_shared_claim_is_charged_once_and_brings_its_pods_to_one_node(it):
    shared = claim("shared", exactly(None, None, ON_T4), config=[share(memory="10Gi")])
    await create_all(it.cluster, shared, *(pod_with(f"user-{number}", shared) for number in range(3)))
    assert [await it.limits(f"user-{number}") for number in range(3)] == [("t4", [("10240m", 0)])] * 3
    await it.cluster.create(manifests.pod("rest", nvidia(1, 6144), nodeSelector={"kubernetes.io/hostname": "t4"}))
    assert await it.limits("rest") == ("t4", [("6144m", 0)])

    await it.cluster.create(pod_with("far", shared, nodeSelector={"kubernetes.io/hostname": "a100"}))
    await until_waiting(it.cluster, "far", "allocated on another node")
    assert "shares a claim that is allocated on t4" in (await it.hami_json("explain", "default/far"))["summary"]


async def test_a_template_keeps_its_sizes_and_each_container_gets_the_requests_that_it_names(it):
    both = as_template(claim("both", exactly("4Gi", 30), exactly("8Gi", 60), exactly("1Gi", 5, ON_A100)))
    containers = [manifests.container(name) for name in ("main", "other")]
    for container, requests in zip(containers, (["r0", "r1"], ["r2"]), strict=True):
        container["resources"]["claims"] = [{"name": "c0", "request": request} for request in requests]
    await create_all(it.cluster, both, pod_with("split", both, containers=containers))
    assert await it.limits("split") == ("a100", [("4096m", 30), ("8192m", 60)])
    assert await it.limits("split", "other") == ("a100", [("1024m", 5)])


async def test_a_prioritized_list_falls_back_once_its_first_choice_is_taken(it):
    choice = as_template(claim("choice", [exactly("12Gi", 50, ON_T4), exactly("20Gi", 40, ON_A100)]))
    await create_all(it.cluster, choice, pod_with("early", choice))
    assert await it.limits("early") == ("t4", [("12288m", 50)])
    await it.cluster.create(pod_with("late", choice))
    assert await it.limits("late") == ("a100", [("20480m", 40)])


async def test_another_drivers_claim_is_allocated_beside_a_slice_however_that_is_asked_for(it):
    nics, slices = as_template(lab.nic_claim("nic")), as_template(claim("slice", exactly("2Gi", 10)))
    # To the built-in allocator, the card of the node with the NICs is full from now on.
    tenant = claim("tenant", exactly("1Gi", 10, ON_T4))
    await create_all(it.cluster, nics, slices, tenant, pod_with("tenant", tenant))
    await it.limits("tenant")
    await create_all(
        it.cluster, pod_with("by-claim", slices, nics), pod_with("by-limits", nics, limits=nvidia(1, 3000))
    )
    assert await it.limits("by-claim") == ("t4", [("2048m", 10)])
    assert await it.limits("by-limits") == ("t4", [("3000m", 0)])
    stored = (await it.cluster.read(lab.path("resourceclaims")))["items"]
    devices = [result["device"] for each in stored for result in each["status"]["allocation"]["devices"]["results"]]
    assert sorted(devices) == ["hami-gpu-0", "hami-gpu-0", "nic-0", "nic-1"]

    await it.cluster.create(pod_with("no-nic-left", slices, nics))
    await until_waiting(it.cluster, "no-nic-left", "cannot allocate all claims")


async def test_a_pod_that_comes_before_its_claim_runs_once_the_claim_exists(it):
    late = claim("late", exactly("1Gi", 10, ON_A100))
    await create_all(it.cluster, pod_with("hasty", late), late)
    assert await it.limits("hasty") == ("a100", [("1024m", 10)])


async def test_a_claim_is_preempted_like_any_pod(it):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    whole = as_template(claim("whole", exactly(None, None, ON_T4)))
    await create_all(it.cluster, urgent, whole, pod_with("low", whole))
    assert await it.limits("low") == ("t4", [("16384m", 100)])
    await it.cluster.create(pod_with("high", whole, priorityClassName="urgent"))
    assert await it.limits("high") == ("t4", [("16384m", 100)])
    assert "low" not in await it.cluster.pods()


async def test_what_is_not_supported_is_refused_by_name_when_it_is_created(it):
    for manifest, cause in [
        (claim("all", exactly(allocationMode="All")), "allocationMode: All"),
        (as_template(claim("bytes", exactly("3000", 10))), "for MiB write 3000Mi"),
        (claim("mixed", exactly(), {"deviceClassName": lab.NIC}), "in a claim of its own"),
    ]:
        with pytest.raises(ApiError, match=cause):
            await it.cluster.create(manifest)
    one, two = claim("one", exactly("1Gi", 1)), claim("two", exactly("1Gi", 1))
    await create_all(it.cluster, one, two)
    with pytest.raises(ApiError, match="both claim 'c0' and claim 'c1'"):
        await it.cluster.create(pod_with("greedy", one, two))


async def test_a_size_that_the_api_server_dropped_does_not_become_a_whole_card(it):
    unseen = claim("unseen", exactly("1Gi", 10))
    unseen["metadata"]["labels"] = {"hami.io/webhook": "ignore"}
    await create_all(it.cluster, unseen, pod_with("unseen", unseen))
    await until_waiting(it.cluster, "unseen", "This cluster drops `capacity`")


async def test_check_judges_a_manifest_with_its_claims_against_the_cluster(it, tmp_path):
    fits, too_big = as_template(claim("fits", exactly("30Gi", 50))), claim("too-big", exactly("50Gi", 50))
    documents = [fits, too_big, pod_with("fits", fits), pod_with("too-big", too_big)]
    (file := tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(documents))
    items = (await it.hami_json("check", "-f", str(file)))["items"]
    assert [(each["state"], each["node"]) for each in items] == [("fits", "a100"), ("waiting", "")]
    assert items[1]["remedies"][0]["edits"][0]["after"] == "40960Mi"


async def test_check_names_the_domain_of_the_attributes_and_says_that_a_claim_waits_for_its_quota(it, tmp_path):
    await create_all(it.cluster, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "small"}})
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "small"}}
    await it.cluster.create(quota | {"spec": {"hard": {"limits.nvidia.com/gpumem": "1000"}}})
    nvidias = claim("nvidias", exactly("1Gi", 1, 'device.attributes["gpu.nvidia.com"].productName == "Tesla T4"'))
    over = claim("over", exactly("2Gi", 1), namespace="small")
    documents = [nvidias, over, pod_with("a", nvidias), pod_with("b", over, namespace="small")]
    (file := tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(documents))
    first, second = (await it.hami_json("check", "-f", str(file)))["items"]
    assert (
        f'reads "productName", which it does not find. A card has its attributes under "{DRIVER}"' in first["notes"][0]
    )
    assert second["summary"].startswith("It would wait for room in its quota")
