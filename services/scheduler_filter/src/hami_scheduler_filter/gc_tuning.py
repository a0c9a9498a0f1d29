"""Keeps the garbage collector's pauses short, however large the ledger grows.

Nearly all that survives a slow collection belongs to the ledger and the cache. Those objects have no cycles, so
reference counting frees them, and they are frozen so that the collector does not scan them again. But a connection or a
task that is alive at that moment is frozen too, and its cycles outlive it. So once the frozen objects have doubled, all
are collected in one longer pause.
"""

import asyncio
import gc
from time import thread_time

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time

SECONDS_BETWEEN_COLLECTIONS = 5
_SECONDS_BETWEEN_LOOKS = 0.1
_MAX_NEW_OBJECTS = 20_000
_SLOW_COLLECTION_SECONDS = 0.01
_SECONDS_BETWEEN_COUNTS = 600  # Counting the frozen objects walks through all of them.


def collect() -> float:
    """Collects garbage, freezes the survivors if that was slow, and returns the seconds that it took."""
    began = thread_time()
    gc.collect()
    if (took := thread_time() - began) > _SLOW_COLLECTION_SECONDS:
        gc.freeze()
    return took


def collect_frozen() -> float:
    """Collects frozen garbage too, freezes the survivors again, and returns the seconds that it took."""
    gc.unfreeze()
    took = collect()
    gc.freeze()
    return took


async def _wait_until_due() -> None:
    """A collection is due early if many objects have been made, because it must scan them all in one pause."""
    most = _young_collections() + _MAX_NEW_OBJECTS // gc.get_threshold()[0]
    for _ in range(round(SECONDS_BETWEEN_COLLECTIONS / _SECONDS_BETWEEN_LOOKS)):
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        if _young_collections() >= most:
            return


def _young_collections() -> int:
    """Python starts one whenever the number of objects has grown by its threshold."""
    return int(gc.get_stats()[0]["collections"])


async def collect_forever(cache: ClusterCache) -> None:
    await cache.synced.wait()
    gc.freeze()
    survivors = gc.get_freeze_count()
    while True:
        count_at = loop_time() + _SECONDS_BETWEEN_COUNTS
        while loop_time() < count_at:
            await _wait_until_due()
            collect()
        if gc.get_freeze_count() >= 2 * survivors:
            collect_frozen()
            survivors = gc.get_freeze_count()
