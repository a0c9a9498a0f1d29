"""Another replica, as a standby reaches the leader."""

import asyncio

import grpc

from hami_sdk.service.insight_client import DirectInsight
from hami_sdk.service.scheduler_client import SchedulerClient

_SECONDS_FOR_A_CALL = 8
_SECONDS_TO_FINISH_CALLS = 60


class Peer:
    def __init__(self, channel: grpc.aio.Channel, address: str) -> None:
        self.address, self._channel = address, channel
        self.scheduler, self.insight = SchedulerClient(channel, _SECONDS_FOR_A_CALL), DirectInsight(channel, address)

    async def close(self) -> None:
        """An open channel would keep dialling a pod that is gone."""
        await asyncio.sleep(_SECONDS_TO_FINISH_CALLS)
        await self._channel.close()
