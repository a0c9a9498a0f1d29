"""A kubelet as plugins and the node agent see it: its two sockets and its checkpoint. It starts no containers."""

import asyncio
import time
from collections.abc import Mapping

import grpc

from hami_lab import manifests
from hami_lab.claims import DRIVER
from hami_lab.cluster import Cluster
from hami_lab.simulated.claims import ClaimManager
from hami_lab.simulated.devices import DeviceManager
from hami_lab.simulated.pods import PodRunner, is_sidecar, keep_trying
from hami_lab.workspace import cancel
from hami_sdk.kube.api import path_of
from hami_sdk.model.objects import Pod
from hami_sdk.proto import device_plugin_pb2 as plugins
from hami_sdk.proto import pod_resources_pb2 as listing
from hami_sdk.proto.device_plugin_pb2_grpc import RegistrationServicer, add_RegistrationServicer_to_server
from hami_sdk.proto.pod_resources_pb2_grpc import PodResourcesListerServicer, add_PodResourcesListerServicer_to_server
from hami_sdk.service.rpc import Context

_RUNTIME = "containerd://2.0.0"  # the first that applies CDI devices by default
_CALLS_PER_SECOND, _BURST = 100, 10  # the real kubelet's limit on its pod-resources socket
_SECONDS_FOR_PLUGINS_TO_RETURN = 5  # a real kubelet leaves them under a second, but tests share a busy machine


class SimulatedKubelet:
    """Admits a node's pods as a kubelet does, but starts no containers."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name, self._cluster = name, cluster
        self.root = cluster.folder / name / "kubelet"  # in place of /var/lib/kubelet
        self._plugin_folder = self.root / "device-plugins"
        self.devices: DeviceManager = DeviceManager(self._plugin_folder, lambda: self.pods.active)
        self.cdi_folder = cluster.folder / name / "cdi"  # in place of /var/run/cdi
        self.claims = ClaimManager(cluster.api, self.root / "plugins_registry", self.cdi_folder, frozenset([DRIVER]))
        self.pods = PodRunner(cluster.api, [name], self.devices.admit, self.claims.prepare)
        self._servers: list[grpc.aio.Server] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """As a real kubelet does, it first deletes the plugins' sockets, so they must serve and register again."""
        for socket in self._plugin_folder.glob("*"):
            if socket.is_socket():
                socket.unlink()
        lister, registry = grpc.aio.server(), grpc.aio.server()
        add_PodResourcesListerServicer_to_server(_Lister(self), lister)
        add_RegistrationServicer_to_server(_Registry(self), registry)
        for server, folder in (lister, self.root / "pod-resources"), (registry, self._plugin_folder):
            folder.mkdir(parents=True, exist_ok=True)
            server.add_insecure_port(f"unix:{folder / 'kubelet.sock'}")
            await server.start()
            self._servers.append(server)
        self._tasks += [self._cluster.spawn(self._run_pods()), self._cluster.spawn(self._report_devices())]
        self._tasks.append(self._cluster.spawn(self.claims.run(lambda: self.pods.active)))
        runtime = {"status": {"nodeInfo": {"containerRuntimeVersion": _RUNTIME}}}
        await keep_trying(self._cluster.api, "PATCH", f"{path_of('nodes', name=self.name)}/status", runtime)

    async def stop(self) -> None:
        """Its pods stay as they are. Those bound meanwhile are admitted after `start`, in order of creation."""
        while self._servers:
            await self._servers.pop().stop(None)
        while self._tasks:
            await cancel(self._tasks.pop(0))

    def follow(self, resource: str, socket_name: str) -> None:
        self._tasks.append(self._cluster.spawn(self.devices.follow(resource, socket_name)))

    def environment(self, pod: manifests.Json, container: str = "main") -> dict[str, str]:
        """The variables that the container would start with: the plugins', then the pod's, then its claims'."""
        handed = {name: value for reply in self.replies(pod, container) for name, value in reply.envs.items()}
        spec = next(
            c for c in pod["spec"].get("initContainers", []) + pod["spec"]["containers"] if c["name"] == container
        )
        own = {variable["name"]: variable.get("value", "") for variable in spec.get("env", ())}
        return handed | own | self.claims.environment(pod["metadata"]["uid"], spec)

    def replies(self, pod: manifests.Json, container: str = "main") -> list[plugins.ContainerAllocateResponse]:
        """What Allocate answered for a container of a pod that has not ended, one for each resource."""
        wanted = (pod["metadata"]["uid"], container)
        return [each.reply for each in self.devices.allocations if (each.pod, each.container) == wanted]

    async def _run_pods(self) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_PLUGINS_TO_RETURN
        while not all(map(self.devices.healthy, self.devices.plugins)) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await self.pods.run()

    async def _report_devices(self) -> None:
        devices = self.devices
        while True:
            await devices.changed.wait()
            devices.changed.clear()
            status = {
                "capacity": {resource: str(len(plugin.health)) for resource, plugin in devices.plugins.items()},
                "allocatable": {resource: str(len(devices.healthy(resource))) for resource in devices.plugins},
            }
            await keep_trying(
                self._cluster.api, "PATCH", f"{path_of('nodes', name=self.name)}/status", {"status": status}
            )


async def add_simulated_kubelet(
    cluster: Cluster, name: str, labels: Mapping[str, str] | None = None
) -> SimulatedKubelet:
    """Creates the node too."""
    await cluster.create(manifests.node(name, labels=labels))
    return await start_simulated_kubelet(cluster, name)


async def start_simulated_kubelet(cluster: Cluster, name: str) -> SimulatedKubelet:
    """This is for a node that exists."""
    kubelet = SimulatedKubelet(cluster, name)
    cluster.resources.push_async_callback(kubelet.stop)
    await kubelet.start()
    return kubelet


class _Registry(RegistrationServicer):
    def __init__(self, kubelet: SimulatedKubelet) -> None:
        self._kubelet = kubelet

    async def Register(self, request: plugins.RegisterRequest, context: Context) -> plugins.Empty:
        if request.version != "v1beta1" or "/" not in request.resource_name:
            await context.abort(grpc.StatusCode.UNKNOWN, "it needs version v1beta1 and an extended resource's name")
        self._kubelet.follow(request.resource_name, request.endpoint)
        return plugins.Empty()


class _Lister(PodResourcesListerServicer):
    def __init__(self, kubelet: SimulatedKubelet) -> None:
        self._pods, self._devices = kubelet.pods, kubelet.devices
        self._tokens, self._counted_at = float(_BURST), time.monotonic()

    async def List(self, _: listing.ListPodResourcesRequest, context: Context) -> listing.ListPodResourcesResponse:
        await self._limit_rate(context)
        held: dict[tuple[str, str], list[listing.ContainerDevices]] = {}
        for each in self._devices.allocations:
            devices = [listing.ContainerDevices(resource_name=each.resource, device_ids=[one]) for one in each.ids]
            held.setdefault((each.pod, each.container), []).extend(devices)

        def describe(pod: Pod) -> listing.PodResources:
            names = [each.name for each in [*filter(is_sidecar, pod.spec.init_containers), *pod.spec.containers]]
            containers = [listing.ContainerResources(name=n, devices=held.get((pod.metadata.uid, n))) for n in names]
            return listing.PodResources(name=pod.metadata.name, namespace=pod.metadata.namespace, containers=containers)

        return listing.ListPodResourcesResponse(pod_resources=map(describe, self._pods.active.values()))

    async def GetAllocatableResources(
        self, _: listing.AllocatableResourcesRequest, context: Context
    ) -> listing.AllocatableResourcesResponse:
        await self._limit_rate(context)
        return listing.AllocatableResourcesResponse(
            devices=(
                listing.ContainerDevices(resource_name=resource, device_ids=[device])
                for resource in self._devices.plugins
                for device in self._devices.healthy(resource)
            )
        )

    async def _limit_rate(self, context: Context) -> None:
        now = time.monotonic()
        self._tokens, self._counted_at = min(_BURST, self._tokens + (now - self._counted_at) * _CALLS_PER_SECOND), now
        if self._tokens < 1:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        self._tokens -= 1
