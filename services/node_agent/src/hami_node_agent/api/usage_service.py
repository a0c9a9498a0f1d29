"""The gRPC service from which the scheduler filter reads this node's usage. See node_usage.proto."""

import asyncio

from hami_node_agent.usage.sampler import UsageSampler
from hami_sdk.proto.node_usage_pb2 import ReadUsageReply, ReadUsageRequest
from hami_sdk.proto.node_usage_pb2_grpc import NodeUsageServicer
from hami_sdk.service.rpc import Context

_MAX_UINT64 = 2**64 - 1


class UsageService(NodeUsageServicer):
    """Answers with a part of what /metrics shows. Callers are not authenticated, so it must never show more."""

    def __init__(self, sampler: UsageSampler) -> None:
        self._sampler = sampler

    async def ReadUsage(self, request: ReadUsageRequest, context: Context) -> ReadUsageReply:
        return await asyncio.to_thread(self._read)  # Reading the regions would hold up Allocate on the event loop.

    def _read(self) -> ReadUsageReply:
        reply = ReadUsageReply()
        for card in self._sampler.cards():
            memory = card.memory_used_bytes if card.HasField("memory_used_bytes") else None
            busy = card.busy_percent if card.HasField("busy_percent") else None
            if memory is not None or busy is not None:
                reply.samples.add(card_id=card.id, memory_used_bytes=memory, busy_percent=busy)
        for sample in self._sampler.containers():
            reply.samples.add(
                card_id=sample.card_id,
                namespace=sample.tenant.pod.metadata.namespace,
                pod=sample.tenant.pod.metadata.name,
                container=sample.tenant.container.name,
                # A container writes its own figures. One that overflows must not fail the whole node's reply.
                memory_used_bytes=min(sample.use.total, _MAX_UINT64),
                busy_percent=sample.use.busy_percent,
            )
        return reply
