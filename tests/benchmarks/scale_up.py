"""One review of the waiting pods for an autoscaler, at 5,000 nodes: its processor time, and its longest step.

Usage: python -m tests.benchmarks.scale_up
"""

import gc
from time import thread_time

from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.model.steps import run_one
from hami_sdk.scheduling.scale_up.review import ScaleUpReview
from hami_sdk.scheduling.scale_up.totals import NodeTotals
from tests.support.backends import VENDORS
from tests.support.builders import gpu, nvidia_node, pod
from tests.support.scheduling import Scenario

NODES, CARDS, MEMORY = 5000, 8, 40960
CASES = {
    "1 pod": [[gpu(1, 20000)]],
    "5,000 equal pods": [[gpu(1, 20000)]] * 5000,
    "5,000 percentages": [[gpu(1, percent=50)]] * 5000,
    "1,000 different pods": [[gpu(1, 20000 + number)] for number in range(1000)],
    "1,000 different pods that fit no sum": [[gpu(1, 400_000 + number)] for number in range(1000)],
    "64 different containers": [[gpu(1, 11000 + number) for number in range(64)]],
}


def fragmented_cluster():
    """Each card has 10,000 MiB left."""
    scenario = Scenario({}, {}, cpu_time=thread_time)
    totals, instance_types = NodeTotals(scenario.ledger, VENDORS), {}
    for number in range(NODES):
        node = nvidia_node(name := f"n{number}", CARDS, MEMORY)
        node.status.allocatable |= {"nvidia.com/gpumem": CARDS * MEMORY, "nvidia.com/gpucores": CARDS * 100}
        scenario.ledger.put_node(node)
        instance_types[name] = f"type-{number % 20}"
        shares = "".join(f"{name}-{card},NVIDIA,{MEMORY - 10000},0:" for card in range(CARDS))
        grant = {"hami.io/vgpu-devices-allocated": f"{shares};"}
        running = pod(gpu(CARDS, MEMORY - 10000), annotations=grant, nodeName=name)
        book_bound_pod(scenario.ledger, running, VENDORS)
        totals.put_bound_pod(running)
    return scenario.state, totals, instance_types


def main():
    cluster = fragmented_cluster()
    gc.disable()
    for name, pods in CASES.items():
        steps, seconds = ScaleUpReview(*cluster).run([pod(*containers) for containers in pods]), []
        finished = None
        while not finished:
            began = thread_time()
            finished = run_one(steps)
            seconds.append(thread_time() - began)
        total, longest = 1000 * sum(seconds), 1000 * max(seconds)
        print(f"{name}: {len(finished.result)} placeholders in {total:.0f} ms; the longest step took {longest:.1f} ms")


if __name__ == "__main__":
    main()
