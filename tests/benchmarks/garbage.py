"""The longest pause of the filter's garbage collector, while a cluster grows from nothing faster than a real one can.

The filter's real logic runs in this process, where each pause can be timed.
"""

import asyncio
import gc
import random

import msgspec

from hami_scheduler_filter.gc_tuning import SECONDS_BETWEEN_COLLECTIONS, collect, collect_frozen
from hami_sdk.model.objects import Pod
from tests.benchmarks import cases
from tests.benchmarks.fleet import running_pod
from tests.faults.world import World
from tests.support import virtual_time
from tests.support.builders import gpu, pod_json

_CHANGES_BETWEEN_COLLECTIONS = 500 * SECONDS_BETWEEN_COLLECTIONS


def _as_watched(manifest):
    manifest["metadata"] |= {"uid": manifest["metadata"]["name"], "resourceVersion": "1"}
    return msgspec.json.encode(manifest)


async def _measure(options):
    replica, rng = World().start_filter().replica, random.Random(options.seed)
    names, cache = [f"n{i:05}" for i in range(options.nodes)], replica.cache
    await cache.synced.wait()
    gc.freeze()

    def add_node(name):
        cache.nodes._see(_as_watched(cases.h100s(name)))

    def add_pod(number):
        cache.pods._see(_as_watched(running_pod(names[number % len(names)], rng, number // len(names) % 8)))

    def turn_away(_):
        manifest = pod_json(gpu(8, rng.randrange(81000, 81900)))
        cache.pods._see(_as_watched(manifest))
        replica.extender.filter(msgspec.convert(manifest, Pod), names)

    for what, change, items in (
        ("nodes come", add_node, names),
        ("pods are bound", add_pod, range(len(names) * options.tenants)),
        ("pods are refused", turn_away, range(options.waiting)),
    ):
        pauses = []
        for count, item in enumerate(items, 1):
            change(item)
            await asyncio.sleep(0)
            if count % _CHANGES_BETWEEN_COLLECTIONS == 0 or count == len(items):
                pauses.append(collect())
        print(f"    {len(items):7} {what:20} longest pause {1e3 * max(pauses):5.1f} ms", flush=True)
    print(f"    all frozen objects are collected: pause {1e3 * collect_frozen():5.1f} ms", flush=True)
    gc.unfreeze()


async def run(options):
    await asyncio.to_thread(virtual_time.run, _measure(options))
