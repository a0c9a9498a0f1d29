"""How soon borrowed cards are reclaimed, and what many Queues add to a filter call."""

import asyncio
import random
import statistics
from time import monotonic

from hami_lab.cluster import open_cluster
from hami_lab.manifests import nvidia, pod
from hami_lab.queues import QUEUES, install_queue_crd, queue
from hami_lab.scheduling import start_hami
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod
from tests.benchmarks import cases
from tests.benchmarks.fleet import create_fleet, storable
from tests.benchmarks.subjects import in_parallel, running, timed_posts
from tests.support.builders import gpu, pod_json
from tests.support.live import as_manifest
from tests.support.queues import guarantee

_NODES, _CARDS, _MEMORY, _GANG, _QUEUES = 500, 8, 81920, 500, 1000


def _borrower(node, card):
    grant = f"{node}-{card},NVIDIA,{_MEMORY},100:;"
    annotations = {"hami.io/vgpu-node": node, "hami.io/vgpu-devices-allocated": grant, "hami.io/bind-phase": "success"}
    fields = {"namespace": "borrower", "name": f"{node}-{card}", "schedulerName": "hami-scheduler"}
    return storable(pod_json(gpu(1, _MEMORY, 100), annotations=annotations, **fields), nodeName=node)


async def _until_all_have_a_status(cluster):
    async def have():
        await asyncio.sleep(1)
        return all("status" in each for each in (await cluster.read(QUEUES))["items"])

    await cluster.until("every Queue to have a status", have, 300)


async def _reclaim(_):
    async with open_cluster() as cluster:
        await install_queue_crd(cluster)
        names = [f"n{i:03}" for i in range(_NODES)]
        for name, spec in ("borrower", {}), ("owner", guarantee(2 * _GANG)):
            await cluster.add_namespace(name)
            await cluster.create(queue(name, **spec))
        await in_parallel(cluster.create, (as_manifest(cases.h100s(name)) for name in names))
        await in_parallel(cluster.create, (_borrower(name, card) for name in names for card in range(_CARDS)))
        await start_hami(cluster)
        await _until_all_have_a_status(cluster)
        evicted, bound = [], set()
        victims = Watch(cluster.api, path_of("pods", "borrower"), Pod, id, lambda _: evicted.append(monotonic()))
        owners = Watch(cluster.api, path_of("pods", "owner"), Pod, lambda p: p.spec.node_name and bound.add(p.key), id)
        for watch in victims, owners:
            cluster.spawn(watch.run())
            await watch.synced.wait()

        async def seconds_for(pods):
            """They are counted from the creation of the last pod, to the last eviction and to the last Binding."""
            before = len(evicted)
            await in_parallel(cluster.create, pods[:-1])
            began = monotonic()
            await cluster.create(pods[-1])
            await cluster.until("the pods to be bound", lambda: len(bound) == before + len(pods), 300)
            assert len(evicted) == before + len(pods)
            return evicted[-1] - began, monotonic() - began

        singles = []
        for number in range(7):
            await asyncio.sleep(1)
            singles.append((await seconds_for([pod(f"single-{number}", nvidia(), namespace="owner")]))[0])
        print(
            f"  one card: evicted after {statistics.median(singles):.2f} s, at worst {max(singles):.2f} s", flush=True
        )
        gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": str(_GANG)}}
        began = monotonic()
        to_evict, to_bind = await seconds_for(
            [pod(f"g-{i}", nvidia(), namespace="owner", **gang) for i in range(_GANG)]
        )
        to_create = monotonic() - began - to_bind
        times = f"evicted after {to_evict:.1f} s more, and bound after {to_bind:.1f} s"
        print(f"  a gang of {_GANG}, created in {to_create:.1f} s: {times}", flush=True)


async def _filter_time(options):
    """Rounds with and without Queues alternate. The pods' queue lies three levels deep, each with a limit."""
    async with open_cluster() as cluster:
        names, rng = await create_fleet(cluster, options), random.Random(options.seed)
        probes = await in_parallel(
            cluster.create, [storable(cases.CASES["fits"].probe(rng)) for _ in range(options.calls)]
        )
        bodies = [{"Pod": each, "NodeNames": names} for each in probes]
        await install_queue_crd(cluster)
        rule = {"cards": [{"model": "H100", "guarantee": 1, "limit": len(names) * _CARDS}]}
        queues = [queue(f"q{i}", parent=f"q{i // 10}" if i > 9 else "", **rule) for i in range(_QUEUES)]
        queues[-1]["spec"]["namespaces"] = ["default"]
        medians = {0: [], _QUEUES: []}
        async with running(cluster, "ours") as subject:
            for count in [0, _QUEUES] * 3:
                await cluster.api.call("DELETE", QUEUES)
                await in_parallel(cluster.create, queues[:count])
                await _until_all_have_a_status(cluster)
                for _ in range(3):
                    results = await timed_posts(f"{subject.filter.url}/filter", bodies)
                    assert all(reply["NodeNames"] for _, reply in results)
                    medians[count].append(1e3 * statistics.median(seconds for seconds, _ in results))
        without, with_queues = map(statistics.median, medians.values())
        times = f"{without:.2f} ms, and {with_queues:.2f} ms with {_QUEUES} Queues"
        print(f"  filter p50: {times} ({with_queues / without:.2f}x)")


async def run(options):
    await _reclaim(options)
    await _filter_time(options)
