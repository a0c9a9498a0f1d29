"""Writes that nobody waits for. They are sent one at a time, so that they do not compete with binds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from hami_sdk.kube.api import ApiError

Write = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)

_WRITES_PER_SECOND = 25
_MAX_WRITES_PER_LANE = 10_000
_MAX_BURST_DELAY = 30
_SECONDS_AFTER_A_FAILURE = 1


class Lane(Enum):
    """The priority of a write, highest first."""

    URGENT = auto()  # Warnings are sent even during a burst of placements.
    AFTER_BURST = auto()  # Writes about placed pods wait while more keep coming. Overdue ones ignore the rate limit.
    ROUTINE = auto()


class _QueuedWrite(NamedTuple):
    write: Write
    posted_at: float


class Outbox:
    """A rate-limited queue of background writes to the API server."""

    def __init__(self) -> None:
        self._lanes: dict[Lane, dict[Hashable, _QueuedWrite]] = {lane: {} for lane in Lane}
        self._has_writes, self._in_burst = asyncio.Event(), False

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def post(self, key: Hashable, write: Write, lane: Lane = Lane.ROUTINE) -> None:
        """A write replaces a waiting one with the same key. When a lane is full, its oldest is lost."""
        queue = self._lanes[lane]
        posted_at = queue[key].posted_at if key in queue else asyncio.get_running_loop().time()
        queue[key] = _QueuedWrite(write, posted_at)
        if len(queue) > _MAX_WRITES_PER_LANE:
            oldest = next(iter(queue))
            del queue[oldest]
        if lane is Lane.AFTER_BURST:
            self._in_burst = True
        self._has_writes.set()

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        while await self._has_writes.wait():
            while self:
                self._in_burst = False
                # The delay comes before the write, so that the request which posted the write is answered first.
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
                await self._send_first_of([Lane.URGENT] if self._in_burst else list(Lane))
                catch_up_until = clock() + 1
                while self._is_overdue() and clock() < catch_up_until:
                    await self._send_first_of([Lane.AFTER_BURST])
            self._has_writes.clear()

    async def flush(self, timeout: float = 2) -> None:
        """Sends what it can within the timeout, with no rate limit."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self:
                    await self._send_first_of(list(Lane))

    def _is_overdue(self) -> bool:
        oldest = next(iter(self._lanes[Lane.AFTER_BURST].values()), None)
        return oldest is not None and asyncio.get_running_loop().time() - oldest.posted_at > _MAX_BURST_DELAY

    async def _send_first_of(self, lanes: list[Lane]) -> None:
        queues = [self._lanes[lane] for lane in lanes if self._lanes[lane]]
        if not queues:
            return
        queue = queues[0]
        key = next(iter(queue))
        queued = queue.pop(key)
        try:
            await queued.write()
        except ApiError as error:
            # 404 and 409 mean that the object is gone or has changed, which makes the write needless.
            log.log(logging.DEBUG if error.status in (404, 409) else logging.WARNING, "writing %s: %s", key, error)
            if error.status in (0, 429, 503):  # The API server is unreachable or busy, so the write is retried.
                queue.setdefault(key, queued)
                await asyncio.sleep(_SECONDS_AFTER_A_FAILURE)
