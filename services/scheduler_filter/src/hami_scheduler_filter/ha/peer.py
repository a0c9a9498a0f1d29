"""A standby's connection to the leader."""

import asyncio

import grpc

from hami_sdk.proto.usage_report_pb2_grpc import UsageReportsStub
from hami_sdk.service.insight_client import GrpcTransport, InsightClient
from hami_sdk.service.scheduler_client import SchedulerClient

_CALL_TIMEOUT = 8
_CLOSE_DELAY = 60


class Peer:
    """The clients of another replica's gRPC services."""

    def __init__(self, channel: grpc.aio.Channel, address: str) -> None:
        self.address, self._channel = address, channel
        self.scheduler = SchedulerClient(channel, _CALL_TIMEOUT)
        self.insight = InsightClient(GrpcTransport(channel, address))
        self.usage = UsageReportsStub(channel)

    async def close(self) -> None:
        """Lets running calls finish first. An open channel would keep dialling a pod that is gone."""
        await asyncio.sleep(_CLOSE_DELAY)
        await self._channel.close()
