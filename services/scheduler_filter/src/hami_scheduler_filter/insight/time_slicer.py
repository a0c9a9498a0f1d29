"""Explanations share the event loop with placement, so they run in short slices, and pause while pods are placed."""

import asyncio
import math
from collections.abc import Callable, Iterable
from time import monotonic, thread_time
from typing import NamedTuple, TypeVar

from hami_sdk.model.steps import OutOfTime, Steps

T = TypeVar("T")
U = TypeVar("U")
_SLICE_SECONDS = 0.001
_BUSY_SECONDS = 0.2  # The filter counts as busy for this long after a filter call.


class _Pause(NamedTuple):
    when_idle: float
    when_busy: float


_AFTER_EACH_SLICE = _Pause(when_idle=0, when_busy=0.001)
_BEFORE_A_BACKGROUND_SLICE = _Pause(when_idle=0.002, when_busy=0.05)


class TimeSlicer:
    """Runs long computations one slice at a time, with pauses in which the event loop can place pods."""

    def __init__(self) -> None:
        self._last_filter_call = float("-inf")
        # The lock is held during the pause too, so that many computations take no more of the loop's time than one.
        self._slice_lock = asyncio.Lock()

    def note_filter_call(self) -> None:
        self._last_filter_call = monotonic()

    async def run(self, steps: Steps[T], *, awaited: bool = True, max_seconds: float = math.inf) -> T:
        """Returns the result of the steps. With `awaited=False`, no user waits for it, so it pauses for longer.

        Steps that have had `max_seconds` of CPU time get OutOfTime, once.
        """
        try:
            while True:
                if not awaited:
                    await self._pause(_BEFORE_A_BACKGROUND_SLICE)
                async with self._slice_lock:
                    if max_seconds <= 0:
                        max_seconds = math.inf
                        steps.throw(OutOfTime())
                    began, until = thread_time(), monotonic() + _SLICE_SECONDS
                    while monotonic() < until:
                        next(steps)
                    max_seconds -= thread_time() - began
                    await self._pause(_AFTER_EACH_SLICE)
        except StopIteration as end:
            result: T = end.value
            return result

    async def map(self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        def steps() -> Steps[list[U]]:
            results = []
            for item in items:
                results.append(function(item))
                yield
            return results

        return await self.run(steps())

    async def _pause(self, pause: _Pause) -> None:
        is_busy = monotonic() - self._last_filter_call < _BUSY_SECONDS
        await asyncio.sleep(pause.when_busy if is_busy else pause.when_idle)
