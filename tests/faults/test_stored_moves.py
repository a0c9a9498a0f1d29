"""The record of moves, with which a new leader finishes what an earlier one began."""

import asyncio

import pytest

from tests.faults.scattered import Scattered, four_replicas
from tests.support.builders import gpu
from tests.support.virtual_time import outside, simulated


@simulated
async def test_nobody_is_evicted_while_the_move_cannot_be_stored():
    world = four_replicas()
    link = world.filters[0].link
    link.fate = lambda method, path: (None, None) if "configmaps" in path and method != "GET" else (0.001, 0.002)
    large = world.add_large_pod()
    await asyncio.sleep(60)
    assert world.workloads.evicted == []
    del link.fate
    await asyncio.sleep(30)
    assert (world.node_of(large), len(world.workloads.evicted)) == ("n1", 2)


@pytest.mark.parametrize("text", ["not JSON", '{"moves": [{"uid": 3}]}', '{"past": [[1e300, "a", "b"]]}'])
@simulated
async def test_a_record_that_was_edited_by_hand_stops_nothing(text):
    world = four_replicas()
    metadata = {"name": "hami-scheduler-filter-moves", "namespace": "kube-system"}
    world.server.create("configmaps", {"metadata": metadata, "data": {"moves.json": text}})
    large = world.add_large_pod()
    await asyncio.sleep(20)
    assert (world.node_of(large), world.violations_once_quiet()) == ("n1", [])


_STEPS = 9  # The filter makes at least this many writes, besides events and its Lease.


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("step", range(_STEPS))
@simulated
async def test_a_crash_at_each_step_loses_no_replica_and_leaves_nothing_held(step, lands, replicas):
    world = four_replicas(replicas=replicas)
    world.workloads.seconds_to_replace = 2
    await asyncio.sleep(2)
    leader, writes = world.leader, []

    def fate(method, path):
        if method != "GET" and "/events" not in path and "/leases" not in path:
            writes.append(path)
            if len(writes) == step + 1:
                leader.kill()
                outside(1, world.start_filter)
                return (0.001 if lands else None), None
        return 0.001, 0.002

    leader.link.fate = fate
    large = world.add_large_pod()
    await asyncio.sleep(120)
    assert not leader.alive
    assert (world.node_of(large), len(world.workloads.evicted), world.workloads.fewest_ready["web"]) == ("n1", 2, 3)
    assert (world.workloads.ready("web"), world.violations_once_quiet()) == (4, [])


@simulated
async def test_a_new_leader_holds_the_destination_before_it_places_any_pod():
    world = Scattered({"n1": 1, "n2": 1})
    world.deploy("web", ["n1-0", "n2-0"], memory=20_000)
    world.workloads.seconds_to_replace = 30
    world.add_large_pod(cards=1)
    await asyncio.sleep(2)
    world.filters[0].kill()
    intruder = world.add_pod(gpu(1, 20_000), annotations={"only-on": "n2"})
    world.start_filter()
    await asyncio.sleep(60)
    assert (world.node_of(intruder), world.workloads.cards("web")) == (None, {"n2-0": 2})
