import asyncio
import os
import random
from contextlib import suppress
from pathlib import Path
from time import monotonic

from hami_lab.cluster import open_cluster
from hami_lab.manifests import nvidia, pod
from hami_lab.scheduling import SCHEDULER_NAME, extenders
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys
from tests.benchmarks.latency import first_placement
from tests.benchmarks.subjects import in_parallel, running
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

_MAX_RUN_SECONDS = 60
_SECONDS_TO_ALLOCATE = 0.02


async def _serve_pods(api, count, served, *, unlock):
    """Plays every node's plugin until that many pods are served."""
    seen, all_seen = set(), asyncio.Event()

    async def serve(bound):
        await asyncio.sleep(_SECONDS_TO_ALLOCATE)
        await api.annotate(path_of("pods", "default", bound.metadata.name), {keys.BIND_PHASE: "success"})
        if unlock:
            await api.annotate(path_of("nodes", name=bound.spec.node_name), {keys.NODE_LOCK: None})
        served.append(monotonic())

    def put(bound):
        if bound.metadata.uid not in seen:
            seen.add(bound.metadata.uid)
            tasks.create_task(serve(bound))
        if len(seen) == count:
            all_seen.set()

    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(
            Watch(api, path_of("pods"), Pod, put, seen.discard, fieldSelector="spec.nodeName!=").run()
        )
        await all_seen.wait()
        watching.cancel()


def processor_seconds(cluster):
    pids = {name: process.pid for name, process in cluster.processes.items()} | {"the nodes": os.getpid()}
    stats = {name: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for name, pid in pids.items()}
    return {name: (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for name, stat in stats.items()}


async def run(options):
    names, floor = [f"n{i:05}" for i in range(options.nodes)], None
    for name in options.subjects:
        rng, served = random.Random(options.seed), []
        async with open_cluster() as cluster:
            nodes = [nvidia_json(node, 8, 81920, custominfo={"lockFree": not options.locked}) for node in names]
            await in_parallel(cluster.create, map(as_manifest, nodes))
            queue = [
                pod(f"p{i}", nvidia(1, rng.randrange(1000, 12000), 10), schedulerName=SCHEDULER_NAME)
                for i in range(options.pods)
            ]
            first, *_ = await in_parallel(cluster.create, queue)
            async with running(cluster, name, hami_binary=options.hami) as subject:
                await first_placement(subject, first, names[-1])
                await asyncio.sleep(20 if name == "hami" else 2)
                began, before = monotonic(), processor_seconds(cluster)
                client = {"kubeconfig": str(cluster.kubeconfig), "qps": 1000, "burst": 2000}
                await cluster.start_scheduler(
                    [SCHEDULER_NAME],
                    extenders=extenders(subject.filter.url, subject.binder.url),
                    clientConnection=client,
                )
                with suppress(TimeoutError):
                    serving = _serve_pods(cluster.api, options.pods, served, unlock=options.locked or name == "hami")
                    await asyncio.wait_for(serving, _MAX_RUN_SECONDS)
                seconds, after = monotonic() - began, processor_seconds(cluster)
        rate = len(served) / seconds
        floor = floor or rate
        count = f"{len(served)} of {options.pods} pods in {seconds:.1f} s"
        print(f"    {name:5} {count}: {rate:.0f} a second, {rate / floor:.0%} of null", flush=True)
        each = {part: 1e3 * (used - before.get(part, 0)) / len(served) for part, used in after.items()}
        print("          processor ms for each pod:", ", ".join(f"{part} {ms:.1f}" for part, ms in each.items()))
