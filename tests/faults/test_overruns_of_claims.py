"""Pods that share a claim, and together use more than it has. The card has 10,000 MiB."""

import asyncio

import pytest

from hami_lab.claims import exactly
from tests.faults.measured_claims import MeasuredClaimWorld
from tests.faults.world import key_of
from tests.support.virtual_time import simulated


async def run_sharing(world, memory, *names, **fields):
    await asyncio.sleep(1)
    claim, pods = world.add_claim(exactly(f"{memory}Mi", 0)), []
    for name in names:
        pods.append(world.add_pod_with(claim, name=name, **fields))
        await asyncio.sleep(10)
        assert world.node_of(pods[-1]) == "n1"
    return pods


async def beside_a_neighbour(memory, **flags):
    """`a`, `b` and `c` share 4,000 MiB, and the neighbour has 4,000 MiB, of which it uses little."""
    world = MeasuredClaimWorld(**flags)
    await run_sharing(world, 4000, "a", "b", "c")
    await world.run_pod("neighbour", 4000)
    world.memory = {"neighbour": 100, **memory}
    return world


@pytest.mark.parametrize(
    ("memory", "evicted"),
    [
        ({"a": 2000, "b": 2000}, []),
        ({"a": 2000, "b": 3900}, []),  # They harm nobody.
        ({"a": 2000, "b": 3900, "c": 1000}, ["b"]),
        ({"a": 200, "b": 300, "c": 7000}, ["c"]),
        ({"a": 3000, "b": 3100, "c": 3200}, ["c", "b"]),
    ],
)
@simulated
async def test_the_largest_users_of_a_claim_are_evicted_until_the_neighbour_has_its_share(memory, evicted):
    world = await beside_a_neighbour(memory)
    await asyncio.sleep(25)
    assert world.evicted == []
    await asyncio.sleep(200)
    assert world.evicted == evicted
    assert bool(world.events("a", "MemoryOverShare")) == (sum(memory.values()) > 4000)


@simulated
async def test_the_event_and_the_metric_give_the_figures_of_the_whole_claim():
    world = await beside_a_neighbour({"a": 2000, "b": 5000}, overrun="report")
    await asyncio.sleep(60)
    (event,) = world.events("b", "NeighbourHarmed")
    assert event.startswith("the pods that share resourceclaim/c")
    assert "use 7,000 MiB, with a share of 4,000 MiB, on card 0 of n1, where other pods now lack 1,000 MiB" in event
    assert f'pod="b"}} {3000 << 20}' in await world.metrics()
    assert (world.evicted, world.events("a", "NeighbourHarmed")) == ([], [])


@simulated
async def test_no_other_pod_of_the_claim_goes_while_the_largest_is_terminating():
    world = await beside_a_neighbour({"a": 2000, "b": 5000})
    terminating = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
    world.server.patch("pods", key_of(world.server.pod("b")), terminating)
    await asyncio.sleep(120)
    assert world.evicted == []


@simulated
async def test_no_other_pod_of_the_claim_goes_in_place_of_one_that_is_exempt():
    world = MeasuredClaimWorld(preemption_exempt_priority_classes=("vital",))
    (small,) = await run_sharing(world, 4000, "small")
    world.add_pod_with(world.claim_of(small), name="large", priorityClassName="vital")
    await world.run_pod("neighbour", 4000)
    world.memory = {"small": 2000, "large": 5000}
    await asyncio.sleep(120)
    assert world.evicted == []
    assert "it is exempt" in world.events("large", "NeighbourHarmed")[0]


@simulated
async def test_the_pods_of_another_claim_are_protected_and_never_evicted():
    world = MeasuredClaimWorld()
    await run_sharing(world, 2000, "a", "b")
    await run_sharing(world, 7000, "c", "d")
    world.memory = {"a": 1500, "b": 2000, "c": 4000, "d": 1000}
    await asyncio.sleep(120)
    assert world.evicted == ["b"]
    assert world.events("c", "MemoryOverShare") == []


@simulated
async def test_a_pods_own_share_does_not_count_against_the_claim():
    world = MeasuredClaimWorld()
    await world.run_pods_that_share(2000, own_memory=4000)
    await world.run_pod("neighbour", 3500)
    world.memory = {"both": 4500, "joiner": 3000}
    await asyncio.sleep(120)
    assert world.evicted == ["joiner"]


@simulated
async def test_nobody_is_evicted_while_a_pod_uses_a_claim_that_the_filter_does_not_know_as_its_own():
    world = MeasuredClaimWorld()
    first, *_ = await run_sharing(world, 4000, "a", "b", "c")
    await world.run_pod("neighbour", 4000)
    claim = world.claim_of(first)
    world.controller.schedule = lambda: None
    world.server.patch("resourceclaims", key_of(claim), {"status": {"reservedFor": claim["status"]["reservedFor"][:2]}})
    world.memory = {"a": 2000, "b": 5000, "c": 100}
    await asyncio.sleep(120)
    assert world.evicted == []
