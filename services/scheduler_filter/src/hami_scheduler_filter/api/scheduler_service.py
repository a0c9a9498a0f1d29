"""Where every call comes in, over HTTP or gRPC. A standby passes on those that only the leader may answer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
import msgspec

from hami_scheduler_filter.api.extender import Arguments, Extender, Result
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.ha.leadership import Leadership
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerServicer
from hami_sdk.service import rpc
from hami_sdk.service.http import MALFORMED, decode_pod
from hami_sdk.service.measures import CallTimes
from hami_sdk.service.scheduler_client import Refused, SchedulerClient, Unanswered
from hami_sdk.wire import keys

_SECONDS_TO_FIND_A_LEADER = 8


class SchedulerService(SchedulerServicer):
    def __init__(
        self, cache: ClusterCache, scheduler: Scheduler, extender: Extender, leadership: Leadership, times: CallTimes
    ) -> None:
        self._cache, self._scheduler, self._extender = cache, scheduler, extender
        self._leadership, self._times = leadership, times

    async def post_filter(self, arguments: Arguments, *, forwarded: bool = False) -> Result | msgspec.Raw:
        pod, names, nodes = arguments
        if nodes is not None:
            await self._cache.filled.wait()
            return self._extender.simulate(pod, nodes)
        try:
            if leader := await self._other_leader(forwarded):
                return msgspec.Raw(
                    (await leader.filter(pb.FilterRequest(pod=msgspec.json.encode(pod), nodes=names))).result
                )
        except HamiError as error:
            return Result(error=str(error))
        return self._extender.filter(pod, names)

    async def claim(self, request: pb.ClaimRequest) -> pb.ClaimReply:
        leader, request.forwarded = await self._other_leader(request.forwarded), True
        return await (leader.prepare_bind if leader else self._scheduler.claim)(request)

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply:
        leader, request.forwarded = await self._other_leader(request.forwarded), True
        return await (leader or self._scheduler).abandon(request)

    async def Filter(self, request: pb.FilterRequest, context: rpc.Context) -> pb.FilterReply:
        async with self._answering("Filter", context):
            result = await self.post_filter(
                Arguments(decode_pod(request.pod), list(request.nodes), None), forwarded=True
            )
            return pb.FilterReply(result=msgspec.json.encode(result))

    async def CheckQuota(self, request: pb.CheckQuotaRequest, context: rpc.Context) -> pb.CheckQuotaReply:
        async with self._answering("CheckQuota", context):
            await self._cache.filled.wait()  # a standby's books will do for a courtesy
            pod, quotas = decode_pod(request.pod), self._cache.ledger.quotas
            limited = pod.metadata.namespace in quotas.specs
            return pb.CheckQuotaReply(excess=quotas.excess(self._cache.vendors.demand(pod)) if limited else "")

    async def Claim(self, request: pb.ClaimRequest, context: rpc.Context) -> pb.ClaimReply:
        pod = self._cache.unbound.get(request.pod.uid)
        async with self._answering("Claim", context, pod.metadata.annotations.get(keys.TRACE_CONTEXT) if pod else None):
            return await self.claim(request)

    async def Abandon(self, request: pb.AbandonRequest, context: rpc.Context) -> pb.AbandonReply:
        async with self._answering("Abandon", context):
            return await self.abandon(request)

    @asynccontextmanager
    async def _answering(self, call: str, context: rpc.Context, trace: str | None = None) -> AsyncIterator[None]:
        try:
            with rpc.server_span(call, context, trace), self._times.measure(call):
                yield
        except (*MALFORMED, ErrInvalidDeviceRequest) as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Refused as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except HamiError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    async def _other_leader(self, forwarded: bool) -> SchedulerClient | None:
        """None if this replica is placing. Waits for a while if none is."""
        clock, leadership = asyncio.get_running_loop().time, self._leadership
        deadline = clock() + _SECONDS_TO_FIND_A_LEADER
        while not leadership.is_placing():
            if leadership.is_leader and leadership.paused_reason:
                raise Unanswered(leadership.paused_reason)
            if leadership.leader:
                if forwarded:  # two standbys with stale views of the Lease can each take the other for the leader
                    raise Unanswered("this replica is not the leader")
                if leadership.leader.scheduler.is_connected():
                    return leadership.leader.scheduler
            if clock() >= deadline:
                raise Unanswered("the scheduler filter has no leader yet")
            await asyncio.sleep(0.01)
        return None
