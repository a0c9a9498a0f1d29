"""Keeps the garbage collector's pauses short, however large the ledger grows.

Nearly all that survives a slow collection belongs to the ledger and the cache. Those objects have no cycles, so
reference counting frees them, and they are frozen so that the collector never scans them again.
"""

import asyncio
import gc
from time import thread_time

from hami_scheduler_filter.cache.cluster_cache import ClusterCache

SECONDS_BETWEEN_COLLECTIONS = 5
_SLOW_COLLECTION_SECONDS = 0.01


def collect() -> float:
    """Collects garbage, freezes the survivors if that was slow, and returns the seconds that it took."""
    began = thread_time()
    gc.collect()
    if (took := thread_time() - began) > _SLOW_COLLECTION_SECONDS:
        gc.freeze()
    return took


async def collect_forever(cache: ClusterCache) -> None:
    await cache.synced.wait()
    gc.freeze()
    while True:
        await asyncio.sleep(SECONDS_BETWEEN_COLLECTIONS)
        collect()
