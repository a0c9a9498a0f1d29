"""Explanations share the event loop with placement, so they run in short slices, and rest while pods are placed."""

import asyncio
from collections.abc import Callable, Iterable
from time import monotonic
from typing import TypeVar

from hami_sdk.model.steps import Steps

T = TypeVar("T")
U = TypeVar("U")
_SLICE = 0.001
_BUSY_FOR = 0.2  # seconds after a filter call
_RESTS = {  # seconds after each slice, by whether somebody waits for the result and whether the filter is busy
    (True, False): 0,
    (True, True): 0.001,
    (False, False): 0.002,
    (False, True): 0.05,
}


class Pace:
    def __init__(self) -> None:
        self._last_call = float("-inf")
        self._turn = asyncio.Lock()  # held through a rest too, so that many askers take no more time than one

    def note_call(self) -> None:
        self._last_call = monotonic()

    async def run(self, steps: Steps[T], *, awaited: bool = True) -> T:
        try:
            while True:
                if not awaited:
                    await self._rest(awaited)
                async with self._turn:
                    until = monotonic() + _SLICE
                    while monotonic() < until:
                        next(steps)
                    await self._rest(True)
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

    async def _rest(self, awaited: bool) -> None:
        await asyncio.sleep(_RESTS[awaited, monotonic() - self._last_call < _BUSY_FOR])
