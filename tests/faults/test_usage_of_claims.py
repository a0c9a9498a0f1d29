"""Overruns, idle limits and card-hours of pods that share a claim and have a share of their own beside it."""

import asyncio

from tests.faults.idle_limits import LIMIT, NOTICE, serves_namespaces, set_limit  # noqa: F401
from tests.faults.measured_claims import MeasuredClaimWorld
from tests.faults.world import key_of
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


@simulated
async def test_what_a_pod_uses_of_a_shared_claim_is_no_overrun_of_its_own_share():
    world = MeasuredClaimWorld()
    await world.run_pods_that_share(8000)
    world.memory = {"both": 8500, "joiner": 400}
    await asyncio.sleep(120)
    assert (world.evicted, world.events("both", "MemoryOverShare")) == ([], [])
    await world.run_pod("third", 1000)  # No memory is closed either.


@simulated
async def test_what_pods_use_beyond_their_shared_claim_is_closed_under_the_claims_name():
    world = MeasuredClaimWorld()
    await world.run_pods_that_share(4000)
    world.memory = {"both": 4000, "joiner": 4000}
    await asyncio.sleep(60)
    waiting = world.add_pod(gpu(1, 3000))
    await asyncio.sleep(60)
    assert (world.evicted, world.node_of(waiting)) == ([], None)
    (event,) = world.events("n1", "UnbookedMemory")
    assert event.startswith("3,000 MiB of card 0 of n1 are in use without a share, by default/resourceclaim/")


@simulated
async def test_a_pod_is_not_idle_while_it_may_work_on_the_card_of_a_shared_claim():
    world = MeasuredClaimWorld(node={"cards": 2})
    await world.run_pods_that_share(10_000, card=1, own_memory=10_000)
    set_limit(world)
    world.add_pod(gpu(1, 5000))
    await asyncio.sleep(LIMIT + NOTICE + 60)
    assert (world.evicted, world.events("both", "IdleLimitReached")) == ([], [])


@simulated
async def test_a_shared_claim_on_its_card_does_not_protect_an_idle_pod():
    world = MeasuredClaimWorld()
    await world.run_pods_that_share(4000)
    await world.run_pod("notebook", 5000)
    world.busy = {"both": 50}
    set_limit(world)
    waiting = world.add_pod(gpu(1, 5000))
    await asyncio.sleep(LIMIT + NOTICE + 60)
    assert (world.evicted, world.node_of(waiting)) == (["notebook"], "n1")


@simulated
async def test_a_claim_has_a_counter_for_each_of_its_pods_that_outlasts_them():
    world = MeasuredClaimWorld()
    pods = await world.run_pods_that_share(4000)
    await asyncio.sleep(100)
    for pod in pods:  # Nothing was scraped while they ran.
        world.server.delete("pods", key_of(pod))
    await asyncio.sleep(60)
    billed = await world.billed()
    assert {key: cards for key, (cards, _) in billed.items()} == {
        ("both", False): 0.1,
        ("both", True): 0.4,
        ("joiner", True): 0.4,
    }
    assert 119 <= billed["both", True][1] <= 122
