"""A backlog is nominated ahead of the real kube-scheduler, which stays the judge."""

import asyncio
import json

import pytest

from hami_lab.manifests import nvidia, pod
from hami_lab.scheduling import start_hami
from tests.support import checker
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

pytestmark = pytest.mark.asyncio(loop_scope="module")
NODES, PODS = [f"n{i:03}" for i in range(160)], 120


async def test_a_backlog_is_nominated_and_a_refused_nomination_costs_only_its_pod(cluster):
    hami = await start_hami(cluster, flags={"scheduler-filter": ["--nominate-from-nodes=100"]})
    nodes = (as_manifest(nvidia_json(name, 1, 10000, custominfo={"lockFree": True})) for name in NODES)
    await asyncio.gather(*map(cluster.create, nodes))
    await hami.scheduler.stop()
    for number in range(PODS):
        created = await cluster.create(pod(f"p{number:03}", nvidia(1, 5000)))
    # This pod's nomination is for a node that kube-scheduler cannot give it.
    await cluster.create(pod("misled", nvidia(1, 5000), nodeSelector={"kubernetes.io/hostname": NODES[-1]}))
    nomination = f'{{"status": {{"nominatedNodeName": "{NODES[0]}"}}}}'
    await cluster.kubectl("patch", "pod", "misled", "--subresource=status", "--type=merge", f"--patch={nomination}")
    nominated = {}

    async def follow():
        url = f"/api/v1/pods?watch=true&resourceVersion={created['metadata']['resourceVersion']}"
        async for line in cluster.api.stream(url, 300):
            changed = json.loads(line)["object"]
            if node := changed["status"].get("nominatedNodeName"):
                nominated[changed["metadata"]["name"]] = node

    async def all_bound():
        pods = await cluster.pods()
        return all(each["spec"].get("nodeName") for each in pods.values()) and pods

    cluster.spawn(follow())
    await hami.scheduler.start()
    pods = await cluster.until("every pod to be bound", all_bound)

    assert pods["misled"]["spec"]["nodeName"] == NODES[-1]
    del nominated["misled"]
    assert nominated and all(pods[name]["spec"]["nodeName"] == node for name, node in nominated.items())
    assert len({each["spec"]["nodeName"] for each in pods.values()}) == PODS // 2 + 1, "the cards are not packed full"
    assert checker.card_violations({f"{name}-0": checker.Limit(10, 10000, 100) for name in NODES}, pods.values()) == []
