"""A replica places nothing until its ledger holds all that was bound before its term."""

import asyncio

import pytest

from hami_sdk.model.errors import HamiError
from tests.faults.actors import FilterActor, FilterClient
from tests.faults.world import World
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


async def first_verdict(world, replica, pod):
    """Asks that replica, ready or not, until it gives anything but an error."""
    for _ in range(100):
        try:
            result = await FilterClient(world, replica.name).post_filter(pod, ["n1"])
        except HamiError:
            continue
        if not result.error:
            return result.node_names or result.failed_nodes
        await asyncio.sleep(0.5)
    return None


def lists_pods(method, path):
    return method == "GET" and path.startswith("/api/v1/pods?")


@pytest.mark.parametrize("leader_elect", [False, True])
@simulated
async def test_a_filter_that_is_still_reading_many_bound_pods_places_nothing(leader_elect):
    world = World(leader_elect=leader_elect)
    world.add_node("n1", cards=20)
    for number in range(100):
        grant = {"hami.io/vgpu-devices-allocated": f"n1-{number % 20},NVIDIA,2000,0:;"}
        world.add_pod(gpu(1, 2000), annotations=grant, nodeName="n1")
    replica = world.start_filter()
    replica.link.fate = lambda *call: (0.001, 1) if lists_pods(*call) else (0.001, 0.002)
    assert await first_verdict(world, replica, world.add_pod(gpu(1, 2000))) == {"n1": "20/20 CardInsufficientMemory"}


@simulated
async def test_a_leader_that_loses_and_regains_the_lease_during_a_refresh_does_not_trust_that_refresh():
    world = World(leader_elect=True)
    world.add_node("n1")
    world.start_binder()
    a, lists, watch_flows = world.start_filter(), [], asyncio.Event()

    def slow_refresh(*call):
        lists.extend([call] if lists_pods(*call) else [])
        return (0.001, 3) if lists_pods(*call) and len(lists) > 1 else (0.001, 0.002)

    a.link.fate, a.link.hiccup = slow_refresh, watch_flows.wait
    await asyncio.sleep(2)
    assert len(lists) == 2 and not a.replica.leadership.is_placing()  # elected, and waiting for its list
    a.pause()
    a.stopping, b = True, world.start_filter()  # so that calls go to the other
    first, second = (world.add_pod(gpu(1, 6000, 10)) for _ in range(2))
    assert await first_verdict(world, b, first) == ["n1"]
    assert await world.bind(first, "n1") == ""
    b.kill(), a.resume()
    assert await first_verdict(world, a, second) == {"n1": "1/1 CardInsufficientMemory"}
    watch_flows.set()
    await asyncio.sleep(1)
    assert world.leader is a and not world.violations


@simulated
async def test_a_replica_whose_name_begins_the_leaders_does_not_think_that_it_leads():
    world = World()
    for name in "s-10", "s-1":
        world.filters.append(FilterActor(world, name, leader_elect=True))
        await asyncio.sleep(30)
        assert world.leader.name == "s-10"
