"""The gRPC service Scheduler, which the webhook, the binder and the standbys call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
import msgspec

from hami_scheduler_filter.api.leader_proxy import LeaderProxy
from hami_scheduler_filter.api.preempt_verb import decode_proposal
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import HamiError
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerServicer
from hami_sdk.service import rpc
from hami_sdk.service.http import MALFORMED, decode_pod
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerError
from hami_sdk.service.status_codes import grpc_code_of
from hami_sdk.wire import keys


class SchedulerService(SchedulerServicer):
    """Decodes, traces and times each call, and turns an error into its status code."""

    def __init__(self, cache: ClusterCache, leader_proxy: LeaderProxy, times: CallLatency) -> None:
        self._cache, self._leader_proxy, self._times = cache, leader_proxy, times

    async def Filter(self, request: pb.FilterRequest, context: rpc.Context) -> pb.FilterReply:
        async with self._handling("Filter", context):
            result = await self._leader_proxy.filter_forwarded(decode_pod(request.pod), list(request.nodes))
            return pb.FilterReply(result=msgspec.json.encode(result))

    async def Preempt(self, request: pb.PreemptRequest, context: rpc.Context) -> pb.PreemptReply:
        async with self._handling("Preempt", context):
            result = await self._leader_proxy.preempt_forwarded(decode_proposal(request.arguments))
            return pb.PreemptReply(result=msgspec.json.encode(result))

    async def CheckQuota(self, request: pb.CheckQuotaRequest, context: rpc.Context) -> pb.CheckQuotaReply:
        # This check is advisory, so a standby may answer without the leader's reservations.
        async with self._handling("CheckQuota", context):
            await self._cache.synced.wait()
            pod, quotas = decode_pod(request.pod), self._cache.ledger.quotas
            if pod.metadata.namespace not in quotas.specs:
                return pb.CheckQuotaReply()
            return pb.CheckQuotaReply(excess=quotas.excess(self._cache.vendors.read_pod_request(pod)))

    async def Claim(self, request: pb.ClaimRequest, context: rpc.Context) -> pb.ClaimReply:
        pod = self._cache.unbound.get(request.pod.uid)
        traceparent = pod.metadata.annotations.get(keys.TRACE_CONTEXT) if pod else None
        async with self._handling("Claim", context, traceparent):
            return await self._leader_proxy.prepare_bind(request)

    async def Abandon(self, request: pb.AbandonRequest, context: rpc.Context) -> pb.AbandonReply:
        async with self._handling("Abandon", context):
            return await self._leader_proxy.abandon(request)

    @asynccontextmanager
    async def _handling(self, call: str, context: rpc.Context, traceparent: str | None = None) -> AsyncIterator[None]:
        try:
            with rpc.server_span(call, context, traceparent), self._times.measure(call):
                yield
        except SchedulerError as error:
            await context.abort(error.code, str(error))
        except ApiError as error:
            await context.abort(grpc_code_of(error.status), str(error))
        except (*MALFORMED, HamiError) as error:  # What is left are faults in the request or in its pod.
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
