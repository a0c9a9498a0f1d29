from functools import partial

from pydantic import Field

from hami_node_agent.admissions import Admissions
from hami_node_agent.capacity import publish_capacity
from hami_node_agent.desk import Desk
from hami_node_agent.dialects import known_vendors
from hami_node_agent.kubelet import Kubelet
from hami_node_agent.locks import Locks
from hami_node_agent.node_state import NodeState
from hami_node_agent.publisher import Publisher
from hami_node_agent.servicer import Servicer
from hami_node_agent.usage.metrics import UsageCollector
from hami_node_agent.usage.monitor import Monitor
from hami_node_agent.usage.regions import ContainerRegions
from hami_sdk.kube.client import Client
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.endpoint import is_listening
from hami_sdk.plugin.settings import NodeSettings
from hami_sdk.proto import node_agent_pb2
from hami_sdk.proto.node_agent_pb2_grpc import add_NodeAgentServicer_to_server
from hami_sdk.service.lifecycle import Service, run
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.rpc import grpc_server
from hami_sdk.service.settings import Address, Duration


class AgentSettings(NodeSettings):
    """Publishes a node's cards, tells its device plugins whose turn it is, and reports what containers really use."""

    metrics_bind_address: Address = ":9394"
    """Where to serve /metrics. Empty turns that off."""
    feedback_interval: Duration = Field(5, gt=0)
    """How often to tell each container's limiter about priority and contention."""
    drain_quiet: Duration = 2
    """On a stop, how long no new pod must have been bound here before the agent or a plugin exits."""
    close_after_failures: Duration = 30
    """How long a vendor's cards take no placements after three failed allocations in a row."""
    publish_capacity: bool = False
    """Also publish the cards' total memory and cores as the node's capacity."""


async def assemble(service: Service[AgentSettings]) -> None:
    settings, vendors = service.settings, known_vendors(service.config)
    if not settings.node_name:
        raise ConfigError("set --node-name or NODE_NAME")
    if is_listening(settings.agent_socket):
        raise ConfigError(f"another node agent is listening on {settings.agent_socket}")
    try:
        settings.agent_socket.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"--agent-socket {settings.agent_socket}: {error.strerror}") from error
    api = await Client.connect(timeout=settings.kube_timeout or 30)
    service.resources.push_async_callback(api.close)
    kubelet = Kubelet(settings.kubelet_root, settings.plugin_folder)
    service.resources.push_async_callback(kubelet.channel.close)

    _, events = service.outbox_and_events(api, "hami-device-plugin")
    state = NodeState(api, settings.node_name, vendors)
    desk, locks = Desk(state, vendors, events, settings.close_after_failures), Locks(api, state)
    publisher, admissions = Publisher(state, desk), Admissions(state, desk, kubelet, locks, vendors, events)
    servicer = Servicer(state, desk, publisher, admissions, settings.drain_quiet, CallLatency(service.metrics))
    regions = ContainerRegions(settings.containers_folder, settings.regions_folder)
    monitor = Monitor(state.view, regions, settings.feedback_interval)
    service.metrics.register(UsageCollector(settings.node_name, desk, monitor, legacy=settings.legacy_metrics))
    for part in (*state.watches, publisher, locks, monitor):
        service.spawn(part.run())
    if settings.publish_capacity:
        service.spawn(publish_capacity(api, state, desk))
    service.readiness.append(state.why_not_ready)

    async def withdraw() -> None:
        desk.stopping = True
        state.announce()
        await servicer.drain(list(desk.stocks))
        servicer.dismissing = True

    service.before_stop.append(withdraw)
    add = partial(add_NodeAgentServicer_to_server, servicer)
    server = grpc_server(f"unix:{settings.agent_socket}", node_agent_pb2.DESCRIPTOR, add, service.is_ready)
    await service.resources.enter_async_context(server)


def main() -> None:
    run("hami-node-agent", AgentSettings, assemble)


if __name__ == "__main__":
    main()
