"""Serves Allocate: asks the agent for the container, has the driver prepare it, and reports the outcome."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import Driver, Offer, Reply
from hami_sdk.plugin.listing import aligned_cards
from hami_sdk.plugin.start_check import mark_reply
from hami_sdk.plugin.views import unpack_tenant, unpack_view
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.service import tracing
from hami_sdk.service.rpc import trace_metadata
from hami_sdk.wire import keys
from hami_sdk.wire.slots import decode_slots

if TYPE_CHECKING:
    from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentAsyncStub

T = TypeVar("T")
log = logging.getLogger(__name__)
_PEEK_TIMEOUT = 1
_RETRY_INTERVAL = 0.05
# ABORTED means that the pod was replaced under its name. The other two mean that the agent is restarting.
_RETRIED_CODES = (grpc.StatusCode.ABORTED, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class DriverThread:
    """Runs a driver's methods on one thread of their own, because they may block."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "driver")

    async def __call__(self, method: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, method, *arguments)


class Allocator:
    """Answers the kubelet's Allocate calls, one at a time and each within the timeout."""

    def __init__(self, driver: Driver, in_thread: DriverThread, agent: "NodeAgentAsyncStub", timeout: float) -> None:
        self._driver, self._in_thread, self._agent, self._timeout = driver, in_thread, agent, timeout
        self.lock = asyncio.Lock()  # It is held from the grant until its outcome is recorded.
        # This counts the calls that have ended. A view from an earlier generation may lack a pod that now has files.
        self.generation = 0

    async def granted_cards(self, offer: Offer, count: int) -> list[str]:
        """Returns the cards of the next grant, for GetPreferredAllocation. That is advisory, so an error gives none."""
        try:
            request = wire.GrantRequest(word=offer.word, count=count, peek=True)
            reply = await self._agent.Grant(request, timeout=_PEEK_TIMEOUT)
        except grpc.aio.AioRpcError:
            return []
        return [share.card for share in decode_slots(reply.tenant.shares)[0]]

    async def allocate(self, offer: Offer, ids: Sequence[str]) -> Reply:
        """Returns the reply for one container. Raises HamiError."""
        try:
            async with asyncio.timeout(self._timeout):
                if offer.direct is not None:
                    return await self._in_thread(offer.direct, ids)
                async with self.lock:
                    try:
                        return await self._serve_grant(offer, ids)
                    finally:
                        self.generation += 1
        except TimeoutError:
            raise HamiError(f"the node agent or the driver gave no answer within {self._timeout:g} s") from None

    async def _serve_grant(self, offer: Offer, ids: Sequence[str]) -> Reply:
        began = time.time_ns()
        request = wire.GrantRequest(word=offer.word, count=len(ids), aligned_cards=aligned_cards(offer.units, ids))
        while True:
            try:
                return await self._attempt(request, began)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _RETRIED_CODES:
                    raise HamiError(error.details() or error.code().name) from error
            await asyncio.sleep(_RETRY_INTERVAL)

    async def _attempt(self, request: wire.GrantRequest, began: int) -> Reply:
        granted = await self._agent.Grant(request, wait_for_ready=True)
        node = unpack_view(granted.view)
        tenant = unpack_tenant(granted.tenant, {pod.metadata.uid: pod for pod in node.pods})
        pod, name = tenant.pod, tenant.container.name
        parent = pod.metadata.annotations.get(keys.TRACE_CONTEXT)
        with tracing.span("allocate", parent, began_ns=began, pod=pod.key, container=name):
            try:
                allocation = await self._in_thread(self._driver.allocate, tenant, node)
            except Exception as error:
                failure = f"preparing container {name!r} of {pod.key}: {error}"
                if not isinstance(error, HamiError | OSError):
                    log.exception(failure)
                with suppress(grpc.aio.AioRpcError):
                    await self._record_outcome(granted.tenant, failure=failure)
                raise HamiError(failure) from error
            request.settled_pod_uid = pod.metadata.uid  # If the agent dies now, the next attempt tells its successor.
            await self._record_outcome(granted.tenant, annotations=allocation.annotations)
            log.info("container %r of %s has %s", name, pod.key, granted.tenant.shares)
        mark_reply(allocation.reply, tenant)
        return allocation.reply

    def _record_outcome(self, tenant: wire.Tenant, **outcome: Any) -> Awaitable[object]:
        return self._agent.Settle(wire.SettleRequest(tenant=tenant, **outcome), metadata=trace_metadata())
