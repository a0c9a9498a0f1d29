"""The gRPC service Insight."""

from typing import Any

from hami_scheduler_filter.insight.router import InsightRouter
from hami_sdk.kube.api import ApiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto.insight_pb2_grpc import InsightServicer
from hami_sdk.service.rpc import Context
from hami_sdk.service.status_codes import grpc_code_of


class InsightGrpcServicer(InsightServicer):
    """Hands each call to the router, and turns an error into its status code."""

    def __init__(self, router: InsightRouter) -> None:
        self._router = router

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> Any:
        return await self._answer("Explain", request, context)

    async def Check(self, request: pb.CheckRequest, context: Context) -> Any:
        return await self._answer("Check", request, context)

    async def ListCards(self, request: pb.CardsRequest, context: Context) -> Any:
        return await self._answer("ListCards", request, context)

    async def ListQuotas(self, request: pb.ListRequest, context: Context) -> Any:
        return await self._answer("ListQuotas", request, context)

    async def ListWaiting(self, request: pb.ListRequest, context: Context) -> Any:
        return await self._answer("ListWaiting", request, context)

    async def GetUsage(self, request: pb.UsageRequest, context: Context) -> Any:
        return await self._answer("GetUsage", request, context)

    async def _answer(self, method: str, request: object, context: Context) -> Any:
        try:
            return await self._router.answer(method, request)
        except ApiError as error:
            await context.abort(grpc_code_of(error.status), str(error))
