"""The filter calls that the benchmarks time: a fleet, the pods already on it, and the pods that ask."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.backends import BACKENDS
from tests.support.builders import A100_MIG, gpu, nvidia_json, pod_json


def h100s(name, cards=8, **more):
    layout = [{"numa": 2 * i // cards} for i in range(cards)]
    return nvidia_json(name, layout, 81920, type="NVIDIA H100 80GB HBM3", custominfo={"lockFree": True}, **more)


def linked_h100s(name):
    def scores(a):
        return {f"{name}-{b}": 1850 if a // 4 == b // 4 else 10 * (1 + (a + b) % 5) for b in range(16) if b != a}

    links = [{"uuid": f"{name}-{a}", "score": scores(a)} for a in range(16)]
    return h100s(name, 16, annotations={"hami.io/node-nvidia-score": json.dumps(links)})


def share(rng, count=None):
    return gpu(count or rng.choice([1] * 8 + [2, 4]), rng.randrange(1000, 30000), rng.choice([0, 10, 20, 30, 50]))


def small(rng):
    return pod_json(gpu(1, rng.randrange(1000, 16000), rng.choice([0, 10, 20])))


@dataclass
class Case:
    probe: Callable  # (rng) -> a pod
    node: Callable = h100s  # (name) -> a node
    running_pod: Callable = small  # (rng) -> a pod
    fits: bool = True
    quota: dict = field(default_factory=dict)


def _annotated(annotations, count=None):
    return lambda rng: pod_json(share(rng, count), annotations=annotations)


def _of_vendor(backend, annotations):
    def make(rng):
        limits = backend.random_limits(rng)
        one_card = backend.word.startswith(("Ascend", "Mthreads")) or "metax-tech.com/sgpu-app-class" in annotations
        if backend.word.startswith("Ascend") and not annotations:  # template mode takes no cores
            limits.pop(backend.vendor.cores.name, None)
        return pod_json(limits | backend.limits(1) if one_card or not limits else limits, annotations=annotations)

    def running_pod(rng):
        return pod_json(backend.smallest(), annotations=annotations)

    return Case(make, lambda name: backend.node(name, 8), running_pod)


_PREFERRED = {
    "weight": 50,
    "preference": {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n0"]}]},
}
_AFFINITY = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_PREFERRED]}}

NVIDIA = {
    "fits": Case(lambda rng: pod_json(share(rng))),
    "one card of eight": Case(lambda rng: pod_json(share(rng, 1))),
    "four cards of eight": Case(lambda rng: pod_json(share(rng, 4))),
    "containers": Case(lambda rng: pod_json(share(rng), {}, share(rng), init=[share(rng)])),
    "no room": Case(lambda rng: pod_json(gpu(8, rng.randrange(81000, 81900))), fits=False),
    "no room, containers": Case(lambda rng: pod_json(share(rng, 1), gpu(8, rng.randrange(81000, 81900))), fits=False),
    "no room, only together": Case(
        lambda rng: pod_json(*(gpu(5, rng.randrange(41000, 45000)) for _ in range(2))), fits=False
    ),
    "selectors": Case(_annotated({"nvidia.com/use-gputype": "H100,A100", "nvidia.com/nouse-gpuuuid": "n0-0,n1-1"})),
    "numa-bind": Case(_annotated({"nvidia.com/numa-bind": "true"}, 4)),
    "preferred affinity": Case(lambda rng: pod_json(share(rng), affinity=_AFFINITY)),
    "least-waste": Case(_annotated({"hami.io/node-scheduler-policy": "least-waste"})),
    "quota": Case(lambda rng: pod_json(share(rng), namespace="limited"), quota={"nvidia.com/gpumem": 10**9}),
    "over quota": Case(
        lambda rng: pod_json(gpu(4, rng.randrange(9000, 30000)), namespace="limited"),
        fits=False,
        quota={"nvidia.com/gpumem": 30000},
    ),
    "links, 8 of 16 cards": Case(_annotated({"hami.io/gpu-scheduler-policy": "topology-aware"}, 8), linked_h100s),
    "MIG": Case(
        lambda rng: pod_json(gpu(rng.choice([1, 1, 2]), rng.randrange(1000, 19000))),
        lambda name: nvidia_json(name, 8, **A100_MIG),
    ),
}

_ONE_OF_A_KIND = [word for word in BACKENDS if word not in ("NVIDIA", "RemoteGPU") and "-V" not in word]
VENDORS = {
    word + "".join(f", {value}" if value != "true" else ", topology" for value in annotations.values()): _of_vendor(
        BACKENDS[word], annotations
    )
    for word in [*(w for w in _ONE_OF_A_KIND if not w.startswith("Ascend")), "Ascend910B3", "Ascend910C", "MR-V100"]
    for annotations in BACKENDS[word].annotations
}
VENDORS["RemoteGPU"] = Case(
    lambda rng: pod_json(BACKENDS["RemoteGPU"].random_limits(rng)),
    lambda name: BACKENDS["RemoteGPU"].node(name, 8) if int(name[1:]) % 2 else h100s(name),
)
CASES = NVIDIA | VENDORS
PODS_PER_NODE = 5


def running_pods(case, names, seed):
    """Each with the one node that it is offered, so that nodes are unevenly used."""
    rng = random.Random(seed)
    return [(case.running_pod(rng), name) for name in names for _ in range(rng.randrange(1, 2 * PODS_PER_NODE))]
