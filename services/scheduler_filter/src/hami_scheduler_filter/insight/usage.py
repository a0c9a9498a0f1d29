"""Real usage, for those who look: the driver's figures where a node reports them, and else what its limiters say."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any

import grpc
import msgspec
from google.protobuf.message import Message

from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.usage.assessment import MIN_UNBOOKED
from hami_scheduler_filter.usage.tracker import NodeUsage
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.paging import list_all
from hami_sdk.model.objects import Model
from hami_sdk.model.request import MIB
from hami_sdk.model.steps import Steps
from hami_sdk.proto.insight_pb2 import Usage
from hami_sdk.proto.node_usage_pb2 import ReadUsageRequest, UsageSample
from hami_sdk.proto.node_usage_pb2_grpc import NodeUsageStub
from hami_sdk.proto.usage_report_pb2 import MeasuredCard, MeasuredPod

log = logging.getLogger(__name__)
_PORT_NAME = "usage"  # The chart gives this name to the port of the agent's --usage-bind.
_MAX_AGE_SECONDS = 5
_CALL_TIMEOUT = 2
_AGENT_LIST_INTERVAL = 30
_MAX_REPLY_BYTES = 2**20  # This is enough for several thousand containers.
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", _MAX_REPLY_BYTES), ("grpc.enable_http_proxy", 0)]


class _Port(Model):
    container_port: int
    name: str = ""


class _Container(Model):
    ports: list[_Port] = []


class _Spec(Model):
    containers: list[_Container]
    node_name: str = ""


class _Status(Model):
    pod_ip: str = msgspec.field(name="podIP", default="")


class _AgentPod(Model):
    spec: _Spec
    status: _Status

    @property
    def usage_address(self) -> str | None:
        """It is None if the pod has no IP address yet, or does not serve usage."""
        ip = self.status.pod_ip
        ports = [port for container in self.spec.containers for port in container.ports if port.name == _PORT_NAME]
        if not (ip and ports):
            return None
        host = f"[{ip}]" if ":" in ip else ip
        return f"{host}:{ports[0].container_port}"


class UsageReader:
    """Calls the agents of those nodes asked about that send no reports, and reuses each answer for a few seconds."""

    def __init__(
        self, api: Api, slicer: TimeSlicer, namespace: str, selector: str, reported: Mapping[str, NodeUsage] = {}
    ) -> None:
        self._reported = reported
        self._api, self._slicer, self._namespace, self._selector = api, slicer, namespace, selector
        self._addresses: dict[str, str] = {}  # The key is the node's name.
        self._listed_at = float("-inf")
        self._list_lock = asyncio.Lock()
        self._recent_calls: dict[str, asyncio.Task[list[Usage.Reading]]] = {}

    async def read(self, nodes: Sequence[str]) -> list[Usage.Reading]:
        """A node whose agent does not answer has no readings."""
        reports = {node: usage for node in nodes if (usage := self._reported.get(node)) and usage.report.cards}
        readings = await self._slicer.run(_readings_of(reports.values()))
        if unreported := [node for node in nodes if node not in reports]:
            readings += await self._ask_agents(unreported)
        return readings

    async def _ask_agents(self, nodes: Sequence[str]) -> list[Usage.Reading]:
        async with self._list_lock:
            if self._namespace and monotonic() - self._listed_at > _AGENT_LIST_INTERVAL:
                self._addresses = await self._find_agents()
                self._listed_at = monotonic()
        for node in nodes:
            if node in self._addresses and node not in self._recent_calls:
                self._recent_calls[node] = asyncio.create_task(self._call_agent(node, self._addresses[node]))
                asyncio.get_running_loop().call_later(_MAX_AGE_SECONDS, self._recent_calls.pop, node)
        calls = [self._recent_calls[node] for node in dict.fromkeys(nodes) if node in self._recent_calls]
        readings = []
        for call in calls:
            readings += await asyncio.shield(call)  # Other readers share the call, so this one must not cancel it.
        return readings

    async def _find_agents(self) -> dict[str, str]:
        """Looks in one namespace only, because any user can give a pod the agents' label."""
        pods = await list_all(self._api, path_of("pods", self._namespace), _AgentPod, labelSelector=self._selector)
        return {pod.spec.node_name: address for pod in pods if (address := pod.usage_address)}

    async def _call_agent(self, node: str, address: str) -> list[Usage.Reading]:
        try:
            async with grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS) as channel:
                reply = await NodeUsageStub(channel).ReadUsage(ReadUsageRequest(), timeout=_CALL_TIMEOUT)
        except grpc.aio.AioRpcError as error:
            log.debug("no usage from node %s: %s: %s", node, error.code().name, error.details())
            return []
        return await self._slicer.run(_sum_by_pod(node, reply.samples))


def _measured(message: Message, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _readings_of(nodes: Iterable[NodeUsage]) -> Steps[list[Usage.Reading]]:
    readings = []
    for usage in nodes:
        for card in usage.report.cards:
            reading = partial(Usage.Reading, node=usage.report.node, card_id=card.id)
            readings.append(reading(memory=_measured(card, "memory_used"), cores=_measured(card, "busy_percent")))
            readings += (reading(namespace=pod.namespace, pod=pod.name, **_figures(card, [pod])) for pod in card.pods)
            for claim in usage.shared_claims.get(card.id, ()):
                if pods := [pod for pod in card.pods if pod.uid in claim.pods]:
                    readings.append(reading(namespace=claim.namespace, pod=claim.name, **_figures(card, pods)))
            yield
    return readings


def _figures(card: MeasuredCard, pods: Sequence[MeasuredPod]) -> dict[str, Any]:
    """Returns what those pods use together. A figure is None unless it is known for each of them."""

    def together(name: str, combine: Callable[[list[Any]], Any]) -> Any:
        values = [_measured(pod, name) for pod in pods]
        return None if None in values else combine(values)

    memory = together("memory", sum)
    if not memory and card.unknown_memory >= MIN_UNBOOKED:  # Their processes may be hidden.
        memory = None
    return {"memory": memory, "cores": together("busy_percent", sum), "idle_seconds": together("idle_seconds", min)}


def _sum_by_pod(node: str, samples: Iterable[UsageSample]) -> Steps[list[Usage.Reading]]:
    """Returns a reading for each card, and one for each pod on each card."""
    readings: dict[tuple[str, str, str], Usage.Reading] = {}
    for sample in samples:
        key = (sample.card_id, sample.namespace, sample.pod)
        if key not in readings:
            readings[key] = Usage.Reading(node=node, card_id=sample.card_id, namespace=sample.namespace, pod=sample.pod)
        if sample.HasField("memory_used_bytes"):
            readings[key].memory += round(sample.memory_used_bytes / MIB)
        if sample.HasField("busy_percent"):
            readings[key].cores += sample.busy_percent
        yield
    return list(readings.values())
