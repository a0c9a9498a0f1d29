"""The gRPC services Insight and Moves."""

from typing import Any

from hami_scheduler_filter.insight.router import InsightRouter
from hami_sdk.kube.api import ApiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto import moves_pb2
from hami_sdk.proto.insight_pb2_grpc import InsightServicer
from hami_sdk.proto.moves_pb2_grpc import MovesServicer
from hami_sdk.service.rpc import Context
from hami_sdk.service.status_codes import grpc_code_of


class _Routing:
    """Hands each call to the router, and turns an error into its status code."""

    def __init__(self, router: InsightRouter) -> None:
        self._router = router

    async def _answer(self, method: str, request: object, context: Context) -> Any:
        try:
            return await self._router.answer(method, request)
        except ApiError as error:
            await context.abort(grpc_code_of(error.status), str(error))


class MovesGrpcServicer(_Routing, MovesServicer):
    """The calls of moves.proto."""

    async def PlanMoves(self, request: moves_pb2.MovesRequest, context: Context) -> Any:
        return await self._answer("PlanMoves", request, context)

    async def StartMoves(self, request: moves_pb2.MovesRequest, context: Context) -> Any:
        return await self._answer("StartMoves", request, context)

    async def ListMoves(self, request: moves_pb2.MovesQuery, context: Context) -> Any:
        return await self._answer("ListMoves", request, context)

    async def StopMoves(self, request: moves_pb2.MovesQuery, context: Context) -> Any:
        return await self._answer("StopMoves", request, context)


class InsightGrpcServicer(_Routing, InsightServicer):
    """The calls of insight.proto."""

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> Any:
        return await self._answer("Explain", request, context)

    async def Check(self, request: pb.CheckRequest, context: Context) -> Any:
        return await self._answer("Check", request, context)

    async def ListCards(self, request: pb.CardsRequest, context: Context) -> Any:
        return await self._answer("ListCards", request, context)

    async def ListQuotas(self, request: pb.ListRequest, context: Context) -> Any:
        return await self._answer("ListQuotas", request, context)

    async def ListQueues(self, request: pb.ListRequest, context: Context) -> Any:
        return await self._answer("ListQueues", request, context)

    async def ListWaiting(self, request: pb.ListRequest, context: Context) -> Any:
        return await self._answer("ListWaiting", request, context)

    async def GetUsage(self, request: pb.UsageRequest, context: Context) -> Any:
        return await self._answer("GetUsage", request, context)
