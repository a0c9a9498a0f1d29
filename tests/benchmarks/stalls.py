"""How long a filter call takes while the filter is busy with something else."""

import asyncio
import itertools
import random
import signal
import statistics
from time import monotonic

import aiohttp

from hami_lab.cluster import open_cluster
from hami_sdk.kube.api import path_of
from tests.benchmarks import cases
from tests.benchmarks.fleet import create_fleet, storable
from tests.benchmarks.latency import first_placement
from tests.benchmarks.subjects import in_parallel, running, timed_post, timed_posts
from tests.support.builders import gpu, pod_json

_SECONDS_BETWEEN_CALLS = 0.02
_SECONDS_OF_CHURN = 10


class Scene:
    def __init__(self, cluster, subject, names, probes, options):
        self._cluster, self._filter, self._names, self._probes = cluster, subject.filter, names, probes
        self._options, self._rng, self._ending = options, random.Random(options.seed), iter(names)

    async def during(self, title, work, *, is_placing=True):
        began, busy, seconds = monotonic(), asyncio.create_task(work), []
        async with aiohttp.ClientSession() as session:
            for probe in itertools.takewhile(lambda _: not busy.done(), itertools.cycle(self._probes)):
                body = {"Pod": probe, "NodeNames": self._names}
                took, reply = await timed_post(session, f"{self._filter.url}/filter", body)
                assert reply["NodeNames"] or not is_placing, reply["Error"]
                seconds.append(1e3 * took)
                await asyncio.sleep(_SECONDS_BETWEEN_CALLS)
        await busy
        p50, p99 = statistics.median(seconds), sorted(seconds)[len(seconds) * 99 // 100]
        times = f"p50 {p50:5.1f} ms   p99 {p99:5.1f} ms   worst {max(seconds):5.1f} ms"
        print(f"    {title:44} {times}   over {monotonic() - began:.0f} s", flush=True)

    async def scrape(self):
        async with aiohttp.request("GET", self._filter.metrics_url) as reply:
            assert sum([len(piece) async for piece in reply.content.iter_any()]) > 1000 * len(self._names)

    async def change_every_node(self):
        label = {"seed": str(self._options.seed)}

        async def relabel(name):
            await self._cluster.api.call("PATCH", path_of("nodes", name=name), {"metadata": {"labels": label}})

        await in_parallel(relabel, self._names)

    async def turn_away(self, count, **spec):
        pods = [storable(pod_json(gpu(8, self._rng.randrange(81000, 81900))), **spec) for _ in range(count)]
        for pod in await in_parallel(self._cluster.create, pods):
            ((_, reply),) = await timed_posts(f"{self._filter.url}/filter", [{"Pod": pod, "NodeNames": self._names}])
            assert not reply["NodeNames"]

    async def end_pods(self):
        """Each makes the filter think again about the pods that wait."""
        for _ in range(10 * _SECONDS_OF_CHURN):
            await self._cluster.delete_pods(f"{next(self._ending)}-0")
            await asyncio.sleep(0.1)

    async def outlive_its_watches(self):
        """A restarted API server knows no earlier changes. The filter is paused until it is back."""
        cluster, process = self._cluster, self._filter.process
        process.send(signal.SIGSTOP)
        await cluster.add_namespace(f"later-{self._options.seed}")
        await cluster.processes["kube-apiserver"].kill()
        await cluster.processes["kube-apiserver"].start()
        await cluster.api_server_ready(1200)
        process.send(signal.SIGCONT)

    async def finish_relist(self):
        log = self._filter.process.log
        await self._cluster.until("a new list of the pods", lambda: "listed /api/v1/pods again" in log(), 1200)


async def measure(cluster, names, options):
    rng = random.Random(options.seed)
    probes = await in_parallel(cluster.create, [storable(cases.CASES["fits"].probe(rng)) for _ in range(20)])
    began = monotonic()
    async with running(cluster, "ours") as subject:
        await first_placement(subject, probes[0], names[-1])
        size = f"{len(names)} nodes, {len(names) * options.tenants} pods"
        print(f"  {size}: first placement after {monotonic() - began:.1f} s, {subject.resident_mib} MiB", flush=True)
        scene = Scene(cluster, subject, names, probes, options)
        await scene.during("nothing else", asyncio.sleep(5))
        await scene.during("the first scrape", scene.scrape())
        await scene.during("a later scrape", scene.scrape())
        await scene.during("every node changes", scene.change_every_node())
        await scene.turn_away(options.waiting)
        await scene.during(f"{options.waiting} pods wait while others end", scene.end_pods())
        await scene.turn_away(20, priorityClassName="high")
        await scene.during("and victims are sought for 20 more", scene.end_pods())
        await scene.outlive_its_watches()
        # The server may have been restored, so the filter places nothing until it has listed again.
        await scene.during("and everything is listed again", scene.finish_relist(), is_placing=False)
        print(f"  at the end: {subject.resident_mib} MiB")


async def run(options):
    async with open_cluster() as cluster:
        high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
        await cluster.create(high)
        await measure(cluster, await create_fleet(cluster, options), options)
