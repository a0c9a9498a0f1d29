"""The hard moments of a bind, one at a time, on a card that has room for only one of two pods."""

import asyncio

import pytest

from tests.faults.actors import FilterActor, FilterClient
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import LOCK, World, key_of
from tests.support.api_server import Link
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


class Scripted(World):
    """The next Bindings meet the fates listed: seconds until each lands, and until its sender hears."""

    def __init__(self, *, locked=False, **flags):
        super().__init__(**flags)
        self.bindings = []
        self.add_node("n1", locked=locked)
        self.first, self.second = self.add_pod(gpu(1, 6000, 10)), self.add_pod(gpu(1, 6000, 10))
        self.start_filter(), self.start_binder()

    def link_for(self, actor):
        link = Link(self.server)
        link.fate = lambda _, path: self.bindings.pop(0) if self.bindings and "/binding" in path else (0.001, 0.002)
        return link

    async def place(self, pod):
        """Whether filter and bind both succeeded."""
        result = await self.filter(pod)
        return bool(result.node_names) and not await self.bind(pod, result.node_names[0])

    async def begin_bind(self, pod, fate):
        self.bindings.append(fate)
        assert (await self.filter(pod)).node_names == ["n1"]
        binding = asyncio.create_task(self.bind(pod, "n1"))
        await asyncio.sleep(1)
        return binding


def scene(**setup):
    """Runs the test on simulated time, and has the checker judge the end of it."""

    def decorate(test):
        async def play():
            await test(world := Scripted(**setup))
            await asyncio.sleep(700)
            assert world.violations_once_quiet() == []

        return simulated(play)

    return decorate


@scene()
async def test_a_binding_that_lands_after_the_filter_restarted_is_refused(world):
    await world.begin_bind(world.first, (600, None))
    world.binders[0].kill(), world.filters[0].kill()
    world.start_filter(), world.start_binder()
    assert await world.place(world.second)
    await asyncio.sleep(600)
    assert (world.node_of(world.first), world.node_of(world.second)) == (None, "n1")


@scene()
async def test_a_binding_that_lands_just_before_the_new_filters_fence_is_counted(world):
    await world.begin_bind(world.first, (1.2, None))
    world.filters[0].kill()
    link = world.start_filter().link
    link.fate = lambda method, _: (0.5, 0.6) if method == "PATCH" else (0.001, 0.002)
    link.hiccup = lambda: asyncio.sleep(3)  # and its watch is slow to show the Binding
    assert not await world.place(world.second)
    assert world.node_of(world.first) == "n1"


@scene(locked=True)
async def test_a_lost_reply_is_found_out_and_the_bind_succeeds(world):
    assert await (await world.begin_bind(world.first, (0.001, None))) == ""
    assert not await world.place(world.second)


@scene(locked=True)
async def test_a_lost_binding_gives_back_card_and_lock_and_a_retry_books_once(world):
    world.set_quota("default", 6000)
    assert "no answer" in await (await world.begin_bind(world.first, (None, None)))
    assert LOCK not in world.server.node("n1")["metadata"]["annotations"]
    assert world.leader.replica.cache.ledger.charges == {}
    assert await world.place(world.first)


@pytest.mark.parametrize("delay", [0.01, 0.15, 0.25, 0.35, 0.45, 0.55])
@simulated
async def test_a_bind_of_a_deleted_pod_leaves_its_successor_the_lock_that_names_them_both(delay):
    world = Scripted(locked=True)
    await world.filter(world.first)
    world.binders[0].link.fate = lambda *_: (0.1, 0.2)
    doomed = asyncio.create_task(world.bind(world.first, "n1"))
    await asyncio.sleep(0.005)
    world.binders = [world.start_binder()]
    world.server.delete("pods", key := key_of(world.first))
    await asyncio.sleep(delay)
    world.bindings.append((1, 1.1))
    successor = world.add_pod(gpu(1, 6000, 10), name=key[1])
    assert await world.place(successor)
    assert "there is no pod" in await doomed
    assert world.violations == []


@scene()
async def test_a_repeated_filter_during_a_bind_does_not_move_the_reservation(world):
    world.add_node("n0")
    await asyncio.sleep(1)
    world.bindings.append((3, 3.1))
    await world.filter(world.first, ["n1"])
    binding = asyncio.create_task(world.bind(world.first, "n1"))
    await asyncio.sleep(1)
    assert (await world.filter(world.first)).node_names == ["n1"]
    assert (await world.filter(world.second, ["n1"])).failed_nodes == {"n1": "1/1 CardInsufficientMemory"}
    assert [await world.bind(world.first, "n1"), await binding] == ["", ""]


@scene()
async def test_a_claim_whose_node_is_no_longer_offered_is_fenced_before_the_pod_moves(world):
    world.add_node("n2")
    await world.begin_bind(world.first, (20, None))
    assert "called off" in (await world.filter(world.first, ["n2"])).error
    await asyncio.sleep(2)
    assert (await world.filter(world.first, ["n2"])).node_names == ["n2"]
    await asyncio.sleep(30)
    assert world.node_of(world.first) is None


@scene()
async def test_a_dead_binders_claim_is_held_until_the_sweep_has_fenced_it(world):
    await world.begin_bind(world.first, (300, None))
    world.binders[0].kill()
    world.start_binder()
    await asyncio.sleep(50)
    assert not await world.place(world.second)
    await asyncio.sleep(15)
    assert await world.place(world.second)


@scene()
async def test_a_bind_ten_minutes_after_its_filter_succeeds_only_if_the_pod_still_fits(world):
    await world.filter(world.first)
    await asyncio.sleep(600)
    assert await world.place(world.second)
    assert "no longer fits node n1: 1/1 CardInsufficientMemory" in await world.bind(world.first, "n1")
    world.server.delete("pods", ("default", world.second["metadata"]["name"]))
    await asyncio.sleep(1)
    assert await world.bind(world.first, "n1") == ""


@scene()
async def test_a_pod_is_bound_for_the_request_that_it_really_has(world):
    understated = {**world.first, "spec": {"containers": [{"name": "app0", "resources": {"limits": gpu(1, 1, 1)}}]}}
    assert await world.place(understated)
    assert "n1-0,NVIDIA,6000,10:;" in str(world.server.pod(world.first["metadata"]["name"]))
    assert "no longer fits" in await world.bind(world.second, "n1")  # never filtered, yet not bound without a card


@scene()
async def test_a_bind_with_a_running_pods_uid_under_another_name_changes_nothing(world):
    assert await world.place(world.first)
    impostor = {"metadata": {**world.first["metadata"], "name": "unknown"}}
    assert "there is no pod" in await world.bind(impostor, "n1")
    assert "already bound" in (await world.filter(world.first)).error
    assert not await world.place(world.second)


@scene()
async def test_a_card_that_turns_unhealthy_between_filter_and_bind_is_not_granted(world):
    await world.filter(world.first)
    world.server.patch("nodes", ("", "n1"), {"metadata": {"annotations": {"hami.io/device-cordon": "n1-0"}}})
    await asyncio.sleep(1)
    assert "CardCordoned" in await world.bind(world.first, "n1")


@scene()
async def test_a_terminating_pod_keeps_its_card_through_a_restart_of_the_filter(world):
    assert await world.place(world.first)
    world.server.terminate(("default", world.first["metadata"]["name"]), 100)
    world.filters[0].kill()
    world.start_filter()
    assert not await world.place(world.second)
    await asyncio.sleep(101)
    assert await world.place(world.second)


@scene()
async def test_another_schedulers_pod_is_marked_when_claimed_so_that_a_successor_fences_it(world):
    guest, bystander = (world.add_pod(gpu(1, 6000, 10), schedulerName="other") for _ in range(2))
    await world.begin_bind(guest, (100, None))
    world.binders[0].kill(), world.filters[0].kill()
    world.start_filter(), world.start_binder()
    assert await world.place(world.second)
    assert world.server.pod(bystander["metadata"]["name"]) == bystander


@scene(leader_elect=True)
async def test_after_a_graceful_stop_a_standby_places_at_once_without_waiting_for_fences(world):
    await asyncio.sleep(1)
    leader, standby = world.leader, world.start_filter()
    await asyncio.sleep(1)
    assert await world.place(world.first)
    standby.link.fate = lambda _, path: (None, None) if "/pods" in path else (0.001, 0.002)
    await leader.stop_gracefully()
    await asyncio.sleep(0.5)
    assert world.leader is standby
    assert not await world.place(world.second)


@scene(leader_elect=True)
async def test_a_pod_that_the_last_leader_refused_is_placed_once_its_quota_is_raised(world):
    world.set_quota("default", 1000)
    await asyncio.sleep(1)
    leader, _ = world.leader, world.start_filter()
    KubeScheduler(world)
    await asyncio.sleep(5)
    await leader.stop_gracefully()
    await asyncio.sleep(5)
    world.set_quota("default", 6000)
    await asyncio.sleep(2)
    assert {world.node_of(world.first), world.node_of(world.second)} == {"n1", None}


@scene(leader_elect=True)
async def test_a_paused_leader_that_wakes_claims_nothing(world):
    await asyncio.sleep(1)
    sleeper, successor = world.leader, world.start_filter()
    await asyncio.sleep(1)
    await world.filter(world.first)
    sleeper.pause()
    sleeper.stopping = True  # so that calls go to the other
    await asyncio.sleep(15)
    assert world.leader is successor
    assert await world.place(world.second)
    sleeper.resume()
    sleeper.stopping, successor.stopping = False, True
    assert "no longer fits" in await world.bind(world.first, "n1")


@scene(leader_elect=True)
async def test_a_leader_that_cannot_renew_its_lease_grants_nothing_from_its_stale_books(world):
    await asyncio.sleep(1)
    stale, _ = world.leader, world.start_filter()
    stale.link.fate = lambda _, path: (None, None) if "/leases" in path else (0.001, 0.002)
    stale.link.hiccup = lambda: asyncio.sleep(100)
    stale.stopping = True  # so that calls go to the other
    await asyncio.sleep(15)
    assert await world.place(world.second)
    world.binders[0].binder._filter = FilterClient(world, stale.name)  # as over a connection from before
    assert "cannot reach the API server" in await world.bind(world.first, "n1")


@scene(leader_elect=True)
async def test_a_killed_leader_that_restarts_at_its_old_address_does_not_forward_to_itself(world):
    await asyncio.sleep(1)
    killed = world.leader
    killed.kill()
    world.filters = [reborn := FilterActor(world, killed.name, leader_elect=True)]
    await asyncio.sleep(1)
    assert reborn.replica.leadership.leader is None
    await asyncio.sleep(12)
    assert await world.place(world.first)


@pytest.mark.parametrize("lease", ["deleted", "intact"])
@simulated
async def test_two_replicas_never_place_at_once(lease):
    world = Scripted(leader_elect=True)
    world.start_filter()
    await asyncio.sleep(5)
    if lease == "deleted":
        world.server.delete("leases", ("kube-system", "hami-scheduler-filter"))
    placing = set()
    for _ in range(600):
        await asyncio.sleep(0.05)
        placing.add(sum(f.replica.leadership.is_placing() for f in world.filters))
    assert max(placing) == 1
    assert await world.place(world.first)
