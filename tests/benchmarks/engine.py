"""The engine alone, with no cluster: `python -m tests.benchmarks.engine [PATTERN] [--nodes N] [--json]`.

It prints each case's median and worst processor time, so it is of some use on a busy machine too.
"""

import argparse
import gc
import json
import random
import re
import statistics
from time import thread_time

import msgspec

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from tests.benchmarks import cases
from tests.support.builders import as_node, gpu, pod, quota
from tests.support.fake_cluster import FakeCluster

PREEMPTORS = {
    "preemption, a slice": lambda rng: pod(gpu(1, rng.randrange(20000, 60000), 30)),
    "preemption, a card": lambda rng: pod(gpu(1, None, 100)),
    "preemption, four cards": lambda rng: pod(gpu(4, None, 100)),
    "preemption, two containers": lambda rng: pod(gpu(1, 60000, 30), gpu(2, 50000, 30)),
}


def time_filters(case, names, calls, seed):
    nodes, rng = [as_node(case.node(name)) for name in names], random.Random(seed)
    cluster = FakeCluster(*nodes, quotas=[quota(case.quota, namespace="limited")])
    ledger, workload = cluster.ledger, WorkloadStats(cluster.ledger, cluster.vendors)
    placer = Placer(ledger, workload)

    def place(new, offered):
        pod_request, constraints = cluster.vendors.read_pod_request(new), cluster.vendors.read_constraints(new)
        workload.expect(new.metadata.uid, pod_request)
        placement = finish(placer.place(pod_request, offered, constraints, with_refusals=True)).placement
        if placement:
            ledger.book(new.metadata.uid, placement.booking(new.metadata.name, constraints.host, constraints.info))

    for running_pod, name in cases.running_pods(case, names, seed):
        place(msgspec.convert(running_pod, Pod), [name])
    gc.freeze()
    for _ in range(calls):
        new, offered = msgspec.convert(case.probe(rng), Pod), rng.sample(names, len(names))
        began = thread_time()
        place(new, offered)
        yield thread_time() - began


def time_preemptions(preemptor, names, calls, seed):
    """On cards that two to four pods of three priorities fill."""
    cluster, rng = FakeCluster(*map(cases.h100s, names)), random.Random(seed)
    running_pods = RunningPods(cluster.ledger)
    for name, card in ((name, card) for name in names for card in range(8)):
        for _ in range(sharing := rng.randrange(2, 5)):
            meta = cluster.hold(f"{name}-{card}", rng.randrange(70000, 81920) // sharing, 20).metadata
            running_pods.put(RunningPod("default", meta.name, meta.uid, name, rng.randrange(3)))
    planner = VictimPlanner(running_pods)
    gc.freeze()
    for _ in range(min(calls, 10)):
        pending_pod = PendingPod("preemptor", "", cluster.vendors.read_pod_request(preemptor(rng)), names)
        began = thread_time()
        with Draft(cluster.ledger) as draft:
            assert finish(planner.plan(draft, [pending_pod], 1, 10, 0)).victims
        yield thread_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="one object of medians, in seconds")
    arguments = parser.parse_args()
    names, medians = [f"n{i}" for i in range(arguments.nodes)], {}
    for name, case in (cases.CASES | PREEMPTORS).items():
        if re.search(arguments.pattern, name):
            timer = time_preemptions if name in PREEMPTORS else time_filters
            seconds = list(timer(case, names, arguments.calls, arguments.seed))
            medians[name] = statistics.median(seconds)
            if not arguments.json:
                print(f"{name:32} p50 {medians[name] * 1e3:7.2f} ms   worst {max(seconds) * 1e3:7.2f} ms", flush=True)
            gc.unfreeze()
    if arguments.json:
        print(json.dumps(medians))


if __name__ == "__main__":
    main()
