"""Garbage that was frozen while it was alive is collected in the end."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

from hami_scheduler_filter import gc_tuning
from tests.support.virtual_time import simulated


class Connection:
    def __init__(self):
        self.owner = self


@simulated
async def test_frozen_cycles_are_collected_once_the_frozen_objects_have_doubled(monkeypatch):
    frozen = SimpleNamespace(count=1000)
    monkeypatch.setattr(gc, "get_freeze_count", lambda: frozen.count)
    cache, connection = SimpleNamespace(synced=asyncio.Event()), Connection()
    cache.synced.set()
    collecting, reference = asyncio.create_task(gc_tuning.collect_forever(cache)), weakref.ref(connection)
    try:
        await asyncio.sleep(1)
        del connection
        frozen.count = 1999
        await asyncio.sleep(610)
        assert reference() is not None
        frozen.count = 2000
        await asyncio.sleep(610)
        assert reference() is None
    finally:
        collecting.cancel()
        gc.unfreeze()


@simulated
async def test_a_burst_of_new_objects_is_collected_before_it_grows_larger(monkeypatch):
    collections, cache = [], SimpleNamespace(synced=asyncio.Event())
    monkeypatch.setattr(gc_tuning, "collect", lambda: collections.append(len(kept)))
    cache.synced.set()
    kept, collecting = [], asyncio.create_task(gc_tuning.collect_forever(cache))
    try:
        await asyncio.sleep(1)
        assert collections == []
        kept += ([] for _ in range(50_000))
        await asyncio.sleep(0.2)
        assert collections == [50_000]
    finally:
        collecting.cancel()
        gc.unfreeze()
