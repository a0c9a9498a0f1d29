"""How long Allocate takes, and what the node agent and the NVIDIA plugin cost while nothing happens.

Usage: python -m tests.benchmarks.node [--kubelet | --everything]

The simulated kubelet times each call. With --kubelet (as root) the figures are the real kubelet's own histogram,
taken while it also starts the containers. With --everything, the agent reports usage and the node serves DRA claims.
"""

import asyncio
import itertools
import os
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from hami_lab import claims, manifests
from hami_lab.cluster import open_cluster
from hami_lab.machine.machine import open_machine
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from hami_lab.workspace import cancel
from hami_sdk.kube.api import path_of

ROUNDS, PODS, IDLE_SECONDS = 5, 40, 60


async def fill(cluster, prefix, at_once):
    names = [f"{prefix}-{index}" for index in range(PODS)]
    for batch in [names] if at_once else [[name] for name in names]:
        await asyncio.gather(*(cluster.create(manifests.pod(n, manifests.nvidia(1, 2000, 10))) for n in batch))
        for name in batch:
            await cluster.until_pod(name, "Running")


async def time_writes(cluster, seconds):
    """Each Allocate holds one such write, so it is the floor. It runs beside them, to meet the same API server."""
    await cluster.create(manifests.pod("probe", schedulerName="none"))
    for count in itertools.count():
        began = time.perf_counter()
        await cluster.api.annotate(path_of("pods", "default", "probe"), {"count": str(count)})
        seconds.append(time.perf_counter() - began)
        await asyncio.sleep(0.03)


def report(what, seconds, floor):
    (p50, p99), (write_p50, write_p99) = (np.percentile(each, [50, 99]) * 1000 for each in (seconds, floor))
    print(
        f"{what:28} p50 {p50:5.1f} ms   p99 {p99:5.1f} ms   ({len(seconds)} calls)\n"
        f"{'  one write meanwhile':28} p50 {write_p50:5.1f} ms   p99 {write_p99:5.1f} ms   "
        f"(Allocate takes {p50 / write_p50:.1f}x and {p99 / write_p99:.1f}x)"
    )


async def time_with_simulated_kubelet(cluster, node):
    for at_once, what in enumerate(["Allocate, pod after pod", f"Allocate, {PODS} pods at once"]):
        calls, writes = [], []
        for number in range(ROUNDS):
            await cluster.delete_pods()
            writing = asyncio.create_task(time_writes(cluster, writes))
            await fill(cluster, f"pod-{at_once}-{number}", at_once)
            await cancel(writing)
            calls += [each.seconds for each in node.host.devices.allocations]
        report(what, calls, writes)


async def time_with_real_kubelet(cluster, node):
    before = {}
    for at_once, what in enumerate(["pod after pod", f"{PODS} pods at once"]):
        await cluster.delete_pods()
        await asyncio.sleep(10 * at_once)  # for their containers to go
        await fill(cluster, f"pod-{at_once}", at_once)
        text = (await cluster.api.call("GET", f"{path_of('nodes', name=node.name)}/proxy/metrics")).decode()
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        name = "kubelet_device_plugin_alloc_duration_seconds_bucket"
        counts = {float(sample.labels["le"]): sample.value for sample in samples if sample.name == name}
        within = (f"{counts[s] - before.get(s, 0):.0f} within {s * 1000:.0f} ms" for s in (0.025, 0.05, 0.1, 0.25, 1))
        print(f"Allocate, {what}: of {PODS} calls, {', '.join(within)}")
        before = counts


def proc_file(service, name):
    """On the real kubelet's machine the service is the child of what was started."""
    pid = service.process.pid
    pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip() or pid
    return Path(f"/proc/{pid}/{name}").read_text()


def memory_together(services):
    """The MiB that are the services' own, and the MiB of mapped files, where a part that both map counts once."""
    own, mapped = 0, Counter()
    for service in services:
        of_files = Counter()
        for words in map(str.split, proc_file(service, "smaps").splitlines()):
            if not words[0].endswith(":"):
                part = tuple(words[2:5])  # the offset, device and inode
            elif words[0] == "Rss:":
                of_files[part] += int(words[1])
            elif words[0] == "Anonymous:":
                of_files[part] -= int(words[1])
                own += int(words[1])
        mapped |= of_files
    return own / 1024, mapped.total() / 1024


def usage(service):
    """CPU seconds and resident MiB."""
    fields = proc_file(service, "stat").rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


async def add_pods_with_claims(cluster, node):
    await node.until_it_serves_claims()
    await cluster.delete_pods(*(f"pod-1-{ROUNDS - 1}-{index}" for index in range(PODS // 2)))
    for index in range(PODS // 2):
        await cluster.create(claim := claims.claim(f"claim-{index}", claims.exactly("2000Mi", 10)))
        await cluster.create(claims.pod_with(f"with-claim-{index}", claim))
        await cluster.until_pod(f"with-claim-{index}", "Running")


async def main(real_kubelet, everything):
    async with AsyncExitStack() as resources:
        machine = await resources.enter_async_context(open_machine()) if real_kubelet else None
        cluster = machine.cluster if machine else await resources.enter_async_context(open_cluster())
        hami = await start_hami(cluster, dra=everything)
        flags = {"agent_flags": [f"--filter-address={hami.filter_address}"], "plugin_flags": ["--dra"]}
        node = await add_nvidia_node(cluster, machine or "gpu-node", cards(8), **flags if everything else {})
        await (time_with_real_kubelet if machine else time_with_simulated_kubelet)(cluster, node)
        if everything:
            await add_pods_with_claims(cluster, node)

        services = {"node agent": node.agent, "NVIDIA plugin": node.plugin}
        await asyncio.sleep(5)
        before = {name: usage(service)[0] for name, service in services.items()}
        await asyncio.sleep(IDLE_SECONDS)
        for name, service in services.items():
            seconds, memory = usage(service)
            share = 100 * (seconds - before[name]) / IDLE_SECONDS
            print(f"{name + ', idle':28} {memory:.0f} MiB   {share:.2f}% of a core   ({PODS} pods on 8 cards)")
        own, mapped = memory_together(services.values())
        print(f"{'both together':28} {own + mapped:.0f} MiB   {own:.0f} of their own, and {mapped:.0f} of mapped files")


if __name__ == "__main__":
    asyncio.run(main("--kubelet" in sys.argv, "--everything" in sys.argv))
