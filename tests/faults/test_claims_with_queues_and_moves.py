"""Queues and moves treat a claim's pod like any other."""

import asyncio

import pytest

from hami_lab.claims import exactly, pod_with
from hami_lab.queues import queue
from tests.faults.claims import CLAIMS, CLAIMS_PROFILE, ClaimWorld, started
from tests.faults.replica_sets import ReplicaSets, owned_by
from tests.soak.fleet import Share, note_of
from tests.support import checker
from tests.support.builders import gpu, with_fields
from tests.support.virtual_time import simulated


@simulated
async def test_a_queues_limit_counts_a_shared_claim_once():
    world = await started(ClaimWorld(), cards=3)
    world.server.create("queues", queue("default", cards=[{"limit": 1}]))
    shared, template = world.add_claim(exactly("5000Mi", 10)), world.add_claim(exactly("5000Mi", 10), is_template=True)
    users = [world.add_pod_with(shared) for _ in range(3)]
    await asyncio.sleep(5)
    others = [world.add_pod_with(template) for _ in range(2)]
    await asyncio.sleep(10)
    assert all(map(world.node_of, users)) and sum(bool(world.node_of(pod)) for pod in others) == 1


@pytest.mark.parametrize("owner_has_a_claim", [False, True])
@simulated
async def test_a_queue_reclaims_its_guarantee_from_a_claim_that_borrows(owner_has_a_claim):
    world = await started(ClaimWorld(preemption="evict"))
    world.server.create("queues", queue("default", cards=[{"guarantee": 1}]))
    world.server.create("queues", queue("team", minRuntime="0s"))
    borrower = world.add_pod_with(world.add_claim(exactly("6000Mi", 10), is_template=True, namespace="team"))
    await asyncio.sleep(5)
    assert world.node_of(borrower) == "n0"
    template = world.add_claim(exactly("6000Mi", 10), is_template=True)
    owner = world.add_pod_with(template) if owner_has_a_claim else world.add_pod(gpu(1, 6000, 10))
    await asyncio.sleep(120)
    assert (world.node_of(borrower), world.node_of(owner)) == (None, "n0") and world.violations_once_quiet() == []


async def replicas_on_both_nodes(claim_for, profile=CLAIMS_PROFILE):
    world = await started(ClaimWorld(defrag="move", defrag_after=0, node_scheduler_policy="spread"), nodes=2)
    workloads = ReplicaSets(world)
    for name in "web", "api":
        written = pod_with("", claim_for(world))["spec"]
        container = with_fields({}, resources=written["containers"][0]["resources"])
        annotations = note_of("NVIDIA", [Share(0, 0, 0)]) | {"hami.io/movable": "true"}
        fields = {"resourceClaims": written["resourceClaims"], "schedulerName": profile, "annotations": annotations}
        workloads.add(name, container, [], **fields)
        world.add_pod(container, labels={"app": name}, owners=owned_by(name), **fields)
        await asyncio.sleep(5)
    assert {pod["spec"]["nodeName"] for pod in world.server.pods} == {"n0", "n1"}
    return world, workloads


@pytest.mark.parametrize("profile", [CLAIMS_PROFILE, "hami-scheduler"])
@simulated
async def test_a_replica_with_a_claim_from_a_template_moves_for_a_claim_of_a_whole_card(profile):
    world, workloads = await replicas_on_both_nodes(
        lambda world: world.add_claim(exactly("3000Mi", 10), is_template=True), profile
    )
    large = world.add_pod_with(world.add_claim(exactly("10000Mi", 100)), profile)
    await asyncio.sleep(30)
    assert world.node_of(large) and len(workloads.evicted) == 1
    assert (workloads.ready("web"), workloads.ready("api")) == (1, 1)
    assert [each["reason"] for each in world.server.objects["events"].values()].count("Moved") == 1
    assert len(checker.as_pods(world.server.objects[CLAIMS].values())) == 3 and world.violations_once_quiet() == []


@simulated
async def test_a_replica_that_names_its_claim_is_not_moved():
    world, workloads = await replicas_on_both_nodes(lambda world: world.add_claim(exactly("3000Mi", 10)))
    large = world.add_pod(gpu(1, 10000))
    await asyncio.sleep(30)
    assert (world.node_of(large), workloads.evicted) == (None, [])
