"""Keeps the garbage collector's pauses short, however large the books grow.

What outlives a slow collection is nearly all books. They have no cycles, so they are freed without the collector, and
it need never walk them again.
"""

import asyncio
import gc
from time import thread_time

from hami_scheduler_filter.cache.cluster_cache import ClusterCache

SECONDS_BETWEEN_COLLECTIONS = 5
_SECONDS_OF_A_SLOW_ONE = 0.01


def collect() -> float:
    """Returns the seconds that it took."""
    began = thread_time()
    gc.collect()
    if (took := thread_time() - began) > _SECONDS_OF_A_SLOW_ONE:
        gc.freeze()
    return took


async def collect_forever(cache: ClusterCache) -> None:
    await cache.filled.wait()
    gc.freeze()
    while True:
        await asyncio.sleep(SECONDS_BETWEEN_COLLECTIONS)
        collect()
