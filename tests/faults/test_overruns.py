"""What follows from the driver's figures, on simulated time: closed memory, events and evictions."""

import asyncio
import random

import pytest

from hami_sdk.kube.api import ApiError
from hami_sdk.model.request import MIB
from hami_sdk.proto.node_agent_pb2 import CardUsage, ProcessUsage
from tests.faults.measured import MeasuredWorld
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


async def two_tenants(*, by_us=True, **options):
    """Of 10,000 MiB, `greedy` has a share of 2,000 and `modest` one of 4,000."""
    world = MeasuredWorld(**options)
    await world.run_pod("greedy", 2000, by_us=by_us)
    await world.run_pod("modest", 4000)
    world.memory = {"greedy": 1500, "modest": 1000}
    return world


@simulated
async def test_a_pod_over_its_share_is_told_and_stays_until_a_neighbour_cannot_get_its_own():
    world = await two_tenants()
    world.memory["greedy"] = 6000
    await asyncio.sleep(25)
    assert world.events("greedy", "MemoryOverShare") == []
    await asyncio.sleep(600)
    assert world.events("greedy", "MemoryOverShare") == [
        "it uses 6,000 MiB, with a share of 2,000 MiB, on card 0 of n1"
    ]
    assert f'namespace="default",pod="greedy"}} {4000 * MIB}' in await world.metrics()
    assert world.evicted == []

    world.memory["greedy"] = 6500
    await asyncio.sleep(15)
    assert world.evicted == ["greedy"]
    assert "where other pods now lack 500 MiB of their shares" in world.events("greedy", "EvictedOverShare")[0]
    assert 'hami_usage_evictions_total{reason="overrun",namespace="default"} 1' in await world.metrics()
    await asyncio.sleep(120)
    assert (world.evicted, world.violations_once_quiet()) == (["greedy"], [])


@simulated
async def test_a_pod_that_takes_a_neighbours_memory_at_once_is_evicted_within_a_minute_even_across_a_failover():
    world = await two_tenants()
    world.memory["greedy"] = 9000
    await asyncio.sleep(10)
    world.leader.kill(), world.start_filter()
    await asyncio.sleep(50)
    assert world.evicted == ["greedy"]


@pytest.mark.parametrize(("memory", "seconds"), [(9000, 20), (2500, 300)], ids=["a short peak", "a little over"])
@simulated
async def test_what_is_no_overrun_is_left_alone_even_on_a_full_card(memory, seconds):
    world = await two_tenants()
    await world.run_pod("third", 4000)
    world.memory["greedy"] = memory
    await asyncio.sleep(seconds)
    world.memory["greedy"] = 2000
    await asyncio.sleep(60)
    assert (world.evicted, world.events("greedy", "MemoryOverShare")) == ([], [])


NEVER_EVICTED = {
    "MIG": {"card_fields": {"sharing": CardUsage.SHARING_PARTITIONED}},
    "MPS": {"card_fields": {"sharing": CardUsage.SHARING_SERVER}},
    "oversubscribed": {"card_fields": {"memory_total_bytes": 9000 * MIB}},
    "a card of unknown size": {"card_fields": {"memory_total_bytes": None}},
    "no list of processes": {"card_fields": {"processes": None, "memory_used_bytes": 10_000 * MIB}},
    "a process of unknown size": {"memory": {"greedy": 9000, "modest": None}},
    "the neighbour's own memory is hidden": {
        "memory": {"greedy": 6000},
        "other_processes": [ProcessUsage(memory_used_bytes=4000 * MIB)],
    },
    "the neighbour has all of its share": {"memory": {"greedy": 6000, "modest": 4000}},
    "a foreign process is to blame": {
        "memory": {"greedy": 2600},
        "other_processes": [ProcessUsage(command="miner", memory_used_bytes=7000 * MIB)],
    },
}


@pytest.mark.parametrize("case", NEVER_EVICTED)
@simulated
async def test_nobody_is_evicted_unless_the_harm_is_certain(case):
    world = await two_tenants()
    world.memory["greedy"] = 9000
    vars(world).update(NEVER_EVICTED[case])
    await asyncio.sleep(300)
    assert (world.evicted, world.violations) == ([], [])
    assert "n1" in world.leader.replica.usage.tracker.nodes


@simulated
async def test_a_whole_card_has_no_share_to_exceed():
    world = MeasuredWorld(node={"memory": 8000})  # The node offers less than the card has.
    await world.run_pod("whole", 8000)
    world.memory["whole"] = 9900
    await asyncio.sleep(120)
    assert (world.evicted, world.events("whole", "MemoryOverShare")) == ([], [])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"overrun": "report"}, "the filter only reports overruns"),
        ({"by_us": False}, "an earlier device plugin started it"),
        ({"preemption_exempt_namespaces": "default"}, "it is exempt"),
    ],
)
@simulated
async def test_a_pod_that_is_spared_is_told_why_and_so_is_its_neighbour(options, why):
    world = await two_tenants(**options)
    world.memory["greedy"] = 9000
    await asyncio.sleep(300)
    assert world.evicted == []
    assert [why in message for message in world.events("greedy", "NeighbourHarmed")] == [True]
    assert ["greedy" in message for message in world.events("modest", "ShareAtRisk")] == [False]
    assert f'hami_gpu_memory_shortfall_bytes{{node="n1",device_uuid="n1-0"}} {3000 * MIB}' in await world.metrics()


@simulated
async def test_of_two_overruns_only_one_goes_and_it_is_the_less_important():
    world = MeasuredWorld()
    for name, priority in ("important", 10), ("batch", 0), ("modest", 0):
        await world.run_pod(name, 2000, priority=priority)
    world.server.dead_nodes.add("n1")  # The victim never ends.
    world.memory = {"important": 5000, "batch": 4000}
    await asyncio.sleep(300)
    assert world.evicted == ["batch"]


@simulated
async def test_an_eviction_that_a_budget_refuses_is_reported_and_tried_again():
    world = await two_tenants()
    attempts = []

    def refuse(pod):
        attempts.append(pod)
        raise ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")

    world.server.eviction_checks.append(refuse)
    world.memory["greedy"] = 9000
    await asyncio.sleep(100)
    assert 2 <= len(attempts) <= 3
    assert "its disruption budget" in world.events("greedy", "NeighbourHarmed")[0]
    world.server.eviction_checks.clear()
    await asyncio.sleep(40)
    assert world.evicted == ["greedy"]


@simulated
async def test_a_foreign_process_closes_its_memory_until_it_ends():
    world = MeasuredWorld()
    world.add_foreign_process(6000)
    await asyncio.sleep(5)
    large = world.add_pod(gpu(1, 4001))
    await asyncio.sleep(60)
    assert world.node_of(large) is None
    assert (
        "6,000 MiB of card 0 of n1 are in use without a share, by miner (pid 7)"
        in world.events("n1", "UnbookedMemory")[0]
    )
    await world.run_pod("small", 4000)

    world.other_processes.clear()
    await asyncio.sleep(6)
    assert world.node_of(large) == "n1"


@simulated
async def test_a_silent_nodes_figures_are_dropped_and_evict_nobody():
    world = await two_tenants()
    world.memory["greedy"] = 9000
    await asyncio.sleep(20)
    world.is_silent, waiting = True, world.add_pod(gpu(1, 4000))
    await asyncio.sleep(10)
    assert world.node_of(waiting) is None
    await asyncio.sleep(20)
    assert (world.node_of(waiting), world.evicted) == ("n1", [])


@simulated
async def test_figures_that_only_waver_change_nothing_in_the_ledger_and_wake_no_pod():
    world, rng = await two_tenants(), random.Random(1)
    world.memory["greedy"] = 4000
    await asyncio.sleep(10)
    waiting = world.add_pod(gpu(1, 3000))
    await asyncio.sleep(10)

    def versions():
        ledger, pod = world.leader.replica.cache.ledger, world.server.pod(waiting["metadata"]["name"])
        return ledger.generation, ledger.node_generations.tolist(), pod["metadata"]["resourceVersion"]

    before = versions()
    for second in range(0, 600, 2):
        has_peak = second % 16 < 6
        world.memory = {"greedy": rng.randint(3900, 4050) if has_peak else 1000, "modest": rng.randint(0, 4000)}
        await asyncio.sleep(2)
    assert versions() == before

    world.memory["greedy"] = 1000
    await asyncio.sleep(30)
    assert world.node_of(waiting) == "n1"
