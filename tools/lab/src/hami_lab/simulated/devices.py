"""The kubelet's device manager: it follows each plugin's list, picks ids, calls Allocate and keeps the checkpoint."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import grpc
import msgspec

from hami_lab.simulated.pods import AdmissionError, is_sidecar
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.proto import device_plugin_pb2 as wire
from hami_sdk.proto.device_plugin_pb2_grpc import DevicePluginStub
from hami_sdk.service.rpc import connect

if TYPE_CHECKING:
    from hami_sdk.proto.device_plugin_pb2_grpc import DevicePluginAsyncStub

CHECKPOINT = "kubelet_internal_checkpoint"
_SECONDS_FOR_CALLS_TO_FAIL = 30


@dataclass
class Plugin:
    """A device plugin that has registered."""

    stub: "DevicePluginAsyncStub"
    options: wire.DevicePluginOptions
    health: dict[str, bool] = field(default_factory=dict)  # by id


@dataclass(frozen=True)
class Allocation:
    """The devices that one container holds of one resource."""

    pod: str  # its UID
    container: str
    resource: str
    ids: list[str]
    reply: wire.ContainerAllocateResponse
    seconds: float  # that Allocate took


class DeviceManager:
    """The simulated kubelet's side of the device plugin API."""

    def __init__(self, folder: Path, active_pods: Callable[[], Collection[str]]) -> None:
        self._folder, self._active_pods = folder, active_pods
        self.plugins: dict[str, Plugin] = {}  # by resource; one that has gone stays, with no healthy device
        self.allocations: list[Allocation] = []
        self.changed = asyncio.Event()

    def healthy(self, resource: str) -> list[str]:
        return [device for device, healthy in self.plugins[resource].health.items() if healthy]

    async def follow(self, resource: str, socket_name: str) -> None:
        """Until the plugin goes away. The last plugin to register a resource is the one that is used."""
        async with connect(f"unix:{self._folder / socket_name}") as channel:
            plugin = Plugin(DevicePluginStub(channel), wire.DevicePluginOptions())
            try:
                plugin.options = await plugin.stub.GetDevicePluginOptions(wire.Empty(), wait_for_ready=True, timeout=10)
                async for listing in plugin.stub.ListAndWatch(wire.Empty()):  # gRPC's own limit is 4 MiB, as in Go
                    plugin.health = {device.id: device.health == "Healthy" for device in listing.devices}
                    self.plugins[resource] = plugin
                    self.changed.set()
                    self._write_checkpoint()
            except grpc.aio.AioRpcError:
                pass
            finally:
                plugin.health = dict.fromkeys(plugin.health, False)
                self.changed.set()
            # A call in flight fails by itself. Closing the channel at once would cancel its caller instead.
            await channel.close(grace=_SECONDS_FOR_CALLS_TO_FAIL)

    async def admit(self, pod: Pod) -> None:
        """One Allocate for each container and resource, init containers first, with no deadline."""
        uid, active = pod.metadata.uid, self._active_pods()
        self.allocations = [each for each in self.allocations if each.pod in active]
        done = {(each.container, each.resource) for each in self.allocations if each.pod == uid}
        reusable: set[tuple[str, str]] = set()  # the resources and ids of init containers that will have ended
        for container in pod.containers:
            ends_first = container in pod.spec.init_containers and not is_sidecar(container)
            for resource, count in self._requests(container):
                if (container.name, resource) not in done:
                    ids = await self._allocate(uid, container.name, resource, count, reusable)
                    taken = {(resource, device) for device in ids}
                    reusable = reusable | taken if ends_first else reusable - taken
            self._write_checkpoint()
        await self._pre_start(uid)

    def _requests(self, container: Container) -> list[tuple[str, int]]:
        """A resource that no plugin has ever listed is ignored."""
        counts = {name: int(parse_quantity(amount)) for name, amount in container.resources.limits.items()}
        return [(name, count) for name, count in counts.items() if count and name in self.plugins]

    async def _allocate(
        self, pod: str, container: str, resource: str, count: int, reusable: set[tuple[str, str]]
    ) -> list[str]:
        try:
            ids = await self._pick(resource, count, sorted(device for name, device in reusable if name == resource))
            request = wire.AllocateRequest(container_requests=[wire.ContainerAllocateRequest(device_ids=ids)])
            began = time.perf_counter()
            replies = (await self.plugins[resource].stub.Allocate(request)).container_responses
        except grpc.aio.AioRpcError as error:
            raise AdmissionError(f"rpc error: code = {error.code().name} desc = {error.details()}") from error
        except grpc.aio.UsageError as error:  # The plugin went away between two calls.
            raise AdmissionError(f"rpc error: {error}") from error
        if not replies:
            raise AdmissionError("an answer for no container")
        self.allocations.append(Allocation(pod, container, resource, ids, replies[0], time.perf_counter() - began))
        return ids

    async def _pick(self, resource: str, count: int, reused: list[str]) -> list[str]:
        in_use = {device for each in self.allocations if each.resource == resource for device in each.ids}
        free = [device for device in self.healthy(resource) if device not in in_use]
        if len(reused) + len(free) < count:
            raise AdmissionError(f"too few healthy devices of {resource}: {count} asked, {len(free)} free")
        plugin, preferred = self.plugins[resource], list[str]()
        if len(reused) < count and plugin.options.get_preferred_allocation_available:
            question = wire.ContainerPreferredAllocationRequest(
                available_device_ids=reused + free, must_include_device_ids=reused, allocation_size=count
            )
            advice = await plugin.stub.GetPreferredAllocation(
                wire.PreferredAllocationRequest(container_requests=[question])
            )
            preferred = [device for each in advice.container_responses for device in each.device_ids if device in free]
        return list(dict.fromkeys(reused + preferred + free))[:count]

    async def _pre_start(self, pod: str) -> None:
        """It waits for a plugin that is away. A refusal fails the pod, where a real kubelet would keep it Pending."""
        for each in [each for each in self.allocations if each.pod == pod]:
            request = wire.PreStartContainerRequest(device_ids=each.ids)
            while pod in self._active_pods() and self.plugins[each.resource].options.pre_start_required:
                try:
                    await self.plugins[each.resource].stub.PreStartContainer(request, timeout=30)
                    break
                except (grpc.aio.AioRpcError, grpc.aio.UsageError) as error:
                    if isinstance(error, grpc.aio.AioRpcError) and error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                        raise AdmissionError(f"PreStartContainer: {error.details()}") from error
                await asyncio.sleep(0.1)

    def _write_checkpoint(self) -> None:
        entries = [
            {
                "PodUID": each.pod,
                "ContainerName": each.container,
                "ResourceName": each.resource,
                "DeviceIDs": {"-1": each.ids},  # by NUMA node
                "AllocResp": each.reply.SerializeToString(),
            }
            for each in self.allocations
        ]
        data = {"PodDeviceEntries": entries or None, "RegisteredDevices": {r: self.healthy(r) for r in self.plugins}}
        draft = self._folder / f".{CHECKPOINT}"
        draft.write_bytes(msgspec.json.encode({"Data": data, "Checksum": 0}))
        draft.replace(self._folder / CHECKPOINT)
