"""The read-only Insight API, as its callers see it: over gRPC, or through the API server as an aggregated API."""

from abc import ABC, abstractmethod
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.errors import HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto.insight_pb2_grpc import InsightStub

GROUP, VERSION = "insight.hami.io", "v1"
MOST_NODES_MEASURED = 64  # in one call
_SECONDS = 50  # the API server gives up after 60

Reply = TypeVar("Reply", bound=Message)


class Call(NamedTuple, Generic[Reply]):
    method: str
    request: Any
    reply: type[Reply]
    resource: str  # what RBAC must allow
    verb: str = "list"


EXPLAIN = Call("Explain", pb.ExplainRequest, pb.Explanation, "explanations", "get")
CHECK = Call("Check", pb.CheckRequest, pb.Explanation, "checks", "create")
CARDS = Call("ListCards", pb.CardsRequest, pb.CardsPage, "cards")
QUOTAS = Call("ListQuotas", pb.ListRequest, pb.QuotaList, "quotas")
WAITING = Call("ListWaiting", pb.ListRequest, pb.WaitingList, "waitingpods")
USAGE = Call("GetUsage", pb.UsageRequest, pb.Usage, "usage")
CALLS: tuple[Call[Any], ...] = (EXPLAIN, CHECK, CARDS, QUOTAS, WAITING, USAGE)

STATUS_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Unreachable(HamiError):
    """No filter answered."""


class InsightClient(ABC):
    async def ask(self, call: Call[Reply], namespace: str = "", **fields: Any) -> Reply:
        return await self.send(call, call.request(inquiry=pb.Inquiry(namespace=namespace), **fields))

    @abstractmethod
    async def send(self, call: Call[Reply], request: Any) -> Reply:
        """Raises Unreachable, or ApiError with one of the `STATUS_CODES`."""


class DirectInsight(InsightClient):
    def __init__(self, channel: grpc.aio.Channel, address: str) -> None:
        self._stub, self.address = InsightStub(channel), address

    async def send(self, call: Call[Reply], request: Any) -> Reply:
        try:
            reply: Reply = await getattr(self._stub, call.method)(request, timeout=_SECONDS)
        except grpc.aio.AioRpcError as error:
            for status, code in STATUS_CODES.items():
                if code is error.code():
                    raise ApiError(status, error.details() or code.name) from error
            raise Unreachable(f"no answer from the scheduler filter at {self.address}: {error.details()}") from error
        return reply


class AggregatedInsight(InsightClient):
    """The user's credentials go to the API server alone, which tells the filter who is asking."""

    def __init__(self, call_api: Callable[..., Awaitable[bytes]]) -> None:
        self._call_api = call_api

    async def send(self, call: Call[Reply], request: Any) -> Reply:
        name = request.name if call.verb == "get" else ""
        path = path_of(call.resource, request.inquiry.namespace, name, group=f"/apis/{GROUP}/{VERSION}")
        encoded = urlsafe_b64encode(request.SerializeToString()).decode()
        try:
            if call.verb == "create":
                return call.reply.FromString(await self._call_api("POST", path, {"request": encoded}))
            return call.reply.FromString(await self._call_api("GET", f"{path}?request={encoded}"))
        except ApiError as error:
            if error.status == 404 and not str(error).startswith("there is no pod"):
                raise Unreachable(f"this cluster does not serve {GROUP}: is HAMi installed there?") from error
            if error.status in (0, 401):
                raise Unreachable(str(error)) from error
            if error.status not in STATUS_CODES:
                raise Unreachable(f"no answer from HAMi's scheduler filter: {str(error).strip()}") from error
            raise
