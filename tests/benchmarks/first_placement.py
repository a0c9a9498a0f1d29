"""The filter's processor time from its start to its first placement, on a cluster of any size.

Usage: python -m tests.benchmarks.first_placement [--nodes N] [--tenants N]

The filter's real logic runs in this process, against lists that are made in advance, so the API server's time is left
out. `stalls` measures both together, but takes long to create its cluster.
"""

import argparse
import asyncio
import gc
import random
import time
from urllib.parse import parse_qs, urlsplit

import msgspec
import uvloop
from prometheus_client import CollectorRegistry

from hami_scheduler_filter.gc_tuning import collect_forever
from hami_scheduler_filter.replica import Replica
from hami_scheduler_filter.settings import FilterSettings
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.nesting import readable
from hami_sdk.kube.outbox import Outbox
from hami_sdk.model.objects import Pod
from hami_sdk.service.measures import CallLatency
from hami_sdk.vendors.registry import Vendors
from tests.benchmarks import cases
from tests.benchmarks.fleet import running_pod
from tests.support.backends import CONFIG
from tests.support.builders import gpu, pod_json

_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{word}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for word in ("not-ready", "unreachable")
]


def as_stored(manifest):
    """Adds about as much as the API server does."""
    meta, written = manifest["metadata"], {f"f:field-{number}": {".": {}} for number in range(50)}
    meta |= {"uid": f"uid-{meta['name']}", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    meta["managedFields"] = [{"manager": "benchmark", "operation": "Update", "fieldsV1": written}]
    if "containers" in manifest.get("spec", {}):
        manifest["spec"]["tolerations"] = _TOLERATIONS
        for container in manifest["spec"]["containers"]:
            container["resources"]["requests"] = container["resources"]["limits"]
    return msgspec.Raw(msgspec.json.encode(manifest))


class ListedCluster(Api):
    """Has those objects, by their plural, and nothing ever changes."""

    def __init__(self, objects):
        self._objects = objects

    async def call(self, method, path, body=None):
        url = urlsplit(path)
        if url.path.startswith("/apis/") and "policy" not in url.path:
            raise ApiError(404, "no such kind")
        await asyncio.sleep(0)
        items, query = self._objects.get(url.path.rpartition("/")[2], []), parse_qs(url.query)
        start = int(query.get("continue", [0])[0])
        end = start + int(query.get("limit", [len(items)])[0])
        metadata = {"resourceVersion": "1", "continue": str(end) if end < len(items) else ""}
        return readable(msgspec.json.encode({"metadata": metadata, "items": items[start:end]}))

    async def stream(self, path, timeout):
        yield await asyncio.Future()


async def measure(api, names):
    began, outbox = time.process_time(), Outbox()
    parts = {"outbox": outbox, "events": Events(api, outbox, "hami-scheduler", time.time), "connect": None}
    vendors, times = Vendors(CONFIG, ascend=True, iluvatar=True), CallLatency(CollectorRegistry())
    replica = Replica(FilterSettings(), vendors, api=api, times=times, now=time.time, **parts)
    leading = asyncio.Event()
    replica.leadership.on_started_leading.append(leading.set)
    tasks = [asyncio.create_task(work) for work in (*replica.background_tasks(), collect_forever(replica.cache))]
    await leading.wait()
    result = replica.extender.filter(msgspec.convert(pod_json(gpu(1, 1000)), Pod), names)
    seconds, pods = time.process_time() - began, len(replica.cache.ledger.charges)
    assert not result.error, result
    print(f"{len(names)} nodes, {pods} pods: {seconds:.1f} s, or {1e6 * seconds / max(pods, 1):.0f} µs for each pod")
    for task in tasks:
        task.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000, help="of 8 cards each")
    parser.add_argument("--tenants", type=int, default=30, help="pods that run on each node")
    flags, rng = parser.parse_args(), random.Random(1)
    names = [f"n{number:05}" for number in range(flags.nodes)]
    pods = [
        as_stored(running_pod(node, rng, number % 8, name=f"{node}-{number}", schedulerName="hami-scheduler"))
        for node in names
        for number in range(flags.tenants)
    ]
    api = ListedCluster({"nodes": [as_stored(cases.h100s(name)) for name in names], "pods": pods})
    gc.freeze()
    uvloop.run(measure(api, names))


if __name__ == "__main__":
    main()
