"""Evictions that would be in vain, one kind at a time, beside the model of kube-scheduler."""

import asyncio

import pytest

from hami_lab.queues import queue
from tests.faults.hard_rules import HOST
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World, key_of
from tests.support import checker
from tests.support.builders import gpu, with_fields
from tests.support.virtual_time import simulated


class Busy(World):
    """Each node has one card and two CPUs, and a pod that takes all of them. An evicted pod is replaced."""

    has_hard_rules = True

    def __init__(self, priorities, **flags):
        super().__init__(**flags)
        self.evicted = []
        for name, priority in priorities.items():
            self.add_node(name)
            self.server.patch("nodes", ("", name), {"metadata": {"labels": {HOST: name}}})
            self.server.patch("nodes", ("", name), {"status": {"allocatable": {"cpu": "2"}}})
            grant = {"hami.io/vgpu-devices-allocated": f"{name}-0,NVIDIA,6000,10:;"}
            self.add_large_pod(priority=priority, nodeName=name, annotations=grant)
        self.server.observers.append(self._replace_evicted)
        self.start_filter(), self.start_binder()
        KubeScheduler(self)

    def add_large_pod(self, cpu="2", memory=6000, **fields):
        limits = {name: str(amount) for name, amount in gpu(1, memory, 10).items()}
        return self.add_pod(with_fields({}, resources={"limits": limits, "requests": {"cpu": cpu}}), **fields)

    def add_gang(self):
        member = {"priority": 5, "labels": {checker.GANG: "train"}, "annotations": {checker.GANG_SIZE: "2"}}
        return [self.add_large_pod(**member) for _ in range(2)]

    def _replace_evicted(self, kind, old, new):
        if kind == "pods" and new and "deletionTimestamp" in new["metadata"] and key_of(new) not in self.evicted:
            self.evicted.append(key_of(new))
            asyncio.get_running_loop().call_soon(self.add_large_pod)


@pytest.mark.parametrize("mode", ["report", "evict"])
@simulated
async def test_kube_scheduler_evicts_nobody_for_a_gang_that_equals_keep_from_starting(mode):
    world = Busy({"n1": 0, "n2": 5}, preemption=mode)
    world.add_gang()
    await asyncio.sleep(60)
    assert world.evicted == []


@simulated
async def test_a_gang_that_lacks_cpu_and_cards_starts_after_one_eviction_for_each_member():
    world = Busy({"n1": 0, "n2": 0}, preemption="evict")
    members = world.add_gang()
    await asyncio.sleep(10)
    assert (sorted(map(world.node_of, members)), len(world.evicted)) == (["n1", "n2"], 2)


@pytest.mark.parametrize("offset", [-3600, 3600])
@simulated
async def test_whether_a_victim_is_stuck_does_not_depend_on_the_filters_clock(offset):
    world = Busy({"n1": 0, "n2": 1}, preemption="evict")
    world.server.dead_nodes.add("n1")
    world.filters[0].clock_offset = offset
    urgent = world.add_large_pod(cpu="0", priority=5)
    await asyncio.sleep(30)
    assert len(world.evicted) == 1
    await asyncio.sleep(30)
    assert (world.node_of(urgent), len(world.evicted)) == ("n2", 2)


@simulated
async def test_a_pod_whose_room_was_only_reserved_preempts_once_the_other_is_bound():
    world = Busy({"n1": 0}, preemption="evict")
    world.server.patch("nodes", ("", "n1"), {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}})
    world.add_node("n2")
    world.binders[0].link.fate = lambda *_: (3, 3.1)
    slow = world.add_large_pod(cpu="0")
    await asyncio.sleep(1)
    urgent = world.add_large_pod(cpu="0", priority=5)
    await asyncio.sleep(15)
    assert (world.node_of(urgent), world.evicted) == ("n2", [key_of(slow)])


@pytest.mark.parametrize("mode", ["report", "evict"])
@simulated
async def test_the_cards_of_kube_schedulers_victims_are_kept_for_its_preemptor(mode):
    world = Busy({"n1": 0}, preemption=mode)
    urgent = world.add_large_pod(priority=5)
    await asyncio.sleep(1)
    assert list(world.leader.replica.state.reservations.by_uid) == [urgent["metadata"]["uid"]]
    world.add_large_pod(cpu="0")  # It needs none of the CPU that the nomination holds.
    await asyncio.sleep(5)
    assert (world.node_of(urgent), len(world.evicted)) == ("n1", 1)


@pytest.mark.parametrize("mode", ["report", "evict"])
@simulated
async def test_a_pod_that_arrives_before_the_watch_shows_the_eviction_does_not_take_the_preemptors_cards(mode):
    world = Busy({"n1": 0}, preemption=mode)
    await asyncio.sleep(1)
    urgent = world.add_large_pod(memory=9000, priority=5)
    world.filters[0].link.hiccup = lambda: asyncio.sleep(0.3)  # Each watch event is late.
    await asyncio.sleep(0.2)
    assert len(world.evicted) == 1
    world.add_pod(gpu(1, 4000, 10))
    await asyncio.sleep(10)
    assert (world.node_of(urgent), len(world.evicted)) == ("n1", 1)


@simulated
async def test_an_urgent_pod_leaves_the_cpu_that_another_queue_has_reclaimed_and_preempts_in_its_own():
    world = World(preemption="evict")
    world.has_hard_rules = world.reports_lack_of_cpu = True
    world.add_node("n1")
    world.server.patch("nodes", ("", "n1"), {"status": {"allocatable": {"cpu": "2"}}})
    world.server.create("queues", queue("default"))
    world.server.create("queues", queue("owner", cards=[{"guarantee": 0.5}]))
    world.start_filter(), world.start_binder()
    KubeScheduler(world)
    limits = {name: str(amount) for name, amount in gpu(1, 3000).items()}
    small = with_fields({}, resources={"limits": limits, "requests": {"cpu": "1"}})
    world.add_pod(small), world.add_pod(small)
    await asyncio.sleep(2)
    owner = world.add_pod(small, namespace="owner")
    await asyncio.sleep(1)
    urgent = world.add_pod(small, priority=5)
    await asyncio.sleep(20)
    assert [key_of(pod) for pod in world.server.pods if world.node_of(pod)] == [key_of(owner), key_of(urgent)]
