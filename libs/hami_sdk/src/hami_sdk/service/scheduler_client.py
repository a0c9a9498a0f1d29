"""The scheduler filter's gRPC API, as its callers see it."""

from typing import Any, Protocol

import grpc

from hami_sdk.model.errors import HamiError
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerStub
from hami_sdk.service.rpc import trace_metadata


class Refused(HamiError):
    """The filter said no."""


class Unanswered(HamiError):
    """The filter did not answer, so the call may or may not have taken effect."""


class Claims(Protocol):
    """What the binder needs of the filter. Both calls raise Refused or Unanswered."""

    async def claim(self, request: pb.ClaimRequest) -> pb.ClaimReply: ...

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply: ...


class SchedulerClient:
    def __init__(self, channel: grpc.aio.Channel, seconds: float) -> None:
        self._channel, self._stub, self._seconds = channel, SchedulerStub(channel), seconds

    def is_connected(self) -> bool:
        return self._channel.get_state(try_to_connect=True) is grpc.ChannelConnectivity.READY

    async def check_quota(self, request: pb.CheckQuotaRequest) -> pb.CheckQuotaReply:
        reply: pb.CheckQuotaReply = await self._call(self._stub.CheckQuota, request)
        return reply

    async def filter(self, request: pb.FilterRequest) -> pb.FilterReply:
        reply: pb.FilterReply = await self._call(self._stub.Filter, request)
        return reply

    async def claim(self, request: pb.ClaimRequest) -> pb.ClaimReply:
        reply: pb.ClaimReply = await self._call(self._stub.Claim, request)
        return reply

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply:
        reply: pb.AbandonReply = await self._call(self._stub.Abandon, request)
        return reply

    async def _call(self, method: Any, request: object) -> Any:
        try:
            return await method(request, timeout=self._seconds, wait_for_ready=True, metadata=trace_metadata())
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT):
                raise Refused(error.details()) from error
            raise Unanswered(f"no answer from the scheduler filter: {error.details()}") from error
