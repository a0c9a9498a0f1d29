"""Where each call comes in. The leader answers, since it has the reservations; with no leader, any replica will."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.insight.answers import Answers
from hami_sdk.kube.api import ApiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service import rpc
from hami_sdk.service.insight_client import CALLS, STATUS_CODES, Call, Reply, Unreachable
from hami_sdk.service.measures import CallTimes

_MOST_AT_ONCE = 32  # for each user
_SECONDS = 45  # less than callers wait


class Servicer:
    def __init__(self, answers: Answers, cache: ClusterCache, leadership: Leadership, times: CallTimes) -> None:
        self._answers, self._cache, self._leadership, self._times = answers, cache, leadership, times
        self._answering: Counter[str] = Counter()

    async def answer(self, call: Call[Reply], request: Any) -> Reply:
        """Raises ApiError."""
        user = Counter([request.inquiry.viewer.user])
        if self._answering[request.inquiry.viewer.user] >= _MOST_AT_ONCE:
            raise ApiError(429, f"the filter is answering {_MOST_AT_ONCE} calls of yours already; try again")
        self._answering += user
        try:
            with self._times.measure(call.method):
                return await asyncio.wait_for(self._route(call, request), _SECONDS)
        except TimeoutError:
            raise ApiError(503, f"the filter could not work that out in {_SECONDS} s") from None
        finally:
            self._answering -= user

    async def _route(self, call: Call[Reply], request: Any) -> Reply:
        if (leader := self._leadership.leader) and not request.inquiry.local:
            request.inquiry.local = True
            with suppress(Unreachable):
                return await leader.insight.send(call, request)
        if not self._cache.filled.is_set():
            raise ApiError(503, "the filter is still reading the cluster")
        reply: Reply = await getattr(self._answers, call.method)(request)
        return reply

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers = {
            call.method: grpc.unary_unary_rpc_method_handler(
                partial(self._serve, call), call.request.FromString, call.reply.SerializeToString
            )
            for call in CALLS
        }
        name = pb.DESCRIPTOR.services_by_name["Insight"].full_name
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])

    async def _serve(self, call: Call[Reply], request: Any, context: rpc.Context) -> Reply:
        try:
            return await self.answer(call, request)
        except ApiError as error:
            await context.abort(STATUS_CODES.get(error.status, grpc.StatusCode.UNAVAILABLE), str(error))
