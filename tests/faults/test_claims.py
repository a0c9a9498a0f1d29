"""Claims through crashes, late writes and failovers, and under quotas, gangs and policies, on simulated time."""

import asyncio
import re

import pytest

from hami_lab.claims import device_class, exactly
from hami_scheduler_filter.dra.strays import Strays
from hami_sdk.dra.claims import Claims
from tests.faults.claim_histories import ClaimStorm
from tests.faults.claims import CLAIMS, CLAIMS_PROFILE, ClaimWorld, started
from tests.faults.histories import play
from tests.faults.world import key_of
from tests.support import checker, virtual_time
from tests.support.api_server import Link
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


class CrashingLink(Link):
    """The world's filter dies at one of the writes to a claim or a Binding, which lands after a delay or never."""

    def __init__(self, world):
        super().__init__(world.server)
        self._world = world

    def fate(self, method, path):
        world = self._world
        if method != "GET" and ("/resourceclaims/" in path or "/binding" in path):
            world.writes += 1
            if world.writes == world.crash_at:
                [actor] = world.filters
                actor.kill(), virtual_time.outside(0.5, world.start_filter)
                world.add_pod(gpu(1, 6000, 10), name="rival", priority=0)
                return world.lands_after, None
        return super().fate(method, path)


class CrashingWorld(ClaimWorld):
    writes = 0

    def link_for(self, actor):
        return CrashingLink(self)


async def crash_at_a_write(write, lands_after, profile, is_deleted=False):
    world = CrashingWorld()
    world.crash_at, world.lands_after = write, lands_after
    await started(world)
    pod = world.add_pod_with(world.add_claim(exactly("6000Mi", 10)), profile)
    if is_deleted:
        virtual_time.outside(1.2, world.server.delete, "pods", key_of(pod))
    await asyncio.sleep(90)
    return world


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("profile", [CLAIMS_PROFILE, "hami-scheduler"])
@pytest.mark.parametrize("lands_after", [None, 0.001, 3, 9])
@pytest.mark.parametrize("write", [1, 2, 3])
@simulated
async def test_a_crash_at_any_write_books_no_card_twice_and_leaks_no_claim(write, lands_after, profile, is_deleted):
    world = await crash_at_a_write(write, lands_after, profile, is_deleted)
    assert world.server.pod("rival") and world.violations_once_quiet() == []
    assert len(checker.holding(world.server.pods)) == 1


def test_no_promise_is_broken_in_histories_that_mix_claims_with_pods():
    outcomes = {seed: play(seed, ClaimStorm) for seed in range(1, 41)}
    assert {seed: outcome.violations for seed, outcome in outcomes.items() if outcome.violations} == {}
    assert sum(outcome.binds for outcome in outcomes.values()) > 50


RARE_HISTORIES = {
    "its call comes while its allocation is being called off": 1689,
    "it has a reservation while its shared claim is being freed": 2031,
    "its shared claim is allocated before the watch shows the pod": 2418,
    "its shared claim is allocated while the filter is cut off": 8127,
}


@pytest.mark.parametrize("seed", RARE_HISTORIES.values(), ids=RARE_HISTORIES)
def test_a_pod_that_waits_for_a_claim_is_woken(seed):
    assert play(seed, ClaimStorm).violations == []


def test_a_former_leader_does_not_count_an_allocation_that_a_restore_has_undone():
    assert play(7219, ClaimStorm).violations == []


async def _nothing(*_):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "symptom"),
    [
        (Strays, "fence_at_takeover", _nothing, "memory of 10000"),
        (Strays, "_free", _nothing, "no pod runs with it"),
        (Claims, "_end_reservation", lambda *_: None, "drifted|memory of|waits"),
    ],
)
def test_the_histories_would_notice_a_missing_defence(monkeypatch, owner, name, replacement, symptom):
    monkeypatch.setattr(owner, name, replacement)
    violations = (each for seed in range(1, 2000) if seed % 100 for each in play(seed, ClaimStorm).violations)
    assert any(re.search(symptom, each) for each in violations)


@simulated
async def test_a_shared_claim_counts_once_against_a_quota():
    world = await started(ClaimWorld(), cards=2)
    world.set_quota("default", 7000)
    shared, other = (world.add_claim(exactly("4000Mi", 10)) for _ in range(2))
    users = [world.add_pod_with(shared) for _ in range(4)]
    await asyncio.sleep(5)
    over, within = world.add_pod_with(other), world.add_pod(gpu(1, 3000, 10))
    await asyncio.sleep(5)
    assert [world.node_of(pod) for pod in (*users, over, within)] == [*["n0"] * 4, None, "n0"]

    for pod in users[:-1]:
        world.server.delete("pods", key_of(pod))
    await asyncio.sleep(5)
    assert world.node_of(over) is None
    world.server.delete("pods", key_of(users[-1]))
    await asyncio.sleep(5)
    assert world.node_of(over) == "n0" and world.violations_once_quiet() == []


@simulated
async def test_a_gang_of_claims_gets_all_of_its_cards_or_none():
    world = await started(ClaimWorld(), nodes=2)
    blocker, template = world.add_pod(gpu(1, 6000, 10)), world.add_claim(exactly("6000Mi", 10), is_template=True)
    await asyncio.sleep(1)
    gang = {"labels": {checker.GANG: "pair"}, "annotations": {checker.GANG_SIZE: "2"}}
    members = [world.add_pod_with(template, **{key: dict(value) for key, value in gang.items()}) for _ in range(2)]
    await asyncio.sleep(10)
    assert checker.as_pods(world.server.objects[CLAIMS].values()) == []
    world.server.delete("pods", key_of(blocker))
    await asyncio.sleep(10)
    assert sorted(map(world.node_of, members)) == ["n0", "n1"] and world.violations_once_quiet() == []


@simulated
async def test_a_gang_that_shares_one_claim_needs_room_for_it_once():
    world = await started(ClaimWorld())
    shared = world.add_claim(exactly("6000Mi", 10))
    members = [
        world.add_pod_with(shared, labels={checker.GANG: "trio"}, annotations={checker.GANG_SIZE: "3"})
        for _ in range(3)
    ]
    await asyncio.sleep(10)
    assert list(map(world.node_of, members)) == ["n0"] * 3 and world.violations_once_quiet() == []


@pytest.mark.parametrize(("policy", "nodes"), [("binpack", 1), ("spread", 3), ("least-waste", 1)])
@simulated
async def test_claims_follow_the_node_policy(policy, nodes):
    world = await started(ClaimWorld(node_scheduler_policy=policy), nodes=3)
    template = world.add_claim(exactly("3000Mi", 10), is_template=True)
    pods = [world.add_pod_with(template) for _ in range(3)]
    await asyncio.sleep(5)
    assert len(set(map(world.node_of, pods)) - {None}) == nodes and all(map(world.node_of, pods))


@simulated
async def test_a_preemptor_keeps_its_room_until_kubernetes_has_freed_the_victims_claim():
    world = await started(ClaimWorld(preemption="evict"))
    template = world.add_claim(exactly("6000Mi", 10), is_template=True)
    victim = world.add_pod_with(template)
    await asyncio.sleep(3)
    world.controller._delay = lambda: 5
    world.server.on_eviction.append(lambda _: world.add_pod(gpu(1, 6000, 10), name="replacement"))
    preemptor = world.add_pod(gpu(1, 6000, 10), priority=5)
    await asyncio.sleep(30)
    assert [world.node_of(pod) for pod in (victim, preemptor, world.server.pod("replacement"))] == [None, "n0", None]
    assert world.violations_once_quiet() == []


@simulated
async def test_an_allocation_by_another_allocator_is_charged_and_closes_its_node_while_its_card_is_unknown():
    world = ClaimWorld()
    world.add_node("n0")
    [resource_slice] = world.server.objects["resourceslices"].values()
    world.server.delete("resourceslices", key_of(resource_slice))
    claim = world.add_claim(exactly("6000Mi", 10))
    result = {"request": "r0", "driver": resource_slice["spec"]["driver"], "pool": "n0", "device": "hami-gpu-0"}
    result["consumedCapacity"] = {"memory": "6000Mi", "cores": "10"}
    world.server.patch(CLAIMS, key_of(claim), {"status": {"allocation": {"devices": {"results": [result]}}}})
    world.add_pod_with(claim, "default-scheduler", nodeName="n0")
    await started(world, nodes=0)
    small, large = world.add_pod(gpu(1, 4000, 10)), world.add_pod(gpu(1, 5000, 10))
    await asyncio.sleep(3)
    assert world.node_of(small) is None
    world.server.create("resourceslices", resource_slice)
    await asyncio.sleep(3)
    assert (world.node_of(small), world.node_of(large)) == ("n0", None)


@simulated
async def test_no_pod_is_bound_with_another_drivers_claim_unallocated():
    world = await started(ClaimWorld())
    world.server.create("deviceclasses", device_class("nic", "nic.example.com"))
    nic = world.add_claim({"deviceClassName": "nic"})
    await asyncio.sleep(1)
    misrouted, unallocated = world.add_pod_with(nic), world.add_pod_with(nic, "hami-scheduler")
    assert "another driver's" in (await world.filter(misrouted)).error
    assert "has not allocated claim 'c0'" in await world.bind(unallocated, "n0")


@simulated
async def test_a_claims_room_stays_taken_after_dra_is_turned_off():
    world = await started(ClaimWorld())
    user = world.add_pod_with(world.add_claim(exactly("6000Mi", 10)))
    await asyncio.sleep(3)
    world.filters[0].kill()
    world.filter_flags["dra"] = False
    world.start_filter()
    large, small = world.add_pod(gpu(1, 5000, 10)), world.add_pod(gpu(1, 4000, 10))
    await asyncio.sleep(30)
    assert world.filters[-1].replica.cache.claims is None
    assert [world.node_of(pod) for pod in (user, large, small)] == ["n0", None, "n0"]


@simulated
async def test_a_claim_is_freed_though_the_controller_missed_that_its_pod_was_replaced():
    world = await started(ClaimWorld())
    old = world.add_pod_with(world.add_claim(exactly("6000Mi", 10)))
    await asyncio.sleep(5)
    world.controller.schedule = lambda: None
    world.server.delete("pods", key_of(old))
    new = world.add_pod(gpu(1, 6000, 10), name=old["metadata"]["name"])
    await asyncio.sleep(25)
    assert world.node_of(new) is None
    await asyncio.sleep(45)
    assert world.node_of(new) == "n0" and world.violations_once_quiet() == []


@simulated
async def test_a_claim_is_not_freed_because_the_filter_has_not_heard_of_its_pod():
    world = await started(ClaimWorld())
    pod = world.add_pod_with(world.add_claim(exactly("6000Mi", 10)))
    await asyncio.sleep(5)
    world.filters[0].replica.cache.claims.drop_pod(pod["metadata"]["uid"])
    await asyncio.sleep(100)
    assert world.claim_of(pod)["status"]["allocation"] and world.violations == []
