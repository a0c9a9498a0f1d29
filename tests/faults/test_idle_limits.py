"""Idle limits, on simulated time. The one card has 10,000 MiB."""

import asyncio

import pytest

from hami_sdk.model.request import MIB
from hami_sdk.proto.node_agent_pb2 import ProcessUsage
from hami_sdk.wire.lock import rfc3339
from tests.faults.idle_limits import LIMIT, NOTICE, serves_namespaces, set_limit  # noqa: F401
from tests.faults.measured import MeasuredWorld
from tests.support import checker
from tests.support.builders import gpu, pod_json
from tests.support.virtual_time import simulated


def add_queue(world, name, **spec):
    world.server.create("queues", {"metadata": {"name": name}, "spec": spec})


async def notebook_beside_training(**flags):
    world = MeasuredWorld(**flags)
    await world.run_pod("notebook", 5000, priority=100)
    await world.run_pod("training", 5000)
    world.memory, world.busy = {"notebook": 1000, "training": 4000}, {"training": 90}
    return world


@simulated
async def test_an_idle_pod_is_warned_and_gives_way_only_after_its_notice_and_only_to_a_pod_that_then_fits():
    world = await notebook_beside_training()
    set_limit(world)
    world.add_pod(gpu(1, 6000), name="too-large")
    await asyncio.sleep(LIMIT - 30)
    assert world.events("notebook", "IdleLimitReached") == []
    await asyncio.sleep(60)
    (warning,) = world.events("notebook", "IdleLimitReached")
    assert warning.endswith("its idle limit is 10m. After another 5m, it is evicted if another pod waits for its room.")

    waiting = world.add_pod(gpu(1, 4000))
    await asyncio.sleep(NOTICE - 60)
    assert world.evicted == []
    await asyncio.sleep(60)
    assert (world.evicted, world.node_of(waiting)) == (["notebook"], "n1")
    assert world.events("notebook", "EvictedIdle") and not world.events("training", "IdleLimitReached")
    assert 'hami_usage_evictions_total{reason="idle",namespace="default"} 1' in await world.metrics()


def goes_back_to_work(world):
    world.busy["notebook"] = 1


def stops_reporting(world):
    world.is_silent = True


def may_have_hidden_processes(world):
    del world.memory["notebook"]
    world.other_processes.append(ProcessUsage(memory_used_bytes=1000 * MIB))


def loses_its_limit(world):
    world.server.delete("namespaces", ("", "default"))


@pytest.mark.parametrize("change", [goes_back_to_work, stops_reporting, may_have_hidden_processes, loses_its_limit])
@simulated
async def test_a_pod_that_was_past_its_notice_stays_once_it_is_not_known_to_be_idle(change):
    world = await notebook_beside_training()
    set_limit(world)
    await asyncio.sleep(2 * (LIMIT + NOTICE))
    assert (len(world.events("notebook", "IdleLimitReached")), world.evicted) == (1, [])

    change(world)
    await asyncio.sleep(11)
    world.add_pod(gpu(1, 4000))
    await asyncio.sleep(LIMIT)
    assert world.evicted == []


@pytest.mark.parametrize(
    ("label", "child", "parent", "is_evicted"),
    [
        ("", "", "", False),
        ("", "10m", "", True),
        ("", "", "10m", True),
        ("", "0s", "10m", False),
        ("2d", "10m", "", True),
        ("10m", "1d12h", "", True),
        ("ten-minutes", "", "", False),
    ],
)
@simulated
async def test_the_limit_is_the_shorter_of_the_namespaces_and_the_nearest_queues(label, child, parent, is_evicted):
    world = await notebook_beside_training()
    set_limit(world, label)
    add_queue(world, "science", idleLimit=parent)
    add_queue(world, "research", parent="science", namespaces=["default"], idleLimit=child)
    world.add_pod(gpu(1, 4000))
    await asyncio.sleep(LIMIT + NOTICE + 30)
    assert world.evicted == ["notebook"] * is_evicted
    assert len(world.events("default", "InvalidIdleLimit")) == (label == "ten-minutes")


@simulated
async def test_an_idle_pod_goes_before_a_working_one_is_preempted():
    world = await notebook_beside_training(preemption="evict")
    set_limit(world)
    await asyncio.sleep(LIMIT + NOTICE + 30)
    urgent = world.add_pod(gpu(1, 5000), priority=50)
    await asyncio.sleep(10)
    assert (world.evicted, world.node_of(urgent)) == (["notebook"], "n1")


@simulated
async def test_a_new_leader_gives_notice_again():
    world = await notebook_beside_training()
    set_limit(world)
    await asyncio.sleep(LIMIT + NOTICE + 30)
    world.leader.kill(), world.start_filter(), world.add_pod(gpu(1, 4000))
    await asyncio.sleep(NOTICE - 10)
    assert world.evicted == []
    await asyncio.sleep(40)
    assert world.evicted == ["notebook"]


@simulated
async def test_a_gang_stays_while_one_member_works():
    world, member = MeasuredWorld(), {"labels": {checker.GANG: "job"}, "annotations": {checker.GANG_SIZE: "2"}}
    set_limit(world)
    for name in "launcher", "worker":
        world.add_pod(gpu(1, 5000), name=name, **member)
    await asyncio.sleep(5)
    world.busy["worker"], _ = 50, world.add_pod(gpu(1, 4000))
    await asyncio.sleep(2 * (LIMIT + NOTICE))
    assert world.evicted == []
    world.busy["worker"] = 0
    await asyncio.sleep(LIMIT + NOTICE + 30)
    assert sorted(world.evicted) == ["launcher", "worker"]


@simulated
async def test_the_replacement_of_an_idle_pod_evicts_nobody():
    world = MeasuredWorld()
    set_limit(world)

    def create(owner, name):
        pod = pod_json(gpu(1, 5000), name=name, schedulerName="hami-scheduler", status={"phase": "Pending"})
        pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": owner, "controller": True}]
        pod["metadata"]["creationTimestamp"] = rfc3339(world.now())
        world.server.create("pods", pod)

    def replace(pod):
        name = pod["metadata"]["name"]
        asyncio.get_running_loop().call_soon(create, name[0], f"{name}-again")

    world.server.on_eviction.append(replace)
    create("a", "a"), create("b", "b")
    await asyncio.sleep(LIMIT + NOTICE + 30)
    world.add_pod(gpu(1, 5000), name="working")
    world.busy["working"] = 100
    await asyncio.sleep(3 * (LIMIT + NOTICE))
    assert (len(world.evicted), world.violations_once_quiet()) == (1, [])
