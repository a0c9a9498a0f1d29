"""Queues, through the real API server and kube-scheduler."""

import asyncio
import json
from collections import Counter

import pytest
import pytest_asyncio

from hami_lab.manifests import nvidia, pod, why_waiting
from hami_lab.queues import QUEUES, install_queue_crd, queue
from hami_lab.scheduling import start_hami
from hami_sdk.kube.api import ApiError, path_of
from tests.insight import lab
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest, event_messages
from tests.support.queues import guarantee, limit

pytestmark = pytest.mark.asyncio(loop_scope="module")
TEAMS = ("a", "b", "c")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    """The CRD comes after the filter is ready, as it may in an upgrade."""
    started = await start_hami(cluster)
    await install_queue_crd(cluster)
    await cluster.start_controller_manager()
    for team in TEAMS:
        await cluster.add_namespace(team)
    return started


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def empty_cluster(cluster, hami):
    yield
    for team in TEAMS:
        await cluster.api.call("DELETE", path_of("replicasets", team, group="/apis/apps/v1"))
        await cluster.delete_pods(namespace=team)
    for path in QUEUES, path_of("nodes"):
        await cluster.api.call("DELETE", path)


async def add_node(cluster, name, cards, cpu=64):
    node = as_manifest(nvidia_json(name, cards, 10000, custominfo={"lockFree": True}))
    node["status"]["capacity"]["cpu"] = str(cpu)
    await cluster.create(node)


async def statuses(cluster):
    return {each["metadata"]["name"]: each.get("status", {}) for each in (await cluster.read(QUEUES))["items"]}


async def add_queues(cluster, **specs):
    for name, spec in specs.items():
        await cluster.create(queue(name, **spec))

    async def are_known():
        return all((await statuses(cluster)).values())

    await cluster.until("the filter to write the Queues' status", are_known)


async def until_used(cluster, **expected):
    async def is_so():
        return {name: each["used"] for name, each in (await statuses(cluster)).items()} == expected

    await cluster.until(f"the queues to hold {expected}", is_so)


async def run_pods(cluster, team, *names, limits=None, **fields):
    for name in names:
        await cluster.create(pod(name, limits or nvidia(), namespace=team, **fields))
    for name in names:
        await cluster.until_pod(name, "Bound", namespace=team)


async def bound_pods(cluster):
    pods = (await cluster.read(path_of("pods")))["items"]
    return {each["metadata"]["uid"]: each["metadata"]["namespace"] for each in pods if each["spec"].get("nodeName")}


async def command(cluster, hami, *arguments):
    return await lab.hami(cluster.kubeconfig, *arguments, "--filter-address", hami.filter_address, notes=True)


async def test_weights_of_1_2_and_5_settle_at_their_shares_and_then_nobody_is_evicted(cluster, hami):
    for name in "n1", "n2":
        await add_node(cluster, name, 8)
    await add_queues(cluster, a={"weight": 1}, b={"weight": 2}, c={"weight": 5})
    await lab.deploy(cluster, "sweep", "a", nvidia(), 20, "ReplicaSet")
    await until_used(cluster, a=16, b=0, c=0)
    for team in "b", "c":
        await lab.deploy(cluster, "sweep", team, nvidia(), 20, "ReplicaSet")

    async def settled():
        pods = await bound_pods(cluster)
        return Counter(pods.values()) == {"a": 2, "b": 4, "c": 10} and pods

    running = await cluster.until("the queues to hold their shares", settled)
    await asyncio.sleep(5)  # Every waiting group tries to reclaim again within this time.
    assert await bound_pods(cluster) == running

    table = [line.split() for line in (await cluster.kubectl("get", "queues")).splitlines()]
    assert table[3][:8] == ["c", "5", "0", "10", "10", "10", "10", "True"]
    shown = (await command(cluster, hami, "queues")).splitlines()
    assert shown[1].split() == ["a", "all", "1", "0", "-", "2", "2", "2", "18", "a"]
    metrics = await hami.filter.metrics()
    assert 'hami_queue_used_cards{queue="b"} 4' in metrics
    assert 'hami_queue_reclaimed_pods_total{queue="a"} 14' in metrics


async def test_a_guarantee_is_taken_back_from_a_borrower_that_also_holds_the_nodes_cpu(cluster, hami):
    await add_node(cluster, "n1", 2, cpu=8)
    await add_queues(cluster, a=guarantee(1), b=guarantee(1))
    with_cpu = {**nvidia(), "cpu": 4}
    await run_pods(cluster, "a", "old", limits=with_cpu)
    await run_pods(cluster, "a", "new", limits=with_cpu, terminationGracePeriodSeconds=600)
    await cluster.create(pod("owner", with_cpu, namespace="b"))
    assert "Insufficient cpu" in why_waiting(await cluster.until_pod("owner", "Unschedulable", namespace="b"))

    await event_messages(cluster, "new", "queue a had borrowed its cards, and queue b is below its guarantee")
    explained = json.loads(await command(cluster, hami, "explain", "b/owner", "--json"))
    assert explained["summary"] == "Borrowed cards are being reclaimed to make room for it on n1."
    await cluster.delete_pods("new", namespace="a")
    await cluster.until_pod("owner", "Bound", namespace="b")
    assert list(await cluster.pods("a")) == ["old"]


async def test_a_gang_reclaims_for_all_of_its_members_at_once(cluster):
    for name in "n1", "n2":
        await add_node(cluster, name, 2, cpu=8)
    await add_queues(cluster, a=guarantee(1), b=guarantee(3))
    await run_pods(cluster, "a", "a0", "a1", "a2", "a3", limits={**nvidia(), "cpu": 4})
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": "3"}}
    await run_pods(cluster, "b", "g0", "g1", "g2", limits={**nvidia(), "cpu": 4}, **gang)
    assert len(await cluster.pods("a")) == 1


async def test_a_limit_holds_whatever_a_pod_says_and_raising_it_wakes_the_pod(cluster, hami):
    await add_node(cluster, "n1", 2)
    await add_queues(cluster, a=limit(1), b=guarantee(1))
    await run_pods(cluster, "a", "first")
    claims = {"hami.io/queue": "b", "scheduling.hami.io/queue": "b"}
    await cluster.create(pod("second", nvidia(), namespace="a", labels=claims, annotations=claims))
    assert "QueueLimitReached" in why_waiting(await cluster.until_pod("second", "Unschedulable", namespace="a"))
    explained = await command(cluster, hami, "explain", "a/second")
    assert "Queue a holds 1 cards, and its limit is 1." in explained
    assert "number 1 of 1 in line" in explained
    await cluster.api.call("PATCH", f"{QUEUES}/a", {"spec": limit(2)})
    await cluster.until_pod("second", "Bound", namespace="a")


async def test_a_bad_queue_gets_a_condition_that_goes_once_it_is_mended(cluster, hami):
    await add_node(cluster, "n1", 2)
    await add_queues(cluster, a={"parent": "b"}, b={"parent": "a"}, c=guarantee(1, "H200"))
    reasons = {name: each["conditions"][0]["reason"] for name, each in (await statuses(cluster)).items()}
    assert reasons == {"a": "Cycle", "b": "Cycle", "c": "UnknownModel"}
    assert "Warning: queue c: no card is of model H200" in await command(cluster, hami, "queues")
    await run_pods(cluster, "a", "unharmed")
    await cluster.api.call("PATCH", f"{QUEUES}/a", {"spec": {"parent": None}})
    await cluster.kubectl("wait", "--for=condition=Valid", "queue/a", "queue/b")
    with pytest.raises(ApiError, match="minRuntime"):
        await cluster.create(queue("d", minRuntime="10 minutes"))


async def test_a_namespace_joins_a_queue_by_its_label(cluster):
    await add_node(cluster, "n1", 2)
    await run_pods(cluster, "c", "early")
    await add_queues(cluster, ml={"namespaces": [], "namespaceSelector": {"matchLabels": {"org": "ml"}}})
    await cluster.kubectl("label", "namespace", "c", "org=ml")
    await until_used(cluster, ml=1)


async def test_recent_use_survives_a_restart(cluster, hami):
    await add_node(cluster, "n1", 2)
    await add_queues(cluster, a={"halfLife": "2s"}, b={})
    await run_pods(cluster, "a", "p0", "p1")

    async def recent_use():
        return (await statuses(cluster))["a"]["recentUse"]["cards"]

    async def has_built_up():
        return await recent_use() > 1

    await cluster.until("recent use to build up", has_built_up)
    await cluster.api.call("PATCH", f"{QUEUES}/a", {"spec": {"halfLife": "100h"}})
    await cluster.delete_pods(namespace="a")
    await until_used(cluster, a=0, b=0)
    await hami.filter.restart()
    await run_pods(cluster, "b", "after")
    await until_used(cluster, a=0, b=1)
    [a, _] = json.loads(await command(cluster, hami, "queues", "--json"))["items"]
    assert await recent_use() > 1
    assert a["effective_weight"] <= 0.5
