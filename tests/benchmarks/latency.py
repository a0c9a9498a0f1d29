import asyncio
import random
import re
import statistics
from time import monotonic

from hami_lab.cluster import open_cluster
from hami_sdk.kube.api import path_of
from tests.benchmarks import cases
from tests.benchmarks.fleet import create_fleet, storable
from tests.benchmarks.subjects import in_parallel, running, timed_posts
from tests.support.builders import quota_json
from tests.support.live import as_manifest


def milliseconds(results):
    seconds = [each for each, _ in results[3:]]
    return 1e3 * statistics.median(seconds), 1e3 * max(seconds)


async def _filter_times(subject, pods, names, rng, fits):
    results = await timed_posts(
        f"{subject.filter.url}/filter", [{"Pod": p, "NodeNames": rng.sample(names, len(names))} for p in pods]
    )
    assert not any(reply.get("Error") for _, reply in results), results[0][1]
    placed = sum(bool(reply.get("NodeNames")) for _, reply in results)
    assert fits is None or (placed > len(pods) / 2) == fits, f"{placed} of {len(pods)} were placed"
    return milliseconds(results)


async def first_placement(subject, pod, node):
    """HAMi answers /readyz long before it knows its nodes."""

    async def places():
        ((_, reply),) = await timed_posts(f"{subject.filter.url}/filter", [{"Pod": pod, "NodeNames": [node]}])
        return reply.get("NodeNames")

    await subject.filter.cluster.until("the first placement", places, 1200)


def report(what, times, yardstick, name):
    p50, worst = times
    print(f"    {what:26} p50 {p50:7.2f} ms   worst {worst:7.2f} ms   {p50 / yardstick:6.1f}x {name}", flush=True)


async def beside_others(options):
    shapes, floor = ("fits", "containers", "no room"), {}
    async with open_cluster() as cluster:
        names = await create_fleet(cluster, options)
        for name in options.subjects:
            rng = random.Random(options.seed)
            probes = {
                s: await in_parallel(
                    cluster.create, [storable(cases.CASES[s].probe(rng)) for _ in range(options.calls)]
                )
                for s in shapes
            }
            began = monotonic()
            async with running(cluster, name, hami_binary=options.hami) as subject:
                await first_placement(subject, probes["fits"][0], names[-1])
                print(f"  {name}: first placement {monotonic() - began:.1f} s after its start")
                await asyncio.sleep(20 if name == "hami" else 2)
                for shape, pods in probes.items():
                    times = await _filter_times(
                        subject, pods, names, rng, None if name == "null" else cases.CASES[shape].fits
                    )
                    report(shape, times, floor.setdefault(shape, times[0]), "null")
                if name != "null":
                    reviews = [review_of(pod) for pod in probes["containers"] * 3]
                    times = milliseconds(await timed_posts(f"{subject.webhook.url}/webhook", reviews))
                    report("webhook", times, floor["fits"], "null's filter")
                print(f"    memory       {subject.resident_mib} MiB", flush=True)
            await in_parallel(
                cluster.delete_pods, [pod["metadata"]["name"] for pods in probes.values() for pod in pods]
            )


def review_of(pod):
    kind = {"kind": {"version": "v1", "kind": "Pod"}, "resource": {"version": "v1", "resource": "pods"}}
    request = {"uid": "u", "operation": "CREATE", "namespace": "default", "object": pod, **kind}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


async def of_cases(options):
    """The running pods are reservations, made through the filter itself: any vendor's can be had that way."""
    names, plain, fleet = [f"n{i}" for i in range(options.nodes)], None, None
    async with open_cluster() as cluster:
        await cluster.add_namespace("limited")
        for name, case in cases.CASES.items():
            if plain and not re.search(options.only, name):
                continue
            if fleet != (fleet := [as_manifest(case.node(each)) for each in names]):
                await cluster.api.call("DELETE", path_of("nodes"))
                await in_parallel(cluster.create, fleet)
            await cluster.api.call("DELETE", path_of("resourcequotas", "limited"))
            await cluster.create(
                {"apiVersion": "v1", "kind": "ResourceQuota", **quota_json(case.quota, namespace="limited")}
            )
            async with running(cluster, "ours", "--reservation-timeout=1h") as subject:
                running_pods = [
                    {"Pod": pod, "NodeNames": [node]} for pod, node in cases.running_pods(case, names, options.seed)
                ]
                await timed_posts(f"{subject.filter.url}/filter", running_pods)
                rng = random.Random(options.seed)
                probes = [case.probe(rng) for _ in range(options.calls)]
                times = await _filter_times(subject, probes, names, rng, case.fits)
            plain = plain or times[0]
            report(name, times, plain, "a plain NVIDIA pod")
