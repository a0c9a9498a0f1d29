"""Moves: `python -m tests.benchmarks.moves PART`.

plan    the processor time of one plan, and of its longest step, in one process
exact   how often a plan is as cheap as brute force finds, on small random clusters
gangs   how soon gangs run that need pods moved, on a real control plane with its Deployment controller
openb   the waits of multi-card pods on the openb trace, with and without moves (needs --data)
"""

import argparse
import asyncio
import gc
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median, quantiles

import uvloop

from hami_cli.config import load_vendors
from hami_cli.simulate.inputs import read_inputs, resample
from hami_cli.simulate.moves import DefragSettings
from hami_cli.simulate.study import parse_policy, run_all
from hami_cli.simulate.teams import lost_percent
from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.manifests import nvidia
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import play_device_plugins
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import run_one
from tests.benchmarks.subjects import in_parallel
from tests.insight.lab import node, template
from tests.support.cheapest_moves import compare_with_brute_force
from tests.support.moves import MOVABLE, Movers
from tests.support.scheduling import CARD_MEMORY


def _timed(steps):
    """Returns the result, the milliseconds in all, and those of the longest step."""
    times = []
    while True:
        began = time.thread_time()
        finished = run_one(steps)
        times.append(1000 * (time.thread_time() - began))
        if finished:
            return finished.result, sum(times), max(times)


def plan(options):
    def fleet(size_of, pods_on_a_card=1):
        cluster, rng = Movers({f"n{i}": 8 for i in range(options.nodes or 1000)}), random.Random(1)
        for name in cluster.ledger.nodes:
            for number in range(8 * pods_on_a_card):
                cluster.run(f"{name}-pod-{number}", f"{name}-{number % 8}", size_of(rng), cpu=1)
        gc.collect(), gc.freeze()  # The filter does that too.
        return cluster

    scattered, stuck = fleet(lambda rng: rng.randrange(1000, 7000)), fleet(lambda rng: rng.randrange(5001, 9000))
    crowded = fleet(lambda rng: rng.randrange(1000, 3000), pods_on_a_card=3)
    cases = {
        "a whole card": lambda: scattered.steps_for(CARD_MEMORY),
        "8 whole cards": lambda: scattered.steps_for(CARD_MEMORY, cards=8),
        "8 whole cards, 3 pods on each card": lambda: crowded.steps_for(CARD_MEMORY, cards=8),
        "a gang of 10 whole cards": lambda: scattered.steps_for(CARD_MEMORY, members=10),
        "a gang of 10 whole nodes": lambda: scattered.steps_for(CARD_MEMORY, cards=8, members=10),
        "no pod has a destination": lambda: stuck.steps_for(CARD_MEMORY),
        "hami defrag, up to 2,000 moves": lambda: scattered.steps_to_vacate(
            lambda planner: planner.defragment(nodes_only=False), 2000
        ),
    }
    print(f"{'':36} moves  first, ms  median of 5, ms  longest step, ms")
    for name, steps in cases.items():
        plans, totals, longest = zip(*(_timed(steps()) for _ in range(1 if "defrag" in name else 5)), strict=True)
        moves = len(plans[0].moves) if plans[0] else 0
        print(f"{name:36} {moves:5} {totals[0]:10.0f} {median(totals):16.0f} {max(longest):17.1f}", flush=True)


def exact(_):
    for what, members, clusters in ("one pod", 1, 3000), ("a gang of two", 2, 1000):
        outcomes = [compare_with_brute_force(seed, members) for seed in range(clusters)]
        solvable = [(cost, best) for cost, best in outcomes if best]
        cheapest, missed = sum(cost == best for cost, best in solvable), sum(not cost for cost, _ in solvable)
        print(f"{what}: of {len(solvable)} clusters with a plan, {cheapest} get the cheapest, and {missed} none")


async def _gangs(options):
    names, size = [f"n{i:04}" for i in range(options.nodes or 500)], 10
    async with open_cluster() as cluster:
        await start_hami(cluster, flags={"scheduler-filter": ["--defrag=move", "--defrag-after=0"]})
        await cluster.start_controller_manager("--kube-api-qps=500", "--kube-api-burst=1000")
        await in_parallel(cluster.create, (node(name, cards=8, custominfo={"lockFree": True}) for name in names))
        play_device_plugins(cluster, set(names))
        ready, created = {"small": set(), "gang": set()}, set()

        def put(pod):
            kind, name = pod.metadata.name.partition("-")[0], pod.metadata.name
            created.update([name] if kind == "small" else [])
            (ready[kind].add if pod.is_ready and not pod.metadata.deletion_timestamp else ready[kind].discard)(name)

        cluster.spawn(Watch(cluster.api, path_of("pods"), Pod, put, lambda pod: ready["small"].discard(pod.name)).run())

        def deployment(name):
            pods = template(nvidia())
            pods["metadata"] = {"labels": {"app": name}, "annotations": MOVABLE | {pod_keys.NODE_POLICY: "spread"}}
            spec = {"selector": {"matchLabels": {"app": name}}, "template": pods}
            metadata = {"name": f"small-{name}", "namespace": "default"}
            return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}

        await in_parallel(cluster.create, map(deployment, names))
        await cluster.until("a pod on each node", lambda: len(ready["small"]) == len(names), 900)
        assert len({pod["spec"]["nodeName"] for pod in (await cluster.pods()).values()}) == len(names)
        await asyncio.sleep(5)

        def member(number):
            gang = {
                "labels": {pod_keys.POD_GROUP: f"g{number // size}"},
                "annotations": {pod_keys.POD_GROUP_SIZE: str(size)},
            }
            return manifests.pod(f"gang-{number}", nvidia(8), **gang)

        began, members = time.monotonic(), options.gangs * size
        await in_parallel(cluster.create, map(member, range(members)))
        await cluster.until("the gangs to run", lambda: len(ready["gang"]) == members, 900)
        print(
            f"{time.monotonic() - began:.1f} s from the first pod's creation until {options.gangs} gangs of {size} run"
        )
        await cluster.until("the replacements to be Ready", lambda: len(ready["small"]) == len(names), 900)
        print(f"{time.monotonic() - began:.1f} s until the {len(created) - len(names)} pods that moved are Ready too")


def openb(options):
    vendors, files = load_vendors(""), ("node_list_gpu_node", f"pod_list_{options.workload}")
    nodes, pods = ([str(options.data / f"openb_{name}.csv")] for name in files)
    [fleet], rows = read_inputs(nodes, pods, vendors, "", [])
    fleet = replace(fleet, nodes=fleet.nodes[options.every - 2 :: options.every])  # As `awk 'NR%8==0'` picks them.
    print("seed  moves  multi-card pods: mean wait, s    95%  all pods: mean wait, s  work lost  allocated")
    for seed in options.seeds:
        jobs = resample(rows, fleet, vendors, options.load, options.hours, seed)
        for defrag in (None, DefragSettings(options.after)):
            [run] = run_all([fleet], [parse_policy("binpack/spread")], jobs, vendors, departures=True, defrag=defrag)
            outcome = run.outcome
            waits = [wait for place, wait in zip(outcome.places, outcome.waits, strict=True) if place and place[1][1:]]
            print(
                f"{seed:4} {outcome.moves or 0:6} {mean(waits):30.0f} {quantiles(waits, n=20)[-1]:6.0f} "
                f"{run.waits['mean']:23.1f} {lost_percent(run.teams):9.2f}% {outcome.allocated_percent:9.2f}%",
                flush=True,
            )


def main():
    parts = {"plan": plan, "exact": exact, "gangs": lambda options: uvloop.run(_gangs(options)), "openb": openb}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--nodes", type=int, help="of 8 cards each; 1,000 for plan and 500 for gangs")
    parser.add_argument("--gangs", type=int, default=41)
    parser.add_argument("--data", type=Path, help="the folder with the trace's CSV files")
    parser.add_argument("--workload", default="default")
    parser.add_argument("--every", type=int, default=8, help="take every Nth node of the fleet, from 2 up")
    parser.add_argument("--load", type=float, default=90)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--after", type=float, default=DefragSettings().after, help="seconds, as --defrag-after")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    if options.part == "openb" and not options.data:
        parser.error("openb needs --data")
    parts[options.part](options)


if __name__ == "__main__":
    main()
