"""Writes that nobody waits for. They are sent slowly, so that they do not compete with binds.

Urgent writes have a sender of their own, so neither a backlog of other writes nor one that hangs can delay them.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from hami_sdk.kube.api import ApiError

Write = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)

_WRITES_PER_SECOND = 25  # This limit is for each sender.
_MAX_WRITES_PER_LANE = 10_000
_MAX_BURST_DELAY = 30
_SECONDS_AFTER_A_FAILURE = 1


class Lane(Enum):
    """The priority of a write, highest first."""

    URGENT = auto()  # Evictions and refusals are reported even during a burst of placements.
    AFTER_BURST = auto()  # Writes about placed pods wait while more keep coming. Overdue ones ignore the rate limit.
    ROUTINE = auto()


class _QueuedWrite(NamedTuple):
    flow: Hashable
    key: Hashable
    write: Write
    posted_at: float


class _FairQueue:
    """Holds a queue for each flow, and takes from them in turn, so that a flood in one flow delays no other."""

    def __init__(self) -> None:
        self._flows: dict[Hashable, dict[Hashable, _QueuedWrite]] = {}  # The first flow is the next to be served.
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __contains__(self, queued: _QueuedWrite) -> bool:
        return queued.key in self._flows.get(queued.flow, ())

    def put(self, queued: _QueuedWrite) -> None:
        writes = self._flows.setdefault(queued.flow, {})
        if queued.key in writes:
            writes[queued.key] = queued._replace(posted_at=writes[queued.key].posted_at)
            return
        if writes and self._length >= _MAX_WRITES_PER_LANE:
            oldest = next(iter(writes))
            del writes[oldest]
        else:
            self._length += 1
        writes[queued.key] = queued

    def peek(self) -> _QueuedWrite:
        writes = next(iter(self._flows.values()))
        return next(iter(writes.values()))

    def pop(self) -> _QueuedWrite:
        queued = self.peek()
        writes = self._flows.pop(queued.flow)
        del writes[queued.key]
        if writes:
            self._flows[queued.flow] = writes
        self._length -= 1
        return queued


class Outbox:
    """A rate-limited queue of background writes to the API server."""

    def __init__(self) -> None:
        self._lanes = {lane: _FairQueue() for lane in Lane}
        self._has_urgent_writes, self._has_other_writes = asyncio.Event(), asyncio.Event()
        self._in_burst = False

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def post(self, key: Hashable, write: Write, lane: Lane = Lane.ROUTINE, flow: Hashable = None) -> None:
        """A write replaces a waiting one with the same key. When a lane is full, its own flow's oldest is lost."""
        self._lanes[lane].put(_QueuedWrite(flow, key, write, asyncio.get_running_loop().time()))
        if lane is Lane.AFTER_BURST:
            self._in_burst = True
        (self._has_urgent_writes if lane is Lane.URGENT else self._has_other_writes).set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as senders:
            senders.create_task(self._send_urgent_writes())
            senders.create_task(self._send_other_writes())

    async def flush(self, timeout: float = 2) -> None:
        """Sends what it can within the timeout, with no rate limit."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self:
                    await self._send_first_of(*Lane)

    async def _send_urgent_writes(self) -> None:
        while await self._has_urgent_writes.wait():
            while self._lanes[Lane.URGENT]:
                # The delay comes before the write, so that the request which posted the write is answered first.
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
                await self._send_first_of(Lane.URGENT)
            self._has_urgent_writes.clear()

    async def _send_other_writes(self) -> None:
        while await self._has_other_writes.wait():
            while self._lanes[Lane.AFTER_BURST] or self._lanes[Lane.ROUTINE]:
                self._in_burst = False
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
                if not self._in_burst:
                    await self._send_first_of(Lane.AFTER_BURST, Lane.ROUTINE)
                while self._is_overdue():
                    await self._send_first_of(Lane.AFTER_BURST)
            self._has_other_writes.clear()

    def _is_overdue(self) -> bool:
        queue = self._lanes[Lane.AFTER_BURST]
        return bool(queue) and asyncio.get_running_loop().time() - queue.peek().posted_at > _MAX_BURST_DELAY

    async def _send_first_of(self, *lanes: Lane) -> None:
        lane = next((lane for lane in lanes if self._lanes[lane]), None)
        if lane is None:
            return
        queue = self._lanes[lane]
        queued = queue.pop()
        try:
            await queued.write()
        except ApiError as error:
            # 404 and 409 mean that the object is gone or has changed, which makes the write needless.
            level = logging.DEBUG if error.status in (404, 409) else logging.WARNING
            log.log(level, "writing %s: %s", queued.key, error)
            if error.status in (0, 429, 503):  # The API server is unreachable or busy, so the write is retried.
                if queued not in queue:
                    queue.put(queued)
                await asyncio.sleep(_SECONDS_AFTER_A_FAILURE)
