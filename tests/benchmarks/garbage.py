"""How long a full garbage collection holds up the filter, once every pod and node has come since it started.

The filter's real logic runs in this process, because nothing outside it can make it collect.
"""

import asyncio
import gc
import random
from time import thread_time

import msgspec

from hami_sdk.core.objects import Node, Pod
from tests.benchmarks import cases
from tests.benchmarks.fleet import running_pod
from tests.faults.world import World
from tests.support import virtual_time
from tests.support.builders import gpu, pod_json


def _collect(title):
    gc.collect()  # the first pass finds out what later ones can skip
    began = thread_time()
    gc.collect()
    print(f"    {title:44} {1e3 * (thread_time() - began):5.1f} ms", flush=True)


def _as_watched(manifest, shape):
    manifest["metadata"] |= {"uid": manifest["metadata"]["name"], "resourceVersion": "1"}
    return msgspec.json.decode(msgspec.json.encode(manifest), type=shape)


async def _measure(options):
    replica, rng = World().start_filter().replica, random.Random(options.seed)
    names, mirror = [f"n{i:05}" for i in range(options.nodes)], replica.mirror
    await mirror.filled.wait()
    gc.freeze()
    for name in names:
        mirror.nodes._see(_as_watched(cases.h100s(name), Node))
        for number in range(options.tenants):
            mirror.pods._see(_as_watched(running_pod(name, rng, number % 8), Pod))
    _collect(f"{len(names)} nodes, {len(mirror.ledger.charges)} pods")
    for _ in range(options.waiting):
        manifest = pod_json(gpu(8, rng.randrange(81000, 81900)))
        mirror.pods._see(_as_watched(manifest, Pod))
        replica.extender.filter(_as_watched(manifest, Pod), names)
        await asyncio.sleep(0)
    _collect(f"and {len(replica.desk.waiting.by_uid)} that wait")
    gc.unfreeze()


async def run(options):
    await asyncio.to_thread(virtual_time.run, _measure(options))
