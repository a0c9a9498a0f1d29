"""A pod that was deleted while it waited takes no room, no turn and no victim."""

import asyncio

from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World, key_of
from tests.support.builders import gpu
from tests.support.virtual_time import simulated

_SECONDS_OF_A_FINALIZER = 600


async def one_card(**flags):
    world = World(**flags)
    world.add_node("n1")
    world.start_filter(), world.start_binder()
    await asyncio.sleep(5)
    return world


def add_large_pod(world, **fields):
    """Only one such pod fits the card."""
    return world.add_pod(gpu(1, 6000, 10), **fields)


async def deleted_pod(world):
    pod = add_large_pod(world)
    world.server.delete("pods", key_of(pod))
    await asyncio.sleep(1)
    return pod


@simulated
async def test_a_late_call_for_a_deleted_pod_reserves_nothing():
    world = await one_card()
    assert "has ended or is being deleted" in (await world.filter(await deleted_pod(world))).error
    assert (await world.filter(add_large_pod(world))).node_names == ["n1"]


@simulated
async def test_a_late_call_for_a_deleted_pod_does_not_put_it_in_line():
    world = await one_card()
    assert (await world.filter(add_large_pod(world))).node_names == ["n1"]
    await world.filter(await deleted_pod(world))
    assert not world.leader.replica.state.queue.by_uid


@simulated
async def test_a_deleted_pod_that_a_restore_brings_back_is_placed():
    world = await one_card()
    pod = add_large_pod(world)
    snapshot = world.server.snapshot()
    world.server.delete("pods", key_of(pod))
    await asyncio.sleep(1)
    await world.restore(snapshot)
    await asyncio.sleep(30)
    assert (await world.filter(pod)).node_names == ["n1"]


@simulated
async def test_a_deleted_pod_that_a_finalizer_keeps_gets_no_turn():
    world = await one_card()
    running, deleted = add_large_pod(world), add_large_pod(world, priority=5)
    await world.filter(running), await world.bind(running, "n1"), await world.filter(deleted)
    world.server.terminate(key_of(deleted), _SECONDS_OF_A_FINALIZER)
    world.server.delete("pods", key_of(running))
    await asyncio.sleep(1)
    assert (await world.filter(add_large_pod(world))).node_names == ["n1"]


@simulated
async def test_nobody_is_evicted_for_a_deleted_pod_that_a_finalizer_keeps():
    world = await one_card(preemption="evict")
    KubeScheduler(world)
    equal = add_large_pod(world, priority=5)
    await asyncio.sleep(5)
    deleted = add_large_pod(world, priority=5)
    await asyncio.sleep(5)
    world.server.terminate(key_of(deleted), _SECONDS_OF_A_FINALIZER)
    world.server.delete("pods", key_of(equal))
    grant = {"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,6000,10:;"}
    unimportant = add_large_pod(world, nodeName="n1", annotations=grant)
    await asyncio.sleep(60)
    assert world.node_of(unimportant) == "n1"
