"""The gRPC service that device plugins call on the agent's Unix socket. See node_agent.proto."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import grpc

from hami_node_agent.allocation.allocations import Allocations
from hami_node_agent.allocation.claims import ClaimReader
from hami_node_agent.allocation.drainer import Drainer
from hami_node_agent.allocation.numa_alignment import NumaAlignment
from hami_node_agent.allocation.recorder import PodReplaced
from hami_node_agent.inventory.grant_validator import CardUnavailable
from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.node_cache import NodeCache
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.views import pack_tenant, pack_view
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentServicer
from hami_sdk.service import tracing
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.rpc import Context, server_span
from hami_sdk.service.status_codes import grpc_code_of
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant
from hami_sdk.wire.inventory import decode_json, encode_json

_CALL_TIMEOUT = 10  # The kubelet starts no other pod while it waits for Allocate.


class PluginService(NodeAgentServicer):
    """Translates the plugins' calls for the agent's components, and their errors into status codes."""

    def __init__(
        self,
        cache: NodeCache,
        registry: PluginRegistry,
        allocations: Allocations,
        alignment: NumaAlignment,
        claims: ClaimReader,
        drainer: Drainer,
        times: CallLatency,
    ) -> None:
        self._cache, self._registry, self._allocations = cache, registry, allocations
        self._alignment, self._claims, self._drainer, self._times = alignment, claims, drainer, times
        self._ending_streams = False
        self.on_report: list[Callable[[wire.Report], None]] = []
        self.on_served: list[Callable[[str], None]] = []  # These get the UID of a pod whose container has its cards.

    def end_streams(self) -> None:
        """Ends each plugin's stream at its next report. A stream left open would hold up the server's stop."""
        self._ending_streams = True

    async def Attend(self, reports: AsyncIterator[wire.Report], context: Context) -> AsyncIterator[wire.View]:
        plugin = object()  # The registry tells connections apart by this identity.
        await self._cache.until(lambda: not self._cache.why_not_ready())
        try:
            async for report in reports:
                if self._ending_streams:
                    return
                self._registry.update(plugin, report)
                for listener in self.on_report:
                    listener(report)
                yield pack_view(self._cache.view())
        except HamiError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        finally:
            self._registry.remove(plugin)

    async def Grant(self, request: wire.GrantRequest, context: Context) -> wire.GrantReply:
        began = time.time_ns()
        if request.settled_pod_uid:
            self._allocations.note_served(request.settled_pod_uid)
        async with self._handling("peek" if request.peek else "grant", context):
            grant = partial(self._allocations.grant, request.word, request.count, peek=request.peek)
            tenant = await (grant() if request.peek else self._alignment.aligned(grant, request.aligned_cards))
        if request.peek:
            return wire.GrantReply(tenant=pack_tenant(tenant))
        parent = tenant.pod.metadata.annotations.get(keys.TRACE_CONTEXT)
        with tracing.span("grant", parent, began_ns=began, pod=tenant.pod.key, container=tenant.container.name):
            return wire.GrantReply(tenant=pack_tenant(tenant), view=pack_view(self._cache.view()))

    async def Settle(self, request: wire.SettleRequest, context: Context) -> wire.SettleReply:
        tenant = request.tenant
        async with self._handling("settle", context):
            with server_span("settle", context):
                await self._allocations.record(
                    tenant.pod_uid, tenant.word, tenant.position, request.annotations, request.failure
                )
        for listener in () if request.failure else self.on_served:
            listener(tenant.pod_uid)
        return wire.SettleReply()

    async def ReadClaim(self, request: wire.ReadClaimRequest, context: Context) -> wire.ReadClaimReply:
        ref = Ref(request.namespace, request.name, request.uid)
        async with self._handling("read_claim", context):
            prepared = {uid: decode_json(grant, ClaimGrant) for uid, grant in request.prepared.items()}
            try:
                grant, devices = await self._claims.read(request.word, ref, prepared)
            except CardUnavailable as error:
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
            except ApiError as error:
                await context.abort(grpc_code_of(error.status), str(error))
        return wire.ReadClaimReply(grant=encode_json(grant), devices=devices)

    async def Drain(self, request: wire.DrainRequest, context: Context) -> wire.DrainReply:
        await self._drainer.drain(request.words)
        return wire.DrainReply()

    async def Inspect(self, request: wire.InspectRequest, context: Context) -> wire.InspectReply:
        registry = self._registry
        return wire.InspectReply(
            why_not_ready=self._cache.why_not_ready(),
            reports=[last.report for last in registry.reports.values()],
            open_words=[name for name, inventory in registry.inventories.items() if registry.is_open(inventory)],
        )

    @asynccontextmanager
    async def _handling(self, call: str, context: Context) -> AsyncIterator[None]:
        """Times the call, bounds its duration, and turns an error into a status code."""
        try:
            with self._times.measure(call):
                async with asyncio.timeout(_CALL_TIMEOUT):
                    yield
        except PodReplaced as error:
            await context.abort(grpc.StatusCode.ABORTED, str(error))
        except HamiError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except TimeoutError:
            why = f"the node agent had no answer from the API server or the kubelet within {_CALL_TIMEOUT} s"
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, why)
