"""Pods with claims are measured, billed and held to their shares like any other."""

import json
import re

import pytest

from hami_lab.claims import claim, exactly, pod_with
from hami_lab.nodes import add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from tests.dra.lab import create_all
from tests.insight.lab import hami as run_hami

pytestmark = pytest.mark.asyncio(loop_scope="module")


def using(memory):
    return {"annotations": {"hami.io/simulate-usage": f"memory={memory}"}}


async def test_pods_that_share_a_claim_close_no_memory_and_one_over_its_claim_is_evicted(cluster):
    await cluster.start_controller_manager()
    hami = await start_hami(cluster, dra=True, flags={"scheduler-filter": ["--overrun-after=1s"]})
    flags = {"agent_flags": [f"--filter-address={hami.filter_address}"], "plugin_flags": ["--dra"]}
    node = await add_nvidia_node(cluster, "n1", cards(1, memory=16384), **flags)
    await node.until_it_serves_claims()
    shared, own = claim("shared", exactly("12Gi", 50)), claim("own", exactly("2Gi", 10))
    await create_all(cluster, shared, own, *(pod_with(name, shared, **using(3000)) for name in "ab"))
    for name in "ab":
        await cluster.until_pod(name, "Running")
    await cluster.create(pod_with("greedy", own, **using(6000)))

    async def eviction():
        return [each["message"] for each in await cluster.events("greedy") if each["reason"] == "EvictedOverShare"]

    assert "lack 1,904 MiB" in (await cluster.until("the eviction", eviction))[0]
    assert not [each for each in await cluster.events("n1") if each["reason"] == "UnbookedMemory"]
    counters = [line for line in (await hami.filter.metrics()).splitlines() if line.startswith("hami_pod_booked")]
    billed = {re.search(r'workload="(.*?)".*claim_uid=.*cards="(.*?)"', line).groups() for line in counters}
    assert billed == {("Pod/greedy", "0.125"), ("Pod/a", "0.75"), ("Pod/b", "0.75")}

    sharers = re.findall(r'^hami_container_share_containers.*pod="(\w+)".* (\S+)$', await node.agent.metrics(), re.M)
    assert sorted(sharers) == [("a", "2.0"), ("b", "2.0")]
    idle = json.loads(await run_hami("", "top", "--idle", "--json", f"--filter-address={hami.filter_address}"))["items"]
    assert {each["name"]: each["used_memory"] for each in idle}["resourceclaim/shared"] == 6000
