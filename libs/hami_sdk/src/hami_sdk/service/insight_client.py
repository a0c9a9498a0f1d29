"""The client of the services Insight and Moves. It calls over gRPC, or through the API server as an aggregated API."""

from abc import ABC, abstractmethod
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, cast

import grpc

from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.errors import HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto.insight_pb2_grpc import InsightStub
from hami_sdk.proto.moves_pb2_grpc import MovesStub
from hami_sdk.service.status_codes import NO_ANSWER, grpc_code_of, http_status_of

GROUP, VERSION = "insight.hami.io", "v1"
API_ROOT = f"/apis/{GROUP}/{VERSION}"
MAX_USAGE_NODES = 64  # This is the limit for one GetUsage call.
MAX_GANG_TEMPLATES = 32  # This is the limit for one Check call.
_TIMEOUT = 50  # The API server gives up after 60 s.


class Resource(NamedTuple):
    """How the aggregated API exposes one gRPC method, and therefore what RBAC must allow."""

    plural: str
    verb: str

    @property
    def http_method(self) -> str:
        return {"create": "POST", "deletecollection": "DELETE"}.get(self.verb, "GET")


# These are cluster-scoped, and no role that may only view has them.
MOVES_RESOURCES = {
    "PlanMoves": Resource("moveplans", "list"),
    "StartMoves": Resource("moves", "create"),
    "ListMoves": Resource("moves", "list"),
    "StopMoves": Resource("moves", "deletecollection"),
}
RESOURCES = {
    **MOVES_RESOURCES,
    "Explain": Resource("explanations", "get"),
    "Check": Resource("checks", "create"),
    "ListCards": Resource("cards", "list"),
    "ListQuotas": Resource("quotas", "list"),
    "ListQueues": Resource("queues", "list"),
    "ListWaiting": Resource("waitingpods", "list"),
    "GetUsage": Resource("usage", "list"),
}


class Unreachable(HamiError):
    """No filter answered."""


class Transport(ABC):
    """Carries the calls of the generated stub. It has the one method of a gRPC channel that the stub uses."""

    def unary_unary(
        self, path: str, response_deserializer: Callable[[bytes], object], **_: object
    ) -> Callable[[object], Awaitable[object]]:
        async def call(request: object) -> object:
            return response_deserializer(await self.send(path, request))

        return call

    @abstractmethod
    async def send(self, path: str, request: Any) -> bytes:
        """Calls the method with that gRPC path, and returns the encoded reply. Raises Unreachable or ApiError."""


class GrpcTransport(Transport):
    """Calls the filter directly."""

    def __init__(self, channel: grpc.aio.Channel, address: str, timeout: float = _TIMEOUT) -> None:
        self._channel, self._address, self._timeout = channel, address, timeout

    async def send(self, path: str, request: Any) -> bytes:
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(path)
        try:
            return await method(request.SerializeToString(), timeout=self._timeout)
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details()
            if code in NO_ANSWER:
                raise Unreachable(f"no answer from the scheduler filter at {self._address}: {details}") from error
            raise ApiError(http_status_of(code), details or code.name) from error


class AggregatedTransport(Transport):
    """Calls through the API server. Only that sees the user's credentials, and it tells the filter who is asking."""

    def __init__(self, call_api: Callable[..., Awaitable[bytes]]) -> None:
        self._call_api = call_api

    async def send(self, path: str, request: Any) -> bytes:
        resource = RESOURCES[path.rpartition("/")[2]]
        name = request.name if resource.verb == "get" else ""
        url = path_of(resource.plural, request.inquiry.namespace, name, group=API_ROOT)
        encoded = urlsafe_b64encode(request.SerializeToString()).decode()
        try:
            if resource.verb == "create":
                return await self._call_api("POST", url, {"request": encoded})
            return await self._call_api(resource.http_method, f"{url}?request={encoded}")
        except ApiError as error:
            if error.status == 404 and await self._is_group_missing():
                raise Unreachable(f"this cluster does not serve {GROUP}: is HAMi installed there?") from error
            if isinstance(error.__cause__, TimeoutError):
                raise Unreachable("no answer in time from HAMi's scheduler filter, or from the API server") from error
            if error.status in (0, 401):  # The call did not get past the API server.
                raise Unreachable(str(error)) from error
            if grpc_code_of(error.status) in NO_ANSWER:
                raise Unreachable(f"no answer from HAMi's scheduler filter: {str(error).strip()}") from error
            raise

    async def _is_group_missing(self) -> bool:
        """A missing pod and a missing API both give 404, so discovery has to tell them apart."""
        try:
            await self._call_api("GET", API_ROOT)
        except ApiError as error:
            return error.status == 404
        return False


class InsightClient:
    """Makes Insight's calls, each of which raises Unreachable or ApiError. An empty namespace means all of them."""

    def __init__(self, transport: Transport) -> None:
        self.stub = InsightStub(cast(grpc.aio.Channel, transport))
        self.moves = MovesStub(cast(grpc.aio.Channel, transport))

    async def explain(self, namespace: str, name: str, kind: str = "") -> pb.Explanation:
        return await self.stub.Explain(pb.ExplainRequest(inquiry=pb.Inquiry(namespace=namespace), name=name, kind=kind))

    async def check(
        self, namespace: str, pod: bytes, replicas: int = 1, gang: Sequence[pb.CheckRequest.Template] = ()
    ) -> pb.Explanation:
        inquiry = pb.Inquiry(namespace=namespace)
        return await self.stub.Check(pb.CheckRequest(inquiry=inquiry, pod=pod, replicas=replicas, gang=gang))

    async def list_cards(self, namespace: str, cursor: pb.Cursor | None = None) -> pb.CardsPage:
        return await self.stub.ListCards(pb.CardsRequest(inquiry=pb.Inquiry(namespace=namespace), cursor=cursor))

    async def list_quotas(self, namespace: str) -> pb.QuotaList:
        return await self.stub.ListQuotas(pb.ListRequest(inquiry=pb.Inquiry(namespace=namespace)))

    async def list_queues(self, namespace: str) -> pb.QueueList:
        return await self.stub.ListQueues(pb.ListRequest(inquiry=pb.Inquiry(namespace=namespace)))

    async def list_waiting(self, namespace: str, search: str = "") -> pb.WaitingList:
        return await self.stub.ListWaiting(pb.ListRequest(inquiry=pb.Inquiry(namespace=namespace), search=search))

    async def get_usage(self, namespace: str, nodes: Sequence[str]) -> pb.Usage:
        return await self.stub.GetUsage(pb.UsageRequest(inquiry=pb.Inquiry(namespace=namespace), nodes=nodes))
