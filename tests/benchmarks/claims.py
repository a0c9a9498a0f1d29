"""Pods with ready claims that are bound each second: kube-scheduler's own allocator, and then ours."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from time import monotonic

import msgspec

from hami_lab import claims
from hami_lab.cluster import open_cluster
from hami_lab.scheduling import claims_profile, extenders
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.claims import DRA_API
from hami_sdk.model.objects import Node, Pod
from hami_sdk.vendors.simulated_slices import slices_of
from tests.benchmarks.subjects import in_parallel, running
from tests.benchmarks.throughput import processor_seconds
from tests.faults.actors import VENDORS
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

_MAX_RUN_SECONDS = 120
# Each has its percentageOfNodesToScore. Ours looks at every node, and by default kube-scheduler stops at a sample.
_SUBJECTS = {"built-in, on all nodes": 100, "built-in, on its default sample": 0, "ours": 100}


async def _fill(cluster, options, scheduler):
    """Each claim is for a share of one card, by capacity, which both allocators understand."""
    rng = random.Random(options.seed)
    nodes = [nvidia_json(f"n{i:05}", 8, 81920, custominfo={"lockFree": True}) for i in range(options.nodes)]
    slices = [each for node in nodes for each in slices_of(msgspec.convert(node, Node), VENDORS)]
    ready = [claims.claim(f"c{i}", claims.exactly(f"{rng.randrange(1000, 12000)}Mi", 10)) for i in range(options.pods)]
    pods = [claims.pod_with(f"p{i}", claim, schedulerName=scheduler) for i, claim in enumerate(ready)]
    await in_parallel(cluster.create, [claims.device_class(), *map(as_manifest, nodes), *slices, *ready, *pods])


async def _note_binds(api, count, times):
    all_bound = asyncio.Event()

    def put(bound):
        times.setdefault(bound.metadata.uid, monotonic())
        if len(times) == count:
            all_bound.set()

    async with asyncio.TaskGroup() as tasks:
        watch = Watch(api, path_of("pods"), Pod, put, lambda _: None, fieldSelector="spec.nodeName!=")
        watching = tasks.create_task(watch.run())
        await all_bound.wait()
        watching.cancel()


async def _measure(options, is_ours, percentage):
    profile, times = claims_profile() if is_ours else {"schedulerName": "default-scheduler"}, {}
    async with open_cluster(claims.WITH_CAPACITY) as cluster, AsyncExitStack() as services:
        await _fill(cluster, options, profile["schedulerName"])
        config = {"clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 1000, "burst": 2000}}
        config["percentageOfNodesToScore"] = percentage
        if is_ours:
            subject = await services.enter_async_context(running(cluster, "ours", "--dra"))
            config["extenders"] = extenders(subject.filter.url, subject.binder.url, dra=True)
        await asyncio.sleep(2)
        before, noting = processor_seconds(cluster), asyncio.create_task(_note_binds(cluster.api, options.pods, times))
        await cluster.start_scheduler(profiles=[profile], **config)
        with suppress(TimeoutError):
            await asyncio.wait_for(noting, _MAX_RUN_SECONDS)
        after = processor_seconds(cluster)
        stored = (await cluster.read(path_of("resourceclaims", group=DRA_API)))["items"]
    assert sum("allocation" in claim.get("status", {}) for claim in stored) >= len(times) > 1
    # The time runs from the first Binding, which leaves out kube-scheduler's start.
    seconds = max(times.values()) - min(times.values())
    each = {part: 1e3 * (used - before.get(part, 0)) / len(times) for part, used in after.items()}
    return len(times), seconds, each


async def run(options):
    floor = None
    for name, percentage in _SUBJECTS.items():
        bound, seconds, each = await _measure(options, name == "ours", percentage)
        floor = floor or bound / seconds
        count = f"{bound} of {options.pods} pods in {seconds:.1f} s"
        print(f"    {name}: {count}: {bound / seconds:.0f} a second, {bound / seconds / floor:.1f}x the first")
        print("        processor ms for each pod:", ", ".join(f"{part} {ms:.1f}" for part, ms in each.items()))
