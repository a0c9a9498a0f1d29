"""All the wiring of the node agent.

`NodeAgent` builds what serves the device plugins. It is handed its API client and its way to read the kubelet, so the
fault tests run it on simulated ones. `assemble` adds what needs a real process: listeners, metrics and host files.
"""

import time
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from hami_node_agent.allocation.allocations import Allocations, ReadSnapshot
from hami_node_agent.allocation.claims import ClaimReader
from hami_node_agent.allocation.drainer import Drainer
from hami_node_agent.allocation.kubelet import KubeletClient
from hami_node_agent.allocation.numa_alignment import NumaAlignment
from hami_node_agent.allocation.recorder import AllocationRecorder
from hami_node_agent.api.plugin_service import PluginService
from hami_node_agent.api.usage_service import UsageService
from hami_node_agent.compat.node_locks import NodeLockReleaser
from hami_node_agent.inventory.capacity import CapacityPublisher
from hami_node_agent.inventory.publisher import InventoryPublisher
from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.inventory.slices import SlicePublisher
from hami_node_agent.inventory.warning_events import WarningEvents
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.settings import AgentSettings
from hami_node_agent.usage.driver_metrics import DriverCollector
from hami_node_agent.usage.filter_client import FilterClient
from hami_node_agent.usage.hardware_metrics import HardwareCollector
from hami_node_agent.usage.meter import UsageMeter
from hami_node_agent.usage.metrics import UsageCollector
from hami_node_agent.usage.monitor import RegionMonitor
from hami_node_agent.usage.regions import ContainerRegions
from hami_node_agent.usage.reporter import UsageReporter
from hami_node_agent.usage.sampler import UsageSampler
from hami_node_agent.usage.started_pods import StartedPods
from hami_node_agent.vendors import known_vendors
from hami_sdk.kube.api import Api
from hami_sdk.kube.client import Client
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.endpoint import is_listening
from hami_sdk.proto import node_agent_pb2, node_usage_pb2
from hami_sdk.proto.node_agent_pb2_grpc import add_NodeAgentServicer_to_server
from hami_sdk.proto.node_usage_pb2_grpc import add_NodeUsageServicer_to_server
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.rpc import grpc_server
from hami_sdk.vendors.registry import Vendors


class NodeAgent:
    """The components that publish the node's cards and answer its device plugins."""

    def __init__(
        self,
        settings: AgentSettings,
        vendors: Vendors,
        *,
        api: Api,
        events: Events,
        times: CallLatency,
        read_snapshot: ReadSnapshot,
    ) -> None:
        self.cache = cache = NodeCache(api, settings.node_name, vendors)
        self.registry = registry = PluginRegistry(cache, vendors, WarningEvents(events), settings.close_after_failures)
        self._publisher = InventoryPublisher(cache, registry)
        self._capacity_publisher = CapacityPublisher(api, cache, registry) if settings.publish_capacity else None

        self._slice_publisher = SlicePublisher(api, cache, registry)
        self._locks = NodeLockReleaser(api, cache)
        recorder = AllocationRecorder(cache, self._locks, vendors, events)
        self.allocations = Allocations(cache, registry, read_snapshot, recorder, vendors)
        self._drainer = Drainer(cache, self._publisher, vendors, settings.drain_quiet)
        self.alignment = NumaAlignment(api, cache, recorder, events, vendors)
        self.plugin_service = PluginService(
            cache, registry, self.allocations, self.alignment, ClaimReader(api, cache, registry), self._drainer, times
        )

    def allocation_tasks(self) -> list[Coroutine[Any, Any, None]]:
        """Returns the background tasks that serving pods depends on."""
        return [self.cache.pod_watch.run(), self.cache.node_watch.run(), self._locks.run()]

    def publishing_tasks(self) -> list[Coroutine[Any, Any, None]]:
        """Returns the background tasks that write the inventory, the ResourceSlices and the capacity."""
        tasks = [self._publisher.run(), self._slice_publisher.run()]
        if self._capacity_publisher:
            tasks.append(self._capacity_publisher.run())
        return tasks

    async def drain(self) -> None:
        """Withdraws every inventory, serves the pods that are already bound, and then ends the plugins' streams."""
        self.registry.withdraw_all()
        await self._drainer.drain(list(self.registry.inventories))
        self.plugin_service.end_streams()


async def assemble(service: Service[AgentSettings]) -> None:
    settings, vendors = service.settings, known_vendors(service.config)
    if not settings.node_name:
        raise ConfigError("set --node-name or NODE_NAME")
    _prepare_socket(settings.agent_socket)
    api = await Client.connect(timeout=settings.kube_timeout)
    service.resources.push_async_callback(api.close)
    kubelet = KubeletClient(settings.kubelet_root, settings.plugin_folder)
    service.resources.push_async_callback(kubelet.close)
    _, events = service.outbox_and_events(api, "hami-device-plugin")

    times = CallLatency(service.metrics)
    agent = NodeAgent(settings, vendors, api=api, events=events, times=times, read_snapshot=kubelet.read_snapshot)
    for task in agent.allocation_tasks() + agent.publishing_tasks():
        service.spawn(task)
    service.readiness.append(agent.cache.why_not_ready)
    service.before_stop.append(agent.drain)

    await _start_usage(service, agent)
    _start_measuring(service, agent)
    add_servicer = partial(add_NodeAgentServicer_to_server, agent.plugin_service)
    server = grpc_server(f"unix:{settings.agent_socket}", node_agent_pb2.DESCRIPTOR, add_servicer, service.is_ready)
    await service.resources.enter_async_context(server)


def _prepare_socket(socket: Path) -> None:
    if is_listening(socket):
        raise ConfigError(f"another node agent is listening on {socket}")
    try:
        socket.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"--agent-socket {socket}: {error.strerror}") from error


async def _start_usage(service: Service[AgentSettings], agent: NodeAgent) -> None:
    """Usage is not a part of `NodeAgent`, because it reads host files on threads, which no simulation can replay."""
    settings = service.settings
    regions = ContainerRegions(settings.containers_folder, settings.regions_folder)
    monitor = RegionMonitor(agent.cache.view, regions, settings.feedback_interval)
    service.spawn(monitor.run())
    sampler = UsageSampler(agent.registry, monitor, regions)
    service.metrics.register(UsageCollector(settings.node_name, sampler, legacy=settings.legacy_metrics))
    if settings.usage_bind:
        # This is a server of its own, so that the plugins' API, which writes to pods, is never on the network.
        add_servicer = partial(add_NodeUsageServicer_to_server, UsageService(sampler))
        contract = node_usage_pb2.DESCRIPTOR
        server = grpc_server(settings.usage_bind, contract, add_servicer, service.is_ready, public=True)
        await service.resources.enter_async_context(server)


def _start_measuring(service: Service[AgentSettings], agent: NodeAgent) -> None:
    settings, meter = service.settings, UsageMeter(agent.cache, time.monotonic, time.time)
    started_pods = StartedPods(settings.limiter_folder / "started")
    agent.plugin_service.on_report.append(meter.take)
    agent.plugin_service.on_served.append(started_pods.add)
    meter.on_sample.append(lambda: started_pods.keep_only(agent.cache.pods()))
    service.metrics.register(DriverCollector(settings.node_name, meter))
    service.metrics.register(HardwareCollector(settings.node_name, meter))
    if settings.filter_address:
        client = FilterClient(settings.filter_address, settings.filter_mtls_dir, settings.filter_token_file)
        service.resources.push_async_callback(client.close)
        service.spawn(UsageReporter(settings.node_name, meter, started_pods.uids, client.send).run())
