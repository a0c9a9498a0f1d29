"""The longest step of explanations of the largest legal pods and gangs, at 5,000 nodes. It counts processor time.

Usage: python -m tests.benchmarks.explain_steps [CASE...]
"""

import gc
import random
import sys
from time import thread_time

from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, Account
from hami_sdk.explain.gang_request import Template, gang_in_manifest
from hami_sdk.explain.pods import check
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.pod_keys import POD_GROUP, POD_GROUP_SIZE
from hami_sdk.model.steps import OutOfTime
from tests.support.builders import as_node, gpu, nvidia_json, pod, quota
from tests.support.fake_cluster import FakeCluster

_SECONDS_OF_WORK = 1
_HOST = {"allocatable": {"nvidia.com/gpu": "80", "cpu": "64", "pods": "110"}}


def gang(size, *containers, **fields):
    return pod(*containers, labels={POD_GROUP: "g"}, annotations={POD_GROUP_SIZE: str(size)}, **fields), size


def cases():
    same_rack = [{"labelSelector": {"matchLabels": {POD_GROUP: "g"}}, "topologyKey": "rack"}]
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": same_rack}}
    many_ids = {"nvidia.com/use-gpuuuid": ",".join(f"n{number}-0" for number in range(4096))}
    return {
        "one container": (pod(gpu(1, 9000, 10)), 1),
        "over quota": (pod(gpu(1, percent=10), namespace="limited"), 1),
        "4,096 card ids": (pod(gpu(1, 9000), annotations=many_ids), 1),
        "8 containers": (pod(*(gpu(1, 6000 + number, 10) for number in range(8))), 1),
        "over its queue's limit": (pod(gpu(1, 3000), namespace="team-0"), 1),
        "8 containers, near the limit": (
            pod(*(gpu(1, 6000 + number, 10) for number in range(8)), namespace="team-1"),
            1,
        ),
        "64 equal containers": (pod(*[gpu(1, 3000, 5)] * 64), 1),
        "64 different containers": (pod(*(gpu(1, 2000 + 50 * number, 1 + number % 9) for number in range(64))), 1),
        "64 containers of 8 cards": (pod(*[gpu(8, 500)] * 64), 1),
        "1,024 containers": (pod(*[gpu(1, 3000)] * 64, *[{"cpu": "1m"}] * 960), 1),
        "gang of 8": gang(8, gpu(8)),
        "gang of 32 in one rack": gang(32, gpu(2, 6000), affinity=together),
        "gang of 32 with 8 cards": gang(32, gpu(8, 7000)),
        "gang of 64": gang(64, gpu(4, 7700, 30)),
        "gang of 4 with 64 containers": gang(4, *[gpu(1, 3000)] * 64),
        "gang of 4,096": gang(4096, gpu(2, 7000)),
    }


def nearly_full_cluster():
    rng, cluster = random.Random(1), FakeCluster(quotas=[quota({"nvidia.com/gpumem": 1000}, namespace="limited")])
    for number in range(5000):
        name, memory = f"n{number}", rng.choice([24576, 40960, 81920])
        cluster.ledger.put_node(
            as_node(nvidia_json(name, 8, memory, labels={"rack": f"r{number // 20}"}, status=_HOST))
        )
        for index in range(8):
            cluster.hold(f"{name}-{index}", memory - rng.randrange(7801), rng.randrange(20, 90))
    limits = {"team-0": 0, "team-1": PARTS_OF_A_CARD // 2}
    cluster.ledger.holdings.set_accounts({name: [Account(name, [("", parts)])] for name, parts in limits.items()}, ())
    return cluster


def explanation(context, new, replicas):
    return (yield from check(new, context, (yield from gang_in_manifest([Template(new, replicas)], 0, context))))


def measure(steps):
    """Returns the explanation, and the seconds of each step. It runs out of time as it would in the filter."""
    seconds, total, was_told = [], 0, False
    while True:
        began = thread_time()
        try:
            if total > _SECONDS_OF_WORK and not was_told:
                was_told = True
                steps.throw(OutOfTime())
            else:
                next(steps)
        except StopIteration as end:
            return end.value, [*seconds, thread_time() - began]
        seconds.append(thread_time() - began)
        total += seconds[-1]


def main():
    cluster = nearly_full_cluster()
    gc.freeze()  # The filter does this too.
    context = ExplainContext(cluster.ledger, cluster.vendors, cpu_time=thread_time)
    for name, (new, replicas) in cases().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            found, seconds = measure(explanation(context, new, replicas))
            times = f"longest step {1e3 * max(seconds):5.1f} ms   in all {1e3 * sum(seconds):5.0f} ms"
            outcome = f"{found.state}, {len(found.remedies)} remedies{', partial' if found.partial else ''}"
            print(f"{name:30} {times}   {outcome}", flush=True)


if __name__ == "__main__":
    main()
