"""`explain`, `top` and the dashboard at 5,000 nodes of 8 nearly full cards, and what they cost the filter meanwhile.

Usage: python -m tests.benchmarks.insight
"""

import asyncio
import json
import random
import sys
import time
from contextlib import suppress

import aiohttp
import numpy as np

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect
from hami_cli.insight.dashboard import serve_dashboard
from hami_cli.insight.fleet_cache import FleetCache
from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.manifests import container, nvidia
from hami_lab.process import run
from hami_lab.services import start_service
from tests.insight.browser import CHROMIUM, open_page
from tests.support.builders import nvidia_json, pod_json

NAMES = [f"node-{number:04}" for number in range(5000)]
WAITING = {
    "memory": {"limits": nvidia(1, 9000, 10)},
    "whole-card": {"limits": nvidia(1, cores=100)},
    "four-cards": {"limits": nvidia(4, 9000, 30)},
    "selector": {"limits": nvidia(1, 1000), "annotations": {"nvidia.com/use-gputype": "H100"}},
    "two-containers": {"containers": [container(name, nvidia(1, 9000, 10)) for name in "ab"]},
    "fit-only-apart": {"containers": [container(name, nvidia(4, 6500, 10)) for name in "ab"]},
}
SCROLL = """(async () => {
  const view = document.getElementById("viewport"), times = [];
  for (let i = 0, last = await new Promise(requestAnimationFrame); i < 200; i++) {
    view.scrollTop += 120;
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
})()"""


async def fill(cluster):
    rng, few_at_once = random.Random(1), asyncio.Semaphore(16)

    async def add(name):
        memory = rng.choice([24576, 40960, 81920])
        made = nvidia_json(name, 8, memory)
        grant = "".join(f"{name}-{i},NVIDIA,{memory - rng.randrange(7801)},{rng.randrange(20, 90)}:" for i in range(8))
        held = {"hami.io/vgpu-devices-allocated": f"{grant};"}
        async with few_at_once:
            await cluster.create(
                manifests.node(name, made["status"]["capacity"], annotations=made["metadata"]["annotations"])
            )
            await cluster.create(manifests.pod(f"on-{name}", nvidia(8), annotations=held, nodeName=name))

    await asyncio.gather(*map(add, NAMES))
    return [
        await cluster.create(manifests.pod(name, schedulerName="hami-scheduler", **how))
        for name, how in WAITING.items()
    ]


async def timed(work, times):
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        await work()
        taken.append(1000 * (time.perf_counter() - start))
    return taken


def report(what, times, baseline=None):
    median, tail = np.percentile(times, [50, 99])
    ratio = f"  ({median / np.median(baseline):.2f}x, {tail / np.percentile(baseline, 99):.2f}x)" if baseline else ""
    print(f"{what:46} median {median:7.1f} ms   p99 {tail:7.1f} ms{ratio}", flush=True)


async def beside(work, measurement):
    async def repeat():
        while True:
            await work()

    repeating = asyncio.create_task(repeat())
    try:
        return await measurement
    finally:
        repeating.cancel()
        with suppress(asyncio.CancelledError):
            await repeating


async def main():
    async with open_cluster() as cluster, aiohttp.ClientSession() as session:
        waiting, target = await fill(cluster), Target(filter_address=cluster.address())
        service = await start_service(cluster, "scheduler-filter", f"--grpc-bind={target.filter_address}")
        await service.ready()

        def filtering(pod):
            body = json.dumps({"Pod": pod, "NodeNames": NAMES})

            async def call():
                async with session.post(f"{service.url}/filter", data=body) as reply:
                    await reply.read()

            return call

        place = filtering(pod_json(nvidia(1, 100, 1), schedulerName="hami-scheduler"))
        report("filter alone", alone := await timed(place, 500))
        for pod in waiting:
            await filtering(pod)()
        report("filter while remedies are worked out", await timed(place, 500), alone)

        async def told():
            return any(event["reason"] == "Remedy" for event in await cluster.events(list(WAITING)[-1]))

        await cluster.until("every remedy", told)
        async with connect(target) as client:
            for name in WAITING:
                report(f"explain {name}", await timed(lambda n=name: client.explain("default", n), 9))
            for what, work in {
                "explain": lambda: client.explain("default", "whole-card"),
                "reading all cards": lambda: FleetCache(client, "").refresh(),
            }.items():
                report(f"filter beside {what}, nonstop", await beside(work, timed(place, 500)), alone)
        command = [sys.executable, "-c", "from hami_cli.main import main; main()"]
        for words in ("--help", "explain default/memory", "top nodes", "top cards"):
            flags = [f"--filter-address={target.filter_address}"] * (words != "--help")
            report(f"hami {words}", await timed(lambda w=words, f=flags: run(*command, *w.split(), *f), 3))
        if CHROMIUM:
            async with serve_dashboard(target) as address, open_page(cluster, address) as page:
                report("page: first drawn", await timed(lambda: page.until_text("#shown", "5,000"), 1))
                report("page: time between frames while scrolling", await page.value(SCROLL))
                typed = iter(["node", "node-4", "node-49", "a100", "on-node-0001"] * 2)
                report("page: a search", await timed(lambda: page.type("#search", next(typed)), 10))


if __name__ == "__main__":
    asyncio.run(main())
