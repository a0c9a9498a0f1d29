"""Real use, read from the node agents' metrics only when somebody looks, and only for the nodes looked at."""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic
from urllib.parse import urlencode

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_sdk.kube.api import Api, path_of
from hami_sdk.model.objects import Model
from hami_sdk.model.request import MIB
from hami_sdk.model.steps import Steps
from hami_sdk.proto.insight_pb2 import Usage

log = logging.getLogger(__name__)
_MEMORY = ("hami_host_gpu_memory_used_bytes{", "hami_vgpu_memory_used_bytes{")
_CORES = ("hami_host_gpu_utilization_ratio{", "hami_container_device_utilization_ratio{")
_SECONDS_FRESH, _SECONDS_TO_ANSWER, _SECONDS_BETWEEN_LISTS = 5, 2, 30
_DEFAULT_PORT = 9394


class _Port(Model):
    container_port: int
    name: str = ""


class _Container(Model):
    ports: list[_Port] = []


class _Spec(Model):
    containers: list[_Container]
    node_name: str = ""


class _Status(Model):
    address: str = msgspec.field(name="podIP", default="")


class _Agent(Model):
    spec: _Spec
    status: _Status

    @property
    def url(self) -> str:
        ports = (port.container_port for each in self.spec.containers for port in each.ports if port.name == "metrics")
        host = f"[{self.status.address}]" if ":" in self.status.address else self.status.address
        return f"http://{host}:{next(ports, _DEFAULT_PORT)}/metrics"


class _Listed(Model):
    next_page: str = msgspec.field(name="continue", default="")


class _Agents(Model):
    metadata: _Listed
    items: list[_Agent] = []


class UsageReader:
    def __init__(
        self, api: Api, session: aiohttp.ClientSession, pace: TimeSlicer, namespace: str, selector: str
    ) -> None:
        self._api, self._session, self._pace, self._namespace, self._selector = api, session, pace, namespace, selector
        self._urls: dict[str, str] = {}  # by node
        self._listed_at = float("-inf")
        self._listing = asyncio.Lock()
        self._readings: dict[str, asyncio.Task[list[Usage.Reading]]] = {}

    async def read(self, nodes: Sequence[str]) -> list[Usage.Reading]:
        async with self._listing:
            if self._namespace and monotonic() - self._listed_at > _SECONDS_BETWEEN_LISTS:
                self._urls, self._listed_at = await self._find_agents(), monotonic()
        for node in (self._urls.keys() & nodes) - self._readings.keys():
            self._readings[node] = asyncio.create_task(self._scrape(node, self._urls[node]))
            asyncio.get_running_loop().call_later(_SECONDS_FRESH, self._readings.pop, node)
        scrapes = [self._readings[node] for node in dict.fromkeys(nodes) if node in self._readings]
        return [reading for scrape in scrapes for reading in await asyncio.shield(scrape)]

    async def _find_agents(self) -> dict[str, str]:
        """In one namespace only: a tenant can give its pods any label."""
        urls, query = dict[str, str](), {"labelSelector": self._selector, "limit": "100"}
        while True:
            listed = await self._api.call("GET", f"{path_of('pods', self._namespace)}?{urlencode(query)}")
            page = msgspec.json.decode(listed, type=_Agents)
            urls |= {agent.spec.node_name: agent.url for agent in page.items if agent.status.address}
            if not page.metadata.next_page:
                return urls
            query["continue"] = page.metadata.next_page

    async def _scrape(self, node: str, url: str) -> list[Usage.Reading]:
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER), self._session.get(url, allow_redirects=False) as reply:
                text = await reply.text()
            return await self._pace.run(_parse(node, text))
        except (aiohttp.ClientError, OSError, ValueError, OverflowError) as error:
            log.debug("no usage from node %s: %r", node, error)
            return []


def _parse(node: str, text: str) -> Steps[list[Usage.Reading]]:
    readings: dict[tuple[str, ...], Usage.Reading] = {}
    for line in (line for line in text.splitlines() if line.startswith(_MEMORY + _CORES)):
        sample = next(iter(text_string_to_metric_families(line))).samples[0]
        card, namespace, pod = key = tuple(sample.labels.get(name, "") for name in ("device_uuid", "namespace", "pod"))
        reading = readings.setdefault(key, Usage.Reading(node=node, card_id=card, namespace=namespace, pod=pod))
        if line.startswith(_MEMORY):
            reading.memory += round(sample.value / MIB)
        else:
            reading.cores += sample.value
        yield
    return list(readings.values())
