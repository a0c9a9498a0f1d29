"""Card-hours from real filters, through a real Prometheus, across the death of the leader."""

import asyncio
import json
import time
from urllib.parse import urlsplit

import pytest

from hami_lab import manifests
from hami_lab.prometheus import start_prometheus
from hami_lab.queues import install_queue_crd
from hami_lab.services import start_service
from hami_sdk.wire import keys
from hami_sdk.wire.lock import rfc3339
from tests.insight.lab import hami
from tests.support.builders import nvidia_json

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def bind(cluster, name, memory, bound_at, owner=None, labels=None):
    grant = {"hami.io/vgpu-devices-allocated": f"n1-0,NVIDIA,{memory},0:;", keys.BIND_TIME: str(bound_at)}
    pod = manifests.pod(name, manifests.nvidia(1, memory), nodeName="n1", annotations=grant, labels=labels)
    pod["metadata"]["ownerReferences"] = (
        [{"apiVersion": "v1", "uid": name, "controller": True, **owner}] if owner else []
    )
    await cluster.create(pod)


async def test_a_failover_neither_loses_nor_doubles_hours(cluster):
    await install_queue_crd(cluster)
    queue = {"apiVersion": "scheduling.hami.io/v1alpha1", "kind": "Queue", "metadata": {"name": "research"}}
    await cluster.create(queue | {"spec": {"namespaces": ["default"], "idleLimit": "1d12h"}})
    await cluster.create({"apiVersion": "v1", "kind": "Node", **nvidia_json("n1", memory=10_000)})
    filters = []
    for name in "ab":
        flags = [f"--grpc-bind={cluster.address()}", f"--pod-name={name}", "--leader-elect-lease-duration=4s"]
        filters.append(await start_service(cluster, "scheduler-filter", "--leader-elect", *flags, name=name))
    prometheus = await start_prometheus(cluster, {"filter": [urlsplit(each.metrics_url).netloc for each in filters]})

    async def leader():
        return next(iter([each for each in filters if "hami_accounted_pods " in await each.metrics()]), None)

    async def until_scraped(query):
        await cluster.until(query, lambda: prometheus.query(query))

    first, began = await cluster.until("a leader", leader), int(time.time()) + 1
    chat = {"owner": {"kind": "ReplicaSet", "name": "chat-5d8f"}, "labels": {"pod-template-hash": "5d8f"}}
    await bind(cluster, "chat-5d8f-x", 5000, began, **chat)
    await bind(cluster, "nightly-30000000-y", 2500, began, {"kind": "Job", "name": "nightly-30000000"})
    await until_scraped('hami_pod_booked_card_seconds_total{workload="CronJob/nightly"} > 0')

    await first.process.kill()
    await asyncio.sleep(1)
    before_the_end = time.time()
    await cluster.delete_pods("nightly-30000000-y")  # It ends while no filter leads.
    after_the_end = time.time() + 1
    (second,) = [each for each in filters if each is not first]
    instance, until = urlsplit(second.metrics_url).netloc, int(after_the_end) + 2
    await until_scraped(f'hami_pod_booked_card_seconds_total{{instance="{instance}"}} > {0.5 * (until - began)}')

    flags = [
        f"--prometheus={prometheus.url}",
        f"--until={rfc3339(until)}",
        "--since=1h",
        "--by=team,workload",
        "--json",
    ]
    rows = json.loads(await hami("", "report", *flags))["items"]
    seconds = {(row["team"], row["workload"]): 3600 * row["booked_hours"] for row in rows}
    assert seconds.keys() == {("research", "Deployment/chat"), ("research", "CronJob/nightly")}
    assert seconds["research", "Deployment/chat"] == pytest.approx(0.5 * (until - began), abs=0.01)
    assert before_the_end <= began + seconds["research", "CronJob/nightly"] / 0.25 + 0.01 <= after_the_end
