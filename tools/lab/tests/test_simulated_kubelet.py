"""The simulated kubelet, on a real API server, against a plugin that writes down what it can see during Allocate."""

import asyncio
import json
import time

import grpc
import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.manifests import container
from hami_lab.simulated.kubelet import add_simulated_kubelet
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.proto import device_plugin_pb2 as wire
from hami_sdk.proto import device_plugin_pb2_grpc as rpc
from hami_sdk.proto.pod_resources_pb2 import ListPodResourcesRequest
from hami_sdk.proto.pod_resources_pb2_grpc import PodResourcesListerStub
from hami_sdk.service.rpc import connect
from hami_sdk.wire.keys import BIND_PHASE, NODE_LOCK
from hami_sdk.wire.lock import NodeLock

pytestmark = pytest.mark.asyncio(loop_scope="module")
WIDGET = "example.com/widget"


class Witness(rpc.DevicePluginServicer):
    def __init__(self, cluster, kubelet):
        self.cluster, self.kubelet = cluster, kubelet
        self.folder = kubelet.root / "device-plugins"
        self.calls, self.refusal = [], ""
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def plug_in(self):
        self.server = grpc.aio.server()
        rpc.add_DevicePluginServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{self.folder}/widget.sock")
        await self.server.start()
        async with connect(f"unix:{self.folder}/kubelet.sock") as channel:
            request = wire.RegisterRequest(version="v1beta1", endpoint="widget.sock", resource_name=WIDGET)
            await rpc.RegistrationStub(channel).Register(request, wait_for_ready=True)
        await self.advertised("4", "3")

    async def advertised(self, capacity, allocatable):
        async def shown():
            status = (await self.cluster.node(self.kubelet.name))["status"]
            return (status["capacity"].get(WIDGET), status["allocatable"].get(WIDGET)) == (capacity, allocatable)

        await self.cluster.until("the node's status", shown)

    async def listed(self):
        async with connect(f"unix:{self.kubelet.root}/pod-resources/kubelet.sock") as channel:
            reply = await PodResourcesListerStub(channel).List(ListPodResourcesRequest(), wait_for_ready=True)
        return {pod.name: {each.name: len(each.devices) for each in pod.containers} for pod in reply.pod_resources}

    async def GetDevicePluginOptions(self, request, context):
        return wire.DevicePluginOptions()

    async def ListAndWatch(self, request, context):
        health = {"d0": "Healthy", "d1": "Healthy", "d2": "Healthy", "d3": "Unhealthy"}
        yield wire.ListAndWatchResponse(devices=[wire.Device(id=key, health=value) for key, value in health.items()])
        await asyncio.Event().wait()

    async def Allocate(self, request, context):
        if self.refusal:
            await context.abort(grpc.StatusCode.UNKNOWN, self.refusal)
        (asked,) = request.container_requests
        entries = json.loads((self.folder / "kubelet_internal_checkpoint").read_text())["Data"]["PodDeviceEntries"]
        self.calls.append((list(asked.device_ids), [e["ContainerName"] for e in entries or ()], await self.listed()))
        await self.may_answer.wait()
        envs = {"CALL": str(len(self.calls)), "COLOUR": "red"}
        return wire.AllocateResponse(container_responses=[wire.ContainerAllocateResponse(envs=envs)])


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster():
    async with open_cluster() as cluster:
        yield cluster


@pytest_asyncio.fixture(loop_scope="module")
async def plugin(cluster):
    plugin = Witness(cluster, await add_simulated_kubelet(cluster, f"node-{time.monotonic_ns()}"))
    await plugin.plug_in()
    yield plugin
    await plugin.server.stop(None)
    await cluster.delete_pods()


async def place(plugin, name, limits=None, **spec):
    await plugin.cluster.create(manifests.pod(name, limits, nodeName=plugin.kubelet.name, **spec))


async def test_containers_are_allocated_in_order_and_reuse_the_ids_of_init_containers(cluster, plugin):
    inits = [container("init", {WIDGET: 2}), container("sidecar", {WIDGET: 1}, restartPolicy="Always")]
    main = container("main", {WIDGET: 1}, env=[{"name": "COLOUR", "value": "blue"}])
    await place(plugin, "job", initContainers=inits, containers=[container("plain", {WIDGET: 0}), main])

    pod = await cluster.until_pod("job", "Running")

    assert plugin.calls == [
        (["d0", "d1"], [], {"job": {"sidecar": 0, "plain": 0, "main": 0}}),
        (["d0"], ["init"], {"job": {"sidecar": 0, "plain": 0, "main": 0}}),
        (["d1"], ["init", "sidecar"], {"job": {"sidecar": 1, "plain": 0, "main": 0}}),
    ]
    assert plugin.kubelet.environment(pod) == {"CALL": "3", "COLOUR": "blue"}


async def test_a_refused_allocate_fails_the_pod_for_good(cluster, plugin):
    plugin.refusal = "no grant"
    await place(plugin, "refused", {WIDGET: 1})
    status = (await cluster.until_pod("refused", "Failed"))["status"]
    assert status["reason"] == "UnexpectedAdmissionError" and "no grant" in status["message"]
    assert await plugin.listed() == {}


async def test_a_pod_bound_while_its_plugin_is_away_fails_but_an_unknown_resource_is_ignored(cluster, plugin):
    await plugin.server.stop(None)
    await plugin.advertised("4", "0")
    await place(plugin, "unlucky", {WIDGET: 1})
    await place(plugin, "ignored", {"example.com/unknown": 1})
    assert "too few healthy devices" in (await cluster.until_pod("unlucky", "Failed"))["status"]["message"]
    await cluster.until_pod("ignored", "Running")


async def test_a_plugin_that_dies_during_allocate_fails_that_pod_and_the_kubelet_goes_on(cluster, plugin):
    plugin.may_answer.clear()
    await place(plugin, "unlucky", {WIDGET: 1})
    await cluster.until("the call", lambda: plugin.calls)
    await plugin.server.stop(None)
    assert "rpc error" in (await cluster.until_pod("unlucky", "Failed"))["status"]["message"]
    await place(plugin, "next")
    await cluster.until_pod("next", "Running")


async def test_a_deleted_pod_goes_away_and_frees_its_ids(cluster, plugin):
    await place(plugin, "first", {WIDGET: 3}, terminationGracePeriodSeconds=600)
    await cluster.until_pod("first", "Running")
    await cluster.kubectl("delete", "pod", "first", "--timeout=60s")
    await place(plugin, "second", {WIDGET: 3})
    await cluster.until_pod("second", "Running")


async def test_after_a_restart_only_new_pods_are_allocated_and_the_oldest_first(cluster, plugin):
    await place(plugin, "running", {WIDGET: 1})
    await cluster.until_pod("running", "Running")
    await plugin.kubelet.stop()
    await place(plugin, "older", {WIDGET: 1})
    await asyncio.sleep(1.1)  # creation times count whole seconds
    await place(plugin, "newer", {WIDGET: 1})

    await plugin.kubelet.start()
    assert not (plugin.folder / "widget.sock").exists()
    await plugin.server.stop(None)
    await plugin.plug_in()
    await cluster.until_pod("newer", "Running")

    assert [list(listed) for _, _, listed in plugin.calls[1:]] == [["running", "older"], ["running", "older", "newer"]]


async def test_a_vendors_node_releases_only_the_lock_of_the_pod_it_serves(cluster):
    lock = NodeLock(time.time(), "default", "holder").encode()
    await add_vendor_node(cluster, manifests.node("vendor", annotations={NODE_LOCK: lock}))

    await cluster.create(manifests.pod("bystander", nodeName="vendor"))
    await cluster.until_pod("bystander", "Running")
    assert (await cluster.node("vendor"))["metadata"]["annotations"] == {NODE_LOCK: lock}

    await cluster.create(manifests.pod("holder", nodeName="vendor", annotations={BIND_PHASE: "allocating"}))
    assert (await cluster.until_pod("holder", "Running"))["metadata"]["annotations"] == {BIND_PHASE: "success"}
    assert "annotations" not in (await cluster.node("vendor"))["metadata"]
