"""The filter asks only the agents of the nodes that are looked at, and one bad agent hides only its own node."""

import json
from contextlib import AsyncExitStack
from unittest.mock import AsyncMock

import grpc
import pytest

from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.usage import UsageReader
from hami_sdk.proto.insight_pb2 import Usage
from hami_sdk.proto.node_usage_pb2 import ReadUsageReply, UsageSample
from hami_sdk.proto.node_usage_pb2_grpc import NodeUsageServicer, add_NodeUsageServicer_to_server

MIB = 2**20
CARD = UsageSample(card_id="GPU-a", busy_percent=40)


class Agent(NodeUsageServicer):
    def __init__(self, *samples, port_name="usage"):
        self.samples, self.port_name, self.calls = samples, port_name, 0

    async def ReadUsage(self, request, context):
        self.calls += 1
        return ReadUsageReply(samples=self.samples)


@pytest.fixture
async def reader_of():
    async with AsyncExitStack() as servers:

        async def start(**agents):
            pods = []
            for node, agent in agents.items():
                server = grpc.aio.server()
                add_NodeUsageServicer_to_server(agent, server)
                port = {"name": agent.port_name, "containerPort": server.add_insecure_port("127.0.0.1:0")}
                await server.start()
                servers.push_async_callback(server.stop, None)
                spec = {"nodeName": node, "containers": [{"ports": [port]}]}
                pods.append({"spec": spec, "status": {"podIP": "127.0.0.1"}})
            api = AsyncMock()
            api.call.return_value = json.dumps({"metadata": {}, "items": pods}).encode()
            return UsageReader(api, TimeSlicer(), "hami-system", "app=agent")

        yield start


async def test_a_pods_containers_are_added_up_and_what_was_not_measured_stays_unset(reader_of):
    pod = {"card_id": "GPU-a", "namespace": "ns", "pod": "p"}
    containers = [UsageSample(container=name, memory_used_bytes=100 * MIB, busy_percent=15, **pod) for name in "xy"]
    reader = await reader_of(a=Agent(CARD, *containers))
    assert await reader.read(["a"]) == [
        Usage.Reading(node="a", card_id="GPU-a", cores=40),
        Usage.Reading(node="a", memory=200, cores=30, **pod),
    ]


async def test_only_the_nodes_looked_at_are_asked_and_an_answer_is_reused(reader_of):
    a, b = Agent(CARD), Agent(CARD)
    reader = await reader_of(a=a, b=b)
    assert await reader.read(["a", "a", "unknown"]) == await reader.read(["a"]) != []
    assert (a.calls, b.calls) == (1, 0)


async def test_a_reply_that_is_too_large_or_an_agent_with_no_usage_port_hides_only_that_node(reader_of):
    huge, older = Agent(UsageSample(card_id="x" * MIB, busy_percent=1)), Agent(CARD, port_name="metrics")
    reader = await reader_of(huge=huge, older=older, sound=Agent(CARD))
    assert [reading.node for reading in await reader.read(["huge", "older", "sound"])] == ["sound"]
    assert (huge.calls, older.calls) == (1, 0)
