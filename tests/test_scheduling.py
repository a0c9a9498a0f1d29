"""Webhook, filter and binder as processes, behind a real API server and kube-scheduler. Nodes are objects only."""

import asyncio
import random

import grpc
import pytest
import pytest_asyncio
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from hami_lab import manifests
from hami_lab.manifests import container, nvidia, pod, why_waiting
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import ApiError, path_of
from tests.support import checker
from tests.support.backends import BACKENDS
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest, event_messages, post

pytestmark = pytest.mark.asyncio(loop_scope="module")
UNCHECKED = {"hami.io/webhook": "ignore"}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    return await start_hami(cluster, env={"TZ": "CST-8"})  # HAMi's handshakes are in local time


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def empty_cluster(cluster, hami):
    yield
    await cluster.delete_pods()
    await cluster.api.call("DELETE", path_of("nodes"))


@pytest.mark.parametrize("seed", range(2))
async def test_each_pod_lands_on_its_own_kind_of_card_whatever_order_nodes_come_and_go_in(cluster, seed):
    words = ["Ascend310P", "Ascend910B3", "Ascend910B4", "Ascend910B4-1", "NVIDIA", "DCU", "MR-V100", "Mthreads"]
    rng = random.Random(seed)

    async def add_nodes(names):
        for word in rng.sample(names, len(names)):
            await add_vendor_node(cluster, as_manifest(BACKENDS[word].node(f"{word.lower()}-{seed}", 2)))

    async def run_one_of_each(names, round_):
        pods = {word: pod(f"{word.lower()}-{round_}", BACKENDS[word].smallest()) for word in names}
        await asyncio.gather(*map(cluster.create, pods.values()))
        return {word: manifest["metadata"]["name"] for word, manifest in pods.items()}

    async def assert_on_own_node(pods):
        for word, name in pods.items():
            running = await cluster.until_pod(name, "Running")
            assert running["spec"]["nodeName"] == f"{word.lower()}-{seed}"
            assert f",{word}," in running["metadata"]["annotations"][BACKENDS[word].vendor.allocated_key]

    early = await run_one_of_each(words, "early")
    await add_nodes(words)
    await assert_on_own_node(early)

    leaving = ["Ascend910B4", *rng.sample(words[:2], 1)]
    for word in leaving:
        await cluster.delete_pods(early[word])
        await cluster.api.call("DELETE", path_of("nodes", name=f"{word.lower()}-{seed}"))
    late = await run_one_of_each(words, "late")
    stranded = {word: late.pop(word) for word in leaving}
    await assert_on_own_node(late)
    for name in stranded.values():
        await cluster.until_pod(name, "Unschedulable")


async def test_pods_that_lacked_cpu_everywhere_run_as_soon_as_a_node_with_cards_comes(cluster):
    await cluster.create(manifests.node("small", {"cpu": 1}))
    for name, limits in ("amount", nvidia(1, 1000)), ("part", nvidia(1, percent=30)):
        await cluster.create(pod(name, {"cpu": 4, **limits}))
        assert "Insufficient cpu" in why_waiting(await cluster.until_pod(name, "Unschedulable"))

    await add_vendor_node(cluster, as_manifest(nvidia_json("new")))

    for name in "amount", "part":  # kube-scheduler by itself would take five minutes.
        assert (await cluster.until_pod(name, "Running"))["spec"]["nodeName"] == "new"


async def test_a_burst_on_a_locked_node_all_runs_and_the_pod_too_many_says_why(cluster):
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1", 4, 10000)))
    await asyncio.gather(*(cluster.create(pod(f"p{i}", nvidia(1, 1000, 10))) for i in range(40)))
    running = [await cluster.until_pod(f"p{i}", "Running") for i in range(40)]
    assert checker.card_violations({f"n1-{i}": checker.Limit(10, 10000, 100) for i in range(4)}, running) == []

    await cluster.create(pod("one-more", nvidia(1, 1000)))
    assert "4/4 CardTimeSlicingExhausted" in why_waiting(await cluster.until_pod("one-more", "Unschedulable"))
    await event_messages(
        cluster, "one-more", "1 nodes CardTimeSlicingExhausted(n1)", "no available node, 1 nodes do not meet"
    )
    await event_messages(
        cluster, "p0", "find fit node(n1), 0 nodes not fit", "Successfully binding node [n1] to default/p0"
    )
    assert (await cluster.pod("p0"))["metadata"]["labels"] == {"hami.io/vgpu-node": "n1"}


async def test_an_invalid_request_is_refused_at_admission_and_again_if_it_skips_the_webhook(cluster):
    await cluster.create(as_manifest(nvidia_json("n1")))
    with pytest.raises(ApiError, match=r"ErrInvalidDeviceRequest: container 'main' .* for 16Gi write 16384"):
        await cluster.create(pod("refused", nvidia(1, "16Gi")))
    escaping = container(limits=nvidia(1, 100), env=[{"name": "CUDA_DISABLE_CONTROL", "value": "true"}])
    for name, fields, cause in (
        ("invalid", {"limits": nvidia(1, "16Gi")}, "ErrInvalidDeviceRequest"),
        ("escaping", {"containers": [escaping]}, "sets CUDA_DISABLE_CONTROL"),
    ):
        await cluster.create(pod(name, labels=UNCHECKED, schedulerName="hami-scheduler", **fields))
        assert cause in why_waiting(await cluster.until_pod(name, "Unschedulable"))
        await event_messages(cluster, name, cause)


async def test_grants_that_a_pod_wrote_for_itself_are_void_once_it_is_bound(cluster):
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1")))
    forged = {"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,1,0:;", "hami.io/dcu-devices-allocated": "d,DCU,-1,0:;"}
    await cluster.create(
        pod("a", nvidia(1, 3000), labels=UNCHECKED, annotations=forged, schedulerName="hami-scheduler")
    )
    written = (await cluster.until_pod("a", "Running"))["metadata"]["annotations"]
    assert [written[key] for key in forged] == ["n1-0,NVIDIA,3000,0:;", ""]


async def test_a_pod_without_devices_that_names_our_scheduler_is_bound_with_no_grant(cluster):
    await add_vendor_node(cluster, manifests.node("plain"))
    await cluster.create(pod("a", nvidia(0), schedulerName="hami-scheduler"))
    assert "annotations" not in (await cluster.until_pod("a", "Running"))["metadata"]


async def test_a_corrupt_grant_or_inventory_costs_only_its_node_and_is_reported(cluster):
    await cluster.create(as_manifest(nvidia_json("bad-inventory", annotations={"hami.io/node-nvidia-register": "[{"})))
    await cluster.create(as_manifest(nvidia_json("bad-grant")))
    grant = {"hami.io/vgpu-devices-allocated": "bad-grant-0,NVIDIA,lots,0:;"}
    await cluster.create(pod("old", nvidia(1, 1), labels=UNCHECKED, annotations=grant, nodeName="bad-grant"))
    await event_messages(cluster, "bad-inventory", "its NVIDIA inventory is unreadable")
    await event_messages(cluster, "bad-grant", "takes no NVIDIA pods until default/old is gone")
    await cluster.create(pod("new", nvidia(1, 1)))
    await cluster.until_pod("new", "Unschedulable")
    await add_vendor_node(cluster, as_manifest(nvidia_json("sound")))
    assert (await cluster.until_pod("new", "Running"))["spec"]["nodeName"] == "sound"


async def test_the_handshake_is_asked_of_plugins_that_answer_it_and_of_no_other(cluster):
    for word in "NVIDIA", "DCU":
        await cluster.create(as_manifest(BACKENDS[word].node(word.lower(), 1)))

    async def asked():
        return (
            (await cluster.node("dcu"))["metadata"]["annotations"]
            .get("hami.io/node-handshake-dcu", "")
            .startswith("Requesting_20")
        )

    await cluster.until("the handshake", asked)
    await cluster.api.annotate(path_of("nodes", name="dcu"), {"hami.io/node-handshake-dcu": "Reported now"})
    await cluster.until("the next handshake", asked)
    assert list((await cluster.node("nvidia"))["metadata"]["annotations"]) == ["hami.io/node-nvidia-register"]


async def test_a_node_whose_plugin_falls_silent_leaves_and_rejoins_by_itself(cluster):
    await add_vendor_node(cluster, as_manifest(BACKENDS["DCU"].node("n1", 1)))
    path, limits = path_of("nodes", name="n1"), BACKENDS["DCU"].smallest()

    async def kubelet_counts(devices):
        await cluster.api.call("PATCH", f"{path}/status", {"status": {"allocatable": {"hygon.com/dcunum": devices}}})

    await cluster.api.annotate(path, {"hami.io/node-handshake-dcu": "Requesting_2020-01-01 00:00:00"})
    await kubelet_counts("0")
    await event_messages(cluster, "n1", "its DCU device plugin offers nothing")
    await cluster.create(pod("p", limits))
    assert "offers nothing to the kubelet" in why_waiting(await cluster.until_pod("p", "Unschedulable"))
    await kubelet_counts("4")
    await cluster.until_pod("p", "Running")


async def test_the_autoscaler_is_told_every_node_that_would_fit_and_nothing_is_reserved(cluster, hami):
    templates = [
        as_manifest(nvidia_json(name, memory=memory)) for name, memory in (("a", 8000), ("b", 100), ("c", 8000))
    ]
    templates += [
        manifests.node("plain"),
        as_manifest(nvidia_json("torn", annotations={"hami.io/node-nvidia-register": "["})),
    ]
    templates[2]["status"] = {}
    reply = await post(f"{hami.filter.url}/filter", {"pod": pod("p", nvidia(1, 3000)), "nodes": {"items": templates}})
    assert reply["Nodes"]["items"] == [templates[0], templates[2]]
    assert reply["FailedNodes"].pop("torn").startswith("node unregistered: its NVIDIA inventory is unreadable")
    assert reply["FailedNodes"] == {"b": "1/1 CardInsufficientMemory", "plain": "node unregistered"}
    assert (await post(f"{hami.filter.url}/filter", {"Pod": pod("p"), "Nodes": {"items": templates}}))["Nodes"][
        "items"
    ] == templates
    assert "hami_reservations 0.0" in await hami.filter.metrics()


async def test_the_autoscaler_may_send_megabytes_of_nodes(hami):
    templates = [as_manifest(nvidia_json(f"n{i}", annotations={"filler": "x" * 2**17})) for i in range(32)]
    reply = await post(f"{hami.filter.url}/filter", {"Pod": pod("p", nvidia(1, 3000)), "Nodes": {"items": templates}})
    assert len(reply["Nodes"]["items"]) == 32


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "malformed request body"),
        (b"[]", "Expected `object`"),
        (b'{"NodeNames": ["n1"]}', "extender args missing pod"),
        (b'{"Pod": {"spec": {"containers": 1}}}', "$.spec.containers"),
        (b'{"Pod": {"metadata": {"name": "\xff"}}}', "malformed request body"),
        pytest.param(b'{"Pod": {"spec": {"affinity": {"a":' + b"[" * 10**6, "malformed request body", id="deep"),
    ],
)
async def test_a_malformed_call_gets_its_cause_and_the_service_stays_up(hami, body, cause):
    assert cause in (await post(f"{hami.filter.url}/filter", body))["Error"]
    assert "malformed request body" in (await post(f"{hami.binder.url}/bind", body))["Error"]


async def test_a_body_past_the_limit_is_refused_before_it_is_read(hami):
    reader, writer = await asyncio.open_connection(*hami.filter.url.removeprefix("http://").split(":"))
    writer.write(b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: 200000000\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_grpc_has_health_and_reflection(hami):
    async with grpc.aio.insecure_channel(hami.filter_address) as channel:
        health = await health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service="hami.v1.Scheduler")
        )
        question = reflection_pb2.ServerReflectionRequest(list_services="")
        (answer,) = [
            each async for each in reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo([question])
        ]
    assert health.status == health.SERVING
    assert "hami.v1.Scheduler" in [service.name for service in answer.list_services_response.service]


async def test_pods_are_admitted_while_the_filter_is_away_and_its_books_are_whole_on_its_return(cluster, hami):
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1", memory=10000)))
    await cluster.create(pod("first", nvidia(1, 6000)))
    await cluster.until_pod("first", "Running")
    await hami.filter.process.kill()
    await cluster.create(pod("second", nvidia(1, 6000)))
    await cluster.create(pod("third", nvidia(1, 4000)))
    await hami.filter.restart()
    await cluster.until_pod("third", "Running")
    await event_messages(cluster, "second", "CardInsufficientMemory")


async def test_no_tenants_pod_stops_the_filter_or_keeps_it_from_starting(cluster, hami):
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1")))
    await cluster.create(pod("absurd", {"cpu": "1e9999", "memory": "1e9999"}, nodeName="n1"))
    full = {"filler": "x" * (256 * 1024 - len("filler"))}
    await cluster.create(pod("no-room-for-a-fence", nvidia(9), annotations=full))
    await hami.filter.restart()
    assert "hami.io/fence" in (await cluster.pod("no-room-for-a-fence"))["status"]["message"]


async def test_the_books_follow_the_cluster_through_a_restart_of_the_api_server(cluster):
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1")))
    await cluster.create(pod("first", nvidia()))
    await cluster.until_pod("first", "Running")
    api_server = cluster.processes["kube-apiserver"]
    await api_server.kill()
    await api_server.start()
    await cluster.api_server_ready()
    await cluster.delete_pods("first")
    await cluster.create(pod("second", nvidia()))
    await cluster.until_pod("second", "Running")
