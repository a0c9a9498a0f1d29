"""The gRPC service UsageReports, which the node agents call. See usage_report.proto."""

import grpc

from hami_scheduler_filter.api.node_tokens import NodeTokens
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.usage.tracker import UsageTracker
from hami_sdk.kube.api import ApiError
from hami_sdk.proto.usage_report_pb2 import UsageReport, UsageReportReply
from hami_sdk.proto.usage_report_pb2_grpc import UsageReportsServicer
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.rpc import Context

_MAX_REPORT_BYTES = 256 * 1024  # This is enough for over 2,000 pods.
_FORWARD_TIMEOUT = 3


class UsageReportService(UsageReportsServicer):
    """A standby takes the report too, so that it knows some of the nodes if it comes to lead."""

    def __init__(
        self, tracker: UsageTracker, leadership: Leadership, tokens: NodeTokens | None, times: CallLatency
    ) -> None:
        self._tracker, self._leadership, self._tokens, self._times = tracker, leadership, tokens, times

    async def ReportUsage(self, request: UsageReport, context: Context) -> UsageReportReply:
        if request.ByteSize() > _MAX_REPORT_BYTES:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"a report may have {_MAX_REPORT_BYTES} bytes")
        credentials = [
            (key, str(value)) for key, value in context.invocation_metadata() or () if key == "authorization"
        ]
        if self._tokens:
            await self._check_node(self._tokens, request.node, credentials[0][1] if credentials else "", context)
        with self._times.measure("ReportUsage"):
            seconds = self._tracker.take(request)
        leader = self._leadership.leader
        if leader is None or request.forwarded:
            return UsageReportReply(next_report_seconds=seconds)
        request.forwarded = True
        try:
            return await leader.usage.ReportUsage(request, timeout=_FORWARD_TIMEOUT, metadata=tuple(credentials))
        except grpc.aio.AioRpcError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"the leader did not take the report: {error.details()}")

    async def _check_node(self, tokens: NodeTokens, node: str, authorization: str, context: Context) -> None:
        """All agents share one certificate, so that cannot keep one node from having another's pods evicted."""
        try:
            own_node = await tokens.node_of(authorization.removeprefix("Bearer "))
        except ApiError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"the token could not be reviewed: {error}")
        if not own_node:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"this needs the token of a pod of {tokens.user}")
        if own_node != node:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"the agent of {own_node} may report only that node")
