"""No node, pod or quota that the API server would store can stop the filter, or keep pods from the other nodes."""

import asyncio
import json
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_scheduler_filter.telemetry.metrics import LedgerMetrics
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.explain import pods
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model import pod_keys
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.steps import finish
from hami_sdk.proto.scheduler_pb2 import ClaimRequest, PodRef
from hami_sdk.wire import keys
from tests.faults import actors
from tests.faults.world import World
from tests.fuzz.mutations import changed_text, quantities, seeded, words
from tests.fuzz.scenes import OWNERS_KEYS, SCENES
from tests.support import virtual_time
from tests.support.backends import VENDORS
from tests.support.builders import gpu, nvidia_json, pod, pod_json, quota_json
from tests.support.fake_cluster import FakeCluster


def cast(name):
    """A sound node, a pod that runs on it, a waiting pod and a quota."""
    vendor, node, limits = SCENES[name]
    running = pod(limits, name="running", schedulerName="hami-scheduler")
    FakeCluster(node, nvidia_json("sound")).schedule(running, ["sound" if vendor.is_remote else "odd"])
    assert running.spec.node_name
    waiting = msgspec.to_builtins(running)
    waiting["metadata"] = {"name": "waiting", "namespace": "default", "annotations": {}, "labels": {}}
    waiting["spec"] = waiting["spec"] | {"nodeName": "", "priority": 10}
    quota = quota_json({vendor.memory.name or "cpu": "1M", vendor.cores.name or "cpu": "1M"})
    return json.loads(json.dumps([node, msgspec.to_builtins(running), waiting, quota]))


def spoil(draw, vendor, node, running, waiting, quota):
    def texts(entries, others):
        key = draw(st.sampled_from(sorted(entries | others)))
        sound = entries.get(key, others.get(key))
        entries[key] = draw(changed_text(sound) | changed_text(sound) | st.just(sound) | words)

    def amounts(*maps):
        key, amount = draw(st.sampled_from([*maps[0], "cpu", *(r.name for r in vendor.resources)])), draw(quantities)
        for entries in maps:
            entries[key] = amount

    options = OWNERS_KEYS | dict.fromkeys(sorted(VENDORS.option_keys), "odd-0")
    resources = [each["spec"]["containers"][0]["resources"] for each in (running, waiting)]
    spoilers = [
        *[lambda: texts(node["metadata"]["annotations"], {keys.CORDON: "odd-0"})] * 3,
        lambda: amounts(node["status"]["capacity"], node["status"]["allocatable"]),
        *[lambda: texts(running["metadata"]["annotations"], {})] * 3,
        lambda: texts(running["metadata"]["annotations"], options),
        lambda: texts(waiting["metadata"]["annotations"], options),
        lambda: texts(waiting["metadata"]["annotations"], OWNERS_KEYS),
        lambda: waiting["metadata"]["annotations"].update(OWNERS_KEYS),
        lambda: waiting["metadata"]["labels"].update({pod_keys.POD_GROUP: "gang"}),
        lambda: amounts(resources[0]["limits"]),
        lambda: amounts(resources[1]["limits"]),
        lambda: amounts(quota["spec"]["hard"]),
    ]
    for spoiler in draw(st.lists(st.integers(0, len(spoilers) - 1), min_size=1, max_size=5)):
        spoilers[spoiler]()


async def serve(node, running, waiting, quota):
    world = World()
    world.add_node("sound")
    replica = world.start_filter().replica
    metrics, ledger = LedgerMetrics(replica.cache, lambda: True, legacy=True), replica.cache.ledger
    for kind, item in ("nodes", node), ("pods", running), ("resourcequotas", quota):
        world.server.create(kind, item)
    waiting = world.server.create("pods", waiting)
    await asyncio.sleep(0.2)

    for chosen in (await world.filter(waiting, ["odd", "sound"])).node_names or ():
        try:
            ref = PodRef(namespace="default", name="waiting", uid=waiting["metadata"]["uid"])
            await replica.leader_proxy.prepare_bind(ClaimRequest(pod=ref, node=chosen, locks_held=[keys.NODE_LOCK]))
        except HamiError as refusal:
            assert str(refusal)
    await asyncio.sleep(1)  # for retries and preemption
    seen = ExplainContext(ledger, VENDORS, AdmissionConfig(), DefaultPolicy())
    for each in running, waiting:
        assert finish(pods.explain(msgspec.convert(each, Pod), seen, ["odd", "sound"])).summary
    finish(replica.cache.workload.survey())
    assert b'"sound-0"' in b"".join([piece async for piece in metrics.render()])

    for name in "running", "waiting":
        world.server.delete("pods", ("default", name))
    await asyncio.sleep(0.2)
    assert not (ledger.charges or ledger.quotas.used)
    assert (await world.filter(world.server.create("pods", pod_json(gpu(), namespace="other")))).node_names
    assert world.violations == []


@pytest.mark.parametrize("name", SCENES)
@seeded(10)
@given(st.data())
def test_odd_objects_cost_only_themselves(name, data):
    objects = cast(name)
    spoil(data.draw, SCENES[name][0], *objects)
    with patch.object(actors, "VENDORS", VENDORS):
        virtual_time.run(serve(*objects))
