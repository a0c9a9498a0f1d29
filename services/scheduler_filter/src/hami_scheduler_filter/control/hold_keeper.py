"""Reviews the holds while pods wait."""

import asyncio
from collections.abc import Callable

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.scheduling.hold_review import review_holds
from hami_sdk.scheduling.state import SchedulingState

_MIN_SECONDS_BETWEEN_REVIEWS = 0.5
_REST_PER_SECOND_OF_REVIEW = 9


async def keep_holds(
    state: SchedulingState, searcher: Searcher, is_placing: Callable[[], bool], unix_now: Callable[[], float]
) -> None:
    took = 0.0
    while True:
        await asyncio.sleep(max(_MIN_SECONDS_BETWEEN_REVIEWS, _REST_PER_SECOND_OF_REVIEW * took))
        began = loop_time()
        if state.holds.by_key or (is_placing() and state.queue.groups and state.holds.has_pods_to_wait_for):
            await searcher.run_alone(review_holds(state, unix_now()))
        took = loop_time() - began
