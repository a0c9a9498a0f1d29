"""Lets tasks wait for a change of state without polling."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any


class Notifier:
    """Wakes every waiting task at each `notify`. It is like `asyncio.Condition`, but plain callbacks can notify."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None  # It is made on demand, so `notify` is cheap while nobody waits.

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    def wait(self) -> Coroutine[Any, Any, object]:
        """Waits for the first `notify` after this call, even one that comes before the result is awaited."""
        if self._event is None:
            self._event = asyncio.Event()
        return self._event.wait()

    async def wait_for(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Checks the condition now, at each `notify` and at the timeout. Returns whether it holds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self.wait()
        return condition()
