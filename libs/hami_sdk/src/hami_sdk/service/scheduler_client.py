"""The client of the scheduler filter's Scheduler service, and the errors that its calls end in."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar, cast

import grpc

from hami_sdk.model.errors import HamiError
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerStub
from hami_sdk.service.rpc import connect_to_filter, trace_metadata
from hami_sdk.service.status_codes import NO_ANSWER
from hami_sdk.service.tls import MutualTls

Request = TypeVar("Request")
Reply = TypeVar("Reply")

# A binder lets a Binding take effect for this many seconds after it asked the filter to prepare it.
BINDING_LIFETIME = 15


class SchedulerError(HamiError):
    """A call to the Scheduler service failed with this status code. Unless it is `Refused`, it may have had effects."""

    code = grpc.StatusCode.UNKNOWN

    def __init__(self, message: str, code: grpc.StatusCode | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class Refused(SchedulerError):
    """The filter declined the request. The message gives the cause, in words for the pod's owner."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class Unanswered(SchedulerError):
    """No leader answered, so the call may or may not have taken effect."""

    code = grpc.StatusCode.UNAVAILABLE


class SchedulerClient:
    """Calls the Scheduler service. Each call waits for a connection, within the timeout, and raises SchedulerError."""

    def __init__(self, channel: grpc.aio.Channel, timeout: float, reconnect: Callable[[], None] = lambda: None) -> None:
        """`reconnect` follows a call that no leader answered. Behind a Service, another replica may do better."""
        self._channel, self._stub, self._timeout, self._reconnect = channel, SchedulerStub(channel), timeout, reconnect

    @classmethod
    @asynccontextmanager
    async def connect(cls, address: str, mtls: MutualTls | None, timeout: float) -> AsyncIterator["SchedulerClient"]:
        """Yields a client for the address of the filter's Service."""
        async with connect_to_filter(address, mtls) as channel:
            yield cls(cast(grpc.aio.Channel, channel), timeout, channel.reconnect)

    def is_connected(self) -> bool:
        return self._channel.get_state(try_to_connect=True) is grpc.ChannelConnectivity.READY

    async def wait_for_connection_change(self) -> None:
        """Returns when `is_connected` is worth asking again, which is at once if it is true."""
        state = self._channel.get_state(try_to_connect=True)
        if state is not grpc.ChannelConnectivity.READY:
            await self._channel.wait_for_state_change(state)

    async def check_quota(self, request: pb.CheckQuotaRequest) -> pb.CheckQuotaReply:
        return await self._call(self._stub.CheckQuota, request)

    async def filter(self, request: pb.FilterRequest) -> pb.FilterReply:
        return await self._call(self._stub.Filter, request)

    async def preempt(self, request: pb.PreemptRequest) -> pb.PreemptReply:
        return await self._call(self._stub.Preempt, request)

    async def prepare_bind(self, request: pb.ClaimRequest) -> pb.ClaimReply:
        """On the wire, this call is named Claim."""
        return await self._call(self._stub.Claim, request)

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply:
        return await self._call(self._stub.Abandon, request)

    async def _call(self, method: "grpc.aio.UnaryUnaryMultiCallable[Request, Reply]", request: Request) -> Reply:
        try:
            return await method(request, timeout=self._timeout, wait_for_ready=True, metadata=trace_metadata())
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            if code in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT):
                raise Refused(details, code) from error
            if code in NO_ANSWER:
                self._reconnect()
                raise Unanswered(f"no answer from the scheduler filter: {details}", code) from error
            raise SchedulerError(
                f"the call to the scheduler filter failed with {code.name}: {details}", code
            ) from error
