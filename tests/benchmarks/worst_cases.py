"""Pods and gangs at the documented limits: `python -m tests.benchmarks.worst_cases [PATTERN] [--nodes N]`.

For each, it prints the longest stretch of processor time in which the filter could answer nobody: in a filter call, in
a slice of the search that follows, in a search for victims, and in an explanation. It needs no cluster.
"""

import argparse
import gc
import random
import re
from collections import defaultdict
from contextlib import contextmanager
from time import thread_time

import msgspec

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.explain.pods import explain
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model import limits, pod_keys
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import MAX_GANG_SIZE
from hami_sdk.model.steps import run_one
from hami_sdk.scheduling.preemptors import preempt_for
from hami_sdk.scheduling.reserve import reserve_pod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.running_pods import Exemptions
from tests.benchmarks import cases
from tests.support.backends import VENDORS
from tests.support.builders import as_node, gpu, pod_json
from tests.support.scheduling import HOSTNAME, requiring

TOPOLOGY_AWARE = {pod_keys.CARD_POLICY: "topology-aware"}
SECONDS_FOR_EACH_SEARCH = 2
PODS_ON_A_NODE = 30


def at_the_limits_of_affinity():
    def rules(count, values, key):
        return [{"key": key, "operator": "NotIn", "values": [f"{i}-{j}" for j in range(values)]} for i in range(count)]

    node_rules = rules(limits.MAX_NODE_RULES, limits.MAX_NODE_VALUES // limits.MAX_NODE_RULES, HOSTNAME)
    per_term, values = limits.MAX_POD_RULES // limits.MAX_POD_TERMS, limits.MAX_POD_VALUES // limits.MAX_POD_RULES
    term = {"topologyKey": HOSTNAME, "namespaceSelector": {}}
    term["labelSelector"] = {"matchExpressions": rules(per_term, values, "index")}
    preferred, required = (
        "preferredDuringSchedulingIgnoredDuringExecution",
        "requiredDuringSchedulingIgnoredDuringExecution",
    )
    node_affinity = {
        required: {"nodeSelectorTerms": [{"matchExpressions": [rule]} for rule in node_rules]},
        preferred: [{"weight": 1, "preference": {"matchExpressions": [rule]}} for rule in node_rules],
    }
    apart = {preferred: [{"weight": 1 + i, "podAffinityTerm": term} for i in range(limits.MAX_POD_TERMS)]}
    tolerations = [{"key": f"k{i}"} for i in range(limits.MAX_TOLERATIONS)]
    return {"affinity": {"nodeAffinity": node_affinity, "podAntiAffinity": apart}, "tolerations": tolerations}


def gang(size, limits_of, **spec):
    members = {"annotations": {pod_keys.POD_GROUP_SIZE: str(size)}, "priority": 9}
    return [
        pod_json(limits_of(i), labels={pod_keys.POD_GROUP: "g", "index": str(i)}, **members, **spec)
        for i in range(size)
    ]


def most_ids():
    return {"nvidia.com/nouse-gpuuuid": ",".join(f"n{i}-0" for i in range(limits.MAX_IDS_SELECTED))}


IN_GANG = {pod_keys.POD_GROUP: "g"}
CASES = {
    "63 containers, linked cards, no fit": lambda: [
        pod_json(gpu(8, 1000), gpu(8, 1000), gpu(10), init=[gpu(8, 1000)] * 60, annotations=TOPOLOGY_AWARE, priority=9)
    ],
    "64 different containers": lambda: [pod_json(*(gpu(2, 6000 + 50 * i) for i in range(64)), priority=9)],
    "64 containers that deny 4,096 cards": lambda: [
        pod_json(*(gpu(1, 20000 + i) for i in range(64)), annotations=most_ids(), priority=9)
    ],
    "8 containers that fit only apart": lambda: [
        pod_json(*(gpu(2, 41000 + i) for i in range(8)), gpu(1, 41000), priority=9)
    ],
    "every limit of affinity": lambda: [pod_json(gpu(1, 1000), **at_the_limits_of_affinity())],
    "the same, as a preemptor": lambda: [pod_json(gpu(16), priority=9, **at_the_limits_of_affinity())],
    "the first least-waste pod": lambda: [pod_json(gpu(1, 1000), annotations={pod_keys.NODE_POLICY: "least-waste"})],
    "the largest gang": lambda: gang(MAX_GANG_SIZE, lambda _: gpu()),
    "the largest gang, each on its own node": lambda: gang(
        MAX_GANG_SIZE, lambda _: gpu(), **requiring("podAntiAffinity", IN_GANG)
    ),
    "the largest gang, all different": lambda: gang(MAX_GANG_SIZE, lambda i: gpu(1, 1000 + i)),
    "the largest gang, in place of victims": lambda: gang(MAX_GANG_SIZE, lambda _: gpu(16)),
    "a gang of 16 on one rack, in place of victims": lambda: gang(
        16, lambda _: gpu(16), **requiring("podAffinity", IN_GANG, "rack")
    ),
}


def cluster(nodes):
    """Each node has 16 linked cards, of which three are in use, and 30 pods with labels of their own."""
    ledger, rng = Ledger(VENDORS), random.Random(1)
    state = SchedulingState(
        ledger,
        WorkloadStats(ledger, VENDORS),
        read_pod_request=VENDORS.read_pod_request,
        read_constraints=VENDORS.read_constraints,
        reservation_timeout=60,
        exemptions=Exemptions(),
        hold_after=120,
        cpu_time=thread_time,
    )
    for number in range(nodes):
        node = cases.linked_h100s(name := f"n{number}")
        node["metadata"]["labels"] = {HOSTNAME: name, "rack": str(number // 20)}
        ledger.put_node(as_node(node))
        cards = rng.sample(range(16), 3)
        for i in range(PODS_ON_A_NODE):
            grant = f"{name}-{cards[i % 3]},NVIDIA,{rng.randrange(1000, 16000)},0:;"
            annotations = {"hami.io/vgpu-devices-allocated": grant} if i < 5 else {}
            written = pod_json(
                gpu() if i < 5 else {}, nodeName=name, labels={"index": f"{name}-{i}"}, annotations=annotations
            )
            book_bound_pod(ledger, pod := msgspec.convert(written, Pod), VENDORS)
            state.workload.observe(pod)
            state.put_bound_pod(pod, 0)
    return state


class Stopwatch:
    def __init__(self):
        self.longest, self.total = defaultdict(float), defaultdict(float)

    @contextmanager
    def timing(self, kind):
        began = thread_time()
        yield
        self.longest[kind] = max(self.longest[kind], took := thread_time() - began)
        self.total[kind] += took

    def run(self, kind, steps, seconds):
        while self.total[kind] < seconds:
            with self.timing(kind):
                if run_one(steps):
                    return


def measure(state, pods):
    watch, nodes, searches = Stopwatch(), list(state.ledger.nodes), state.searches
    first = pods[0]
    for pod in pods:
        pod.spec.scheduler_name = AdmissionConfig().scheduler_name
        state.put_unbound_pod(pod, 0)
    watch.run("explanation", explain(first, ExplainContext(state.ledger, VENDORS, cpu_time=thread_time), nodes), 1)
    with watch.timing("call"):
        result = reserve_pod(state, first.metadata.uid, first, VENDORS.read_pod_request(first), nodes, 0)
    while len(searches) and watch.total["search"] < SECONDS_FOR_EACH_SEARCH:
        with watch.timing("search"):
            searches.resume(0)
    is_placed = bool(result.nodes or state.reservations.by_uid)
    victims = None
    if not is_placed:
        victims = preempt_for(state, state.queue.by_uid[first.metadata.uid], 0, reserve=True)
        watch.run("victims", victims, SECONDS_FOR_EACH_SEARCH)
    for pod in pods:
        with watch.timing("deletion"):
            state.ledger.release(pod.metadata.uid)
            state.drop_pod(pod.metadata.uid)
    if victims:
        victims.close()
    while len(searches):
        with watch.timing("deletion"):
            searches.resume(0)
    return is_placed, watch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--nodes", type=int, default=5000)
    options = parser.parse_args()
    gc.disable()  # `garbage` measures the collector.
    state = cluster(options.nodes)
    for name, build in CASES.items():
        if re.search(options.pattern, name):
            is_placed, watch = measure(state, [msgspec.convert(each, Pod) for each in build()])
            figures = (
                f"{kind} {1e3 * longest:.0f} ms of {watch.total[kind]:.1f} s" for kind, longest in watch.longest.items()
            )
            print(f"{name} ({'placed' if is_placed else 'waits'}): {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
