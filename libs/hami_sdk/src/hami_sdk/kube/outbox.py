"""Writes that nobody waits for, sent one at a time and so as not to compete with binds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from hami_sdk.kube.api import ApiError

Write = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)

_WRITES_PER_SECOND = 25
_CAPACITY = 10_000  # of each lane
_SECONDS_TO_YIELD = 30
_SECONDS_AFTER_A_FAILURE = 1


class Lane(Enum):
    """In the order in which they are sent."""

    URGENT = "a warning"
    AFTER_BURST = "one for each pod placed: it waits while more keep coming, but is then sent however many there are"
    ROUTINE = "the rest"


class _Letter(NamedTuple):
    write: Write
    posted_at: float


class Outbox:
    def __init__(self) -> None:
        self._lanes: dict[Lane, dict[Hashable, _Letter]] = {lane: {} for lane in Lane}
        self._filled, self._in_burst = asyncio.Event(), False

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def post(self, key: Hashable, write: Write, lane: Lane = Lane.ROUTINE) -> None:
        """A write replaces a waiting one with the same key. When a lane is full, its oldest is lost."""
        queue = self._lanes[lane]
        queue[key] = _Letter(write, queue[key].posted_at if key in queue else asyncio.get_running_loop().time())
        if len(queue) > _CAPACITY:
            del queue[next(iter(queue))]
        self._in_burst |= lane is Lane.AFTER_BURST
        self._filled.set()

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        while await self._filled.wait():
            while self:
                self._in_burst = False
                await asyncio.sleep(1 / _WRITES_PER_SECOND)  # first, so that the request which posted it is answered
                await self._send_first_of([Lane.URGENT] if self._in_burst else list(Lane))
                turn_ends = clock() + 1
                while self._is_overdue() and clock() < turn_ends:
                    await self._send_first_of([Lane.AFTER_BURST])
            self._filled.clear()

    async def flush(self, seconds: float = 2) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self:
                    await self._send_first_of(list(Lane))

    def _is_overdue(self) -> bool:
        oldest = next(iter(self._lanes[Lane.AFTER_BURST].values()), None)
        return oldest is not None and asyncio.get_running_loop().time() - oldest.posted_at > _SECONDS_TO_YIELD

    async def _send_first_of(self, lanes: list[Lane]) -> None:
        if (lane := next((lane for lane in lanes if self._lanes[lane]), None)) is None:
            return
        queue = self._lanes[lane]
        letter = queue.pop(key := next(iter(queue)))
        try:
            await letter.write()
        except ApiError as error:
            # 404 and 409 mean that the object moved on, which makes the write needless.
            log.log(logging.DEBUG if error.status in (404, 409) else logging.WARNING, "writing %s: %s", key, error)
            if error.status in (0, 429, 503):  # the API server is away
                queue.setdefault(key, letter)
                await asyncio.sleep(_SECONDS_AFTER_A_FAILURE)
