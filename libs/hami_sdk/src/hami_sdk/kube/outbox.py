"""Writes that nobody waits for, sent one at a time and slowly enough never to compete with binds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from hami_sdk.kube.api import ApiError

Write = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)

_WRITES_PER_SECOND = 25
_CAPACITY = 10_000


class Outbox:
    def __init__(self) -> None:
        self._urgent: dict[Hashable, Write] = {}
        self._routine: dict[Hashable, Write] = {}
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._routine)

    def post(self, key: Hashable, write: Write, *, urgent: bool = False) -> None:
        """A write replaces a waiting one with the same key. When the box is full, the oldest is lost."""
        queue = self._urgent if urgent else self._routine
        queue[key] = write
        if len(queue) > _CAPACITY:
            del queue[next(iter(queue))]
        self._filled.set()

    async def run(self) -> None:
        while await self._filled.wait():
            while self:
                # First, so that the request which posted it is answered. It hurries rather than lose writes.
                await asyncio.sleep(0 if len(self) > _CAPACITY / 2 else 1 / _WRITES_PER_SECOND)
                await self._send_next()
            self._filled.clear()

    async def flush(self, seconds: float = 2) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self:
                    await self._send_next()

    async def _send_next(self) -> None:
        if queue := self._urgent or self._routine:
            key = next(iter(queue))
            try:
                await queue.pop(key)()
            except ApiError as error:
                # 404 and 409 mean that the object moved on, which makes the write needless.
                log.log(logging.DEBUG if error.status in (404, 409) else logging.WARNING, "writing %s: %s", key, error)
