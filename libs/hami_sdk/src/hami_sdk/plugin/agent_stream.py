"""A plugin's stream to the node agent: it sends reports, and gets a view of the node in answer to each."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import grpc

from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.allocator import Allocator
from hami_sdk.plugin.driver import NodeView
from hami_sdk.plugin.views import unpack_view
from hami_sdk.proto import node_agent_pb2 as wire

if TYPE_CHECKING:
    from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentAsyncStub

_RECONNECT_INTERVAL = 0.05


class AgentStream:
    """Keeps the `Attend` stream open, and holds the last view that came over it."""

    def __init__(
        self, agent: "NodeAgentAsyncStub", allocator: Allocator, make_report: Callable[[], wire.Report]
    ) -> None:
        self._agent, self._allocator, self._make_report = agent, allocator, make_report
        self.is_connected = False
        # It is True while the agent is away and did not drain first, so that our inventory may still be on the node.
        self.has_lost_agent = False
        self.view = NodeView("")
        self.has_view = asyncio.Event()
        self.view_generation = 0  # This was the allocator's generation when the view was asked for.
        self._report_due = asyncio.Event()
        self._unanswered_since: float | None = None

    def send_report(self) -> None:
        """Has a report sent soon. None is sent otherwise, so the agent notices when a driver hangs."""
        self._report_due.set()

    def seconds_unanswered(self) -> float:
        return 0 if self._unanswered_since is None else time.monotonic() - self._unanswered_since

    async def run(self) -> None:
        """Raises ConfigError if the agent refuses a report."""
        while True:
            call = self._agent.Attend(wait_for_ready=True)
            call.add_done_callback(lambda _: self.send_report())  # This wakes the exchange, which then ends.
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await self._exchange(call)
            code = await call.code()
            if self.is_connected:
                self.has_lost_agent = code not in (grpc.StatusCode.OK, grpc.StatusCode.FAILED_PRECONDITION)
            self.is_connected = False
            if code == grpc.StatusCode.FAILED_PRECONDITION:
                raise ConfigError(await call.details())
            await asyncio.sleep(_RECONNECT_INTERVAL)

    async def _exchange(self, call: "grpc.aio.StreamStreamCall[wire.Report, wire.View]") -> None:
        while True:
            self._report_due.clear()
            generation = self._allocator.generation
            if self._unanswered_since is None:
                self._unanswered_since = time.monotonic()
            await call.write(self._make_report())
            answer = await call.read()
            if not isinstance(answer, wire.View):
                return  # The agent has ended the stream.
            self.view, self.view_generation = unpack_view(answer), generation
            self.is_connected, self.has_lost_agent, self._unanswered_since = True, False, None
            self.has_view.set()
            await self._report_due.wait()
