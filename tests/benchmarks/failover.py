"""How long placement pauses when a replica stops or is killed: `python -m tests.benchmarks.failover`. Needs root.

The chart runs on the lab's real kubelet. Ten pods a second are created for a second node, which has no kubelet.
"""

import asyncio
import itertools
import json
import sys
from functools import partial
from time import perf_counter

from hami_lab import manifests
from hami_lab.nodes import INVENTORY
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod
from tests.deploy.release import NAMESPACE, open_release

CARD = {
    "count": 10000,
    "devmem": 2**30,
    "devcore": 100,
    "type": "A10",
    "health": True,
    "custominfo": {"lockFree": True},
}
NODE = manifests.node(
    "big", {"nvidia.com/gpu": 10000, "pods": 10000}, annotations={INVENTORY: json.dumps([CARD | {"id": "GPU-0"}])}
)
POD = {"nodeSelector": {"kubernetes.io/hostname": "big"}, "tolerations": [{"operator": "Exists"}]}
numbers = itertools.count()


async def measure(cluster, what, disturb, seconds):
    created, bound, refused = {}, {}, []

    def note(pod):
        if pod.spec.node_name:
            bound.setdefault(pod.metadata.name, perf_counter())

    async def create(name):
        try:
            created[name] = perf_counter()
            await cluster.create(manifests.pod(name, manifests.nvidia(1, 1), **POD))
        except ApiError as error:
            del created[name]
            refused.append(error)

    watching = cluster.spawn(Watch(cluster.api, path_of("pods", "default"), Pod, note, lambda _: None).run())
    async with asyncio.TaskGroup() as tasks:
        for tick in range(10 * seconds):
            tasks.create_task(create(f"pod-{next(numbers)}"))
            if tick == 10:
                tasks.create_task(disturb())
            await asyncio.sleep(0.1)
    await cluster.until("every pod to be bound", lambda: created.keys() <= bound.keys(), 300)
    watching.cancel()
    pause = max(later - earlier for earlier, later in itertools.pairwise(sorted(bound.values())))
    slowest = max(bound[name] - began for name, began in created.items())
    print(
        f"{what}: longest pause {pause:.1f} s, slowest pod {slowest:.1f} s, {len(refused)} refused",
        *refused[:1],
        flush=True,
    )
    await cluster.delete_pods()


async def main(rounds):
    async with open_release() as release:
        await release.cluster.create(NODE | {"spec": {"taints": [{"key": "no-kubelet", "effect": "NoSchedule"}]}})

        async def stop(pod):
            await release.cluster.api.call("DELETE", path_of("pods", NAMESPACE, pod["metadata"]["name"]))

        await measure(release.cluster, "nothing", lambda: asyncio.sleep(0), 5)
        for _ in range(rounds):
            for service, lease in ("scheduler-filter", "hami-scheduler-filter"), ("kube-scheduler", "hami-scheduler"):
                for how, act, seconds in ("stopped", stop, 9), ("killed", release.kill, 20):
                    pod = await release.leader(service, lease)
                    await measure(release.cluster, f"leading {service} {how}", partial(act, pod), seconds)
                    await release.settled()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1))
