"""Carries on with long searches between filter calls."""

import asyncio
import itertools
import logging

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.model.steps import Steps, T
from hami_sdk.scheduling.searches import Searches

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SLICES = 0.001  # A call needs several turns of the event loop, and gets them all in one pause.


class Searcher:
    """Gives the searches their slices."""

    def __init__(self, searches: Searches) -> None:
        self._searches, self._has_work = searches, asyncio.Event()
        self.cpu_time, self._numbers = searches.cpu_time, itertools.count()
        searches.on_unfinished.append(self._has_work.set)

    async def run(self) -> None:
        while await self._has_work.wait():
            while len(self._searches):
                try:
                    self._searches.resume(loop_time())
                except Exception:  # One pod's search must not end the others.
                    log.exception("a search failed")
                await asyncio.sleep(_SECONDS_BETWEEN_SLICES)
            self._has_work.clear()

    def start(self, key: str, lane: str, steps: Steps[T]) -> asyncio.Future[T | None]:
        """Adds a search, and returns its future result. That is None if the search raises."""
        future: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()

        def reporting() -> Steps[None]:
            result = None
            try:
                result = yield from steps
            finally:
                if not future.done():
                    future.set_result(result)

        self._searches.add(key, lane, reporting())
        return future

    def run_alone(self, steps: Steps[T]) -> asyncio.Future[T | None]:
        """Like `start`, in a lane of its own."""
        key = f"search {next(self._numbers)}"
        return self.start(key, key, steps)
