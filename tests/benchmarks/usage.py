"""What measuring costs, and how soon an overrun ends.

Usage: python -m tests.benchmarks.usage [PART...]

agent      the CPU of the agent and the plugin with 80 working containers on simulated cards, scraped every 15 s
kubelet    the same with real processes under the real kubelet, and then an overrun with the default times (as root)
filter     what a report costs the filter, and its longest step in a scrape, at 5,000 nodes with 40 pods each
"""

import asyncio
import sys
import time

import uvloop

from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from hami_sdk.proto.usage_report_pb2 import UsageReport
from tests.benchmarks.node import usage
from tests.faults.world import World
from tests.kubelet.measured_node import open_measured_node
from tests.support.builders import gpu, pod
from tests.support.virtual_time import run as run_simulated

CONTAINERS, SECONDS, SECONDS_BETWEEN_SCRAPES = 80, 60, 15
NODES, CARDS, PODS_ON_A_CARD = 5000, 8, 5


async def print_costs(node):
    services = {"node agent": node.agent, "NVIDIA plugin": node.plugin}
    await asyncio.sleep(10)
    before, began = {name: usage(service)[0] for name, service in services.items()}, time.monotonic()
    for _ in range(SECONDS // SECONDS_BETWEEN_SCRAPES):
        measured = (await node.agent.metrics()).count("\nhami_container_driver_busy_ratio{")
        await asyncio.sleep(SECONDS_BETWEEN_SCRAPES)
    for name, service in services.items():
        seconds, memory = usage(service)
        share = (seconds - before[name]) / (time.monotonic() - began)
        print(f"{name:14} {memory:.0f} MiB   {share:.2%} of a core   ({measured} containers measured)")


async def agent():
    async with open_cluster() as cluster:
        hami = await start_hami(cluster)
        node = await add_nvidia_node(cluster, "n1", cards(8), agent_flags=[f"--filter-address={hami.filter_address}"])
        uses = {"hami.io/simulate-usage": "memory=900,busy=5"}
        for number in range(CONTAINERS):
            await cluster.create(manifests.pod(f"p{number}", manifests.nvidia(1, 1000), annotations=uses))
        for number in range(CONTAINERS):
            await cluster.until_pod(f"p{number}", "Running")
        await print_costs(node)


async def kubelet():
    async with open_measured_node(slots=CONTAINERS // 4) as node:
        names = [f"p{number}" for number in range(CONTAINERS)]
        for number, name in enumerate(names):
            await node.create_pod(name, 1000, card=number % 4)
        for number, name in enumerate(names):
            await node.until_running(name, card=number % 4)
        await node.use(**dict.fromkeys(names, (900, 5)))
        await print_costs(node.node)

        await node.use(p0=(5000, 5))  # Its card has 4,576 MiB that are not booked.
        await node.event("p0", "MemoryOverShare")
        await asyncio.sleep(30)
        print(f"30 s after the event about a harmless overrun, {len(await node.cluster.pods())} pods run")
        for name, how in ("p0", "had long been over its share"), ("p1", "had kept to its share"):
            await node.use(**{name: (7000, 5)})
            began = time.monotonic()

            async def is_gone(name=name):
                return name not in await node.cluster.pods()

            await node.cluster.until(f"{name} to be gone", is_gone)
            print(f"a pod that {how} was gone {time.monotonic() - began:.0f} s after it took its neighbours' memory")
        print(f"{len(await node.cluster.pods())} pods run")


async def filter_costs():
    world, reports = World(), []
    for number in range(NODES):
        world.add_node(f"n{number}", CARDS, 40_000)
    replica = world.start_filter().replica
    await asyncio.sleep(5)
    for number in range(NODES):
        reports.append(report := UsageReport(node=f"n{number}"))
        for index in range(CARDS):
            card = report.cards.add(id=f"n{number}-{index}", memory=40_000, is_exact=True)
            for _ in range(PODS_ON_A_CARD):
                grant = {"hami.io/vgpu-devices-allocated": f"{card.id},NVIDIA,4000,10:;"}
                bound = pod(gpu(1, 4000), annotations=grant, nodeName=report.node)
                replica.cache._put_pod(bound)
                meta = bound.metadata
                card.pods.add(uid=meta.uid, namespace="default", name=meta.name, memory=3000, idle_seconds=60)
    for what in "nothing unbooked", "a foreign process on every card":
        began = time.thread_time()
        intervals = [replica.usage.tracker.take(report) for report in reports]
        each = (time.thread_time() - began) / NODES
        part = each * NODES / intervals[-1]
        print(f"{what}: {each * 1000:.2f} ms a report, every {intervals[-1]:g} s: {part:.1%} of a core")
        for card in (card for report in reports for card in report.cards):
            card.foreign_memory, card.foreign_processes = 1000, "miner"
    steps, began = [], time.thread_time()
    async for _ in replica.usage.accounting.render():
        steps.append(time.thread_time() - began)
        began = time.thread_time()
    pods = NODES * CARDS * PODS_ON_A_CARD
    print(f"the counters of {pods:,} pods: {sum(steps):.2f} s, in steps of up to {max(steps) * 1000:.0f} ms")


PARTS = {"agent": lambda: uvloop.run(agent()), "kubelet": lambda: asyncio.run(kubelet())}
PARTS["filter"] = lambda: run_simulated(filter_costs())

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}")
        PARTS[part]()
