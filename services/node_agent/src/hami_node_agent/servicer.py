"""The agent's gRPC face."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial

import grpc

from hami_node_agent.admissions import Admissions, Replaced
from hami_node_agent.desk import Desk
from hami_node_agent.node_state import NodeState
from hami_node_agent.publisher import Publisher
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.views import pack_tenant, pack_view
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentServicer
from hami_sdk.service import tracing
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.rpc import Context, server_span
from hami_sdk.wire import keys

_DEADLINE_SECONDS = 10  # the kubelet admits no other pod while it waits
_DRAIN_SECONDS = 20


class Servicer(NodeAgentServicer):
    """The gRPC service that device plugins call."""

    def __init__(
        self,
        state: NodeState,
        desk: Desk,
        publisher: Publisher,
        admissions: Admissions,
        quiet_seconds: float,
        times: CallLatency,
    ) -> None:
        self._state, self._desk, self._publisher, self._admissions = state, desk, publisher, admissions
        self._quiet_seconds = quiet_seconds
        self.dismissing = False  # the plugins' streams never end by themselves, and would hold up the server's stop
        self._times = times

    async def Attend(self, reports: AsyncIterator[wire.Report], context: Context) -> AsyncIterator[wire.View]:
        plugin = object()
        await self._state.until(lambda: not self._state.why_not_ready())
        try:
            async for report in reports:
                if self.dismissing:
                    return
                self._desk.hear(plugin, report)
                yield pack_view(self._state.view())
        except HamiError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        finally:
            self._desk.part(plugin)

    async def Grant(self, request: wire.GrantRequest, context: Context) -> wire.GrantReply:
        began = time.time_ns()
        async with self._answering("peek" if request.peek else "grant", context):
            tenant = await self._admissions.grant(request.word, request.count, peek=request.peek)
        if request.peek:
            return wire.GrantReply(tenant=pack_tenant(tenant))
        parent = tenant.pod.metadata.annotations.get(keys.TRACE_CONTEXT)
        with tracing.span("grant", parent, began_ns=began, pod=tenant.pod.key, container=tenant.container.name):
            return wire.GrantReply(tenant=pack_tenant(tenant), view=pack_view(self._state.view()))

    async def Settle(self, request: wire.SettleRequest, context: Context) -> wire.SettleReply:
        tenant = request.tenant
        async with self._answering("settle", context):
            with server_span("settle", context):
                await self._admissions.settle(
                    tenant.pod_uid, tenant.word, tenant.position, request.annotations, request.failure
                )
        return wire.SettleReply()

    async def Drain(self, request: wire.DrainRequest, context: Context) -> wire.DrainReply:
        await self.drain(request.words)
        return wire.DrainReply()

    async def Inspect(self, request: wire.InspectRequest, context: Context) -> wire.InspectReply:
        desk = self._desk
        words = [word for word, stock in desk.stocks.items() if desk.is_open(stock)]
        return wire.InspectReply(
            why_not_ready=self._state.why_not_ready(), reports=desk.reports.values(), open_words=words
        )

    async def drain(self, words: Collection[str]) -> None:
        """Binds that were decided before the scheduler saw the withdrawal may still be on their way."""
        state, expected = self._state, partial(self._admissions.is_expected, words)
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await state.until(lambda: self._publisher.has_withdrawn(words))
                while words and await state.until(expected, self._quiet_seconds):
                    await state.until(lambda: not expected())

    @asynccontextmanager
    async def _answering(self, call: str, context: Context) -> AsyncIterator[None]:
        try:
            with self._times.measure(call):
                async with asyncio.timeout(_DEADLINE_SECONDS):
                    yield
        except Replaced as error:
            await context.abort(grpc.StatusCode.ABORTED, str(error))
        except HamiError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except TimeoutError:
            why = f"the node agent had no answer from the API server or the kubelet within {_DEADLINE_SECONDS} s"
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, why)
