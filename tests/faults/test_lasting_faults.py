"""Faults that do not pass by themselves, one at a time: restores, partitions, broken webhooks, unreadable objects."""

import asyncio

import msgspec
import pytest

from hami_node_agent.node_cache import NodeCache
from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from tests.faults.actors import VENDORS, Actor, FilterClient
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World, key_of
from tests.support.builders import gpu
from tests.support.virtual_time import simulated

NO_ANSWER, SOUND = (None, None), (0.001, 0.002)


async def started(replicas=1, **flags):
    """One card of 10,000 MiB. The first filter leads."""
    world = World(leader_elect=replicas > 1, **flags)
    world.add_node("n1")
    world.start_binder()
    for _ in range(replicas):
        world.start_filter()
        await asyncio.sleep(1)
    return world


async def place(world, pod):
    result = await world.filter(pod)
    return bool(result.node_names) and not await world.bind(pod, result.node_names[0])


async def seconds_until_bound(world, pod):
    began = loop_time()
    while not world.node_of(pod) and loop_time() - began < 200:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return loop_time() - began


def writes_to(actor, pod):
    return actor.link.calls.count(("PATCH", path_of("pods", *key_of(pod))))


# Restores


@pytest.mark.parametrize("later_writes", [0, 1000])
@pytest.mark.parametrize(("replicas", "reset_after"), [(1, 0), (1, 130), (2, 0), (2, 130)])
@simulated
async def test_a_pod_that_a_restore_brings_back_is_charged(replicas, reset_after, later_writes):
    world = await started(replicas)
    old = world.add_pod(gpu(1, 6000, 10))
    assert await place(world, old)
    snapshot = world.server.snapshot()
    world.server.delete("pods", key_of(old))
    await asyncio.sleep(5)
    for actor in world.filters:
        actor.link.before_reset = lambda: asyncio.sleep(reset_after)
    await world.restore(snapshot, later_writes)
    KubeScheduler(world)
    new = world.add_pod(gpu(1, 6000, 10))
    await asyncio.sleep(40)
    assert (world.node_of(new), world.violations_once_quiet()) == (None, [])
    world.server.delete("pods", key_of(old))
    assert await seconds_until_bound(world, new) < 2


@simulated
async def test_a_pod_whose_binding_a_restore_undid_is_placed_again():
    world = await started()
    pod = world.add_pod(gpu(1, 6000, 10))
    snapshot = world.server.snapshot()
    assert await place(world, pod)
    await world.restore(snapshot)
    assert await place(world, pod)
    assert world.violations_once_quiet() == []


@simulated
async def test_a_bind_that_was_prepared_before_a_restore_does_not_get_a_restored_pods_card():
    world = await started()
    old = world.add_pod(gpu(1, 6000, 10))
    assert await place(world, old)
    new = world.add_pod(gpu(1, 6000, 10))
    snapshot = world.server.snapshot()
    world.server.delete("pods", key_of(old))
    await asyncio.sleep(1)
    binder = world.binders[0]
    binder.link.fate = lambda *_: NO_ANSWER
    asyncio.create_task(place(world, new))  # noqa: RUF006
    await asyncio.sleep(1)
    binder.kill(), world.start_binder()
    await world.restore(snapshot)
    assert not await place(world, new)
    assert world.violations == []


@simulated
async def test_a_watch_that_has_gone_silent_is_replaced_once_a_call_names_a_pod_that_it_has_missed():
    world = await started()
    old = world.add_pod(gpu(1, 6000, 10))
    assert await place(world, old)
    link = world.leader.link
    link.hiccup = lambda: asyncio.sleep(1000 if loop_time() < 3 else 0)
    world.server.delete("pods", key_of(old))
    KubeScheduler(world)
    assert await seconds_until_bound(world, world.add_pod(gpu(1, 6000, 10))) < 10


@pytest.mark.parametrize("later_writes", [0, 1000])
@simulated
async def test_a_node_agent_follows_a_restore_that_undoes_a_write_which_its_watch_had_not_shown_yet(later_writes):
    world = World()
    world.add_node("n1")
    revived, served = (world.add_pod(gpu(1, 1000), nodeName="n1") for _ in range(2))
    snapshot, agent = world.server.snapshot(), Actor(world, "agent")
    cache = NodeCache(agent.link, "n1", VENDORS)
    agent.keep_running(cache.pod_watch.run())
    await asyncio.sleep(1)
    world.server.delete("pods", key_of(revived))
    await asyncio.sleep(1)

    async def reset():
        await asyncio.sleep(1)
        raise ApiError(0, "connection reset")

    agent.link.hiccup = reset
    await cache.annotate_pod(cache.pods()[served["metadata"]["uid"]], {"hami.io/bind-phase": "success"}, {})
    del agent.link.hiccup
    await world.restore(snapshot, later_writes)
    await asyncio.sleep(5)
    assert cache.pods() == {pod["metadata"]["uid"]: msgspec.convert(pod, Pod) for pod in (revived, served)}
    assert cache.deleted_pods() == {}


# Partitions


@simulated
async def test_a_leader_that_is_cut_off_stops_leading_and_sends_kube_scheduler_away_until_it_is_back():
    world = await started(2)
    cut_off, successor = world.filters
    world.scheduler = FilterClient(world, keeps_connection=True)
    world.scheduler.connected_to = cut_off
    cut_off.link.fate = lambda *_: NO_ANSWER
    await asyncio.sleep(10)
    assert (cut_off.replica.leadership.is_leader, cut_off.replica.why_not_ready()) == (
        False,
        "cannot reach the API server",
    )
    to_filter = world.binders[0].binder._filter = FilterClient(world, keeps_connection=True)
    to_filter.connected_to = cut_off
    KubeScheduler(world)
    assert await seconds_until_bound(world, world.add_pod(gpu(1, 1000, 10))) < 5
    assert "BindingFailed" not in [event["reason"] for event in world.server.objects["events"].values()]
    cut_off.link.fate = lambda *_: SOUND
    await asyncio.sleep(5)
    assert cut_off.ready and world.leader is successor


@simulated
async def test_a_filter_without_an_election_that_is_cut_off_says_so_until_it_is_back():
    world = await started()
    alone = world.leader
    alone.link.fate = lambda *_: NO_ANSWER
    await asyncio.sleep(10)
    assert (alone.replica.leadership.is_leader, alone.ready) == (False, False)
    alone.link.fate = lambda *_: SOUND
    await asyncio.sleep(8)
    assert alone.ready and await place(world, world.add_pod(gpu(1, 1000, 10)))


@simulated
async def test_a_standby_that_cannot_reach_the_leader_sends_kube_scheduler_away():
    world = await started(2)
    standby = world.filters[1]
    standby.replica.leadership.leader.scheduler.is_connected = lambda: False
    world.scheduler = FilterClient(world, keeps_connection=True)
    world.scheduler.connected_to = standby
    pod, kept = world.add_pod(gpu(1, 1000, 10)), []
    for _ in range(4):  # Each call waits for 8 s. The first few may be waiting for an election.
        assert "no leader" in (await world.filter(pod)).error
        kept.append(world.scheduler.connected_to is standby)
    assert kept == [True, True, True, False]


@pytest.mark.parametrize("replicas", [1, 2])
@simulated
async def test_a_leader_that_cannot_list_pods_gets_out_of_the_way(replicas):
    world = await started(replicas)
    blind = world.leader
    call = blind.link.call

    async def forbid_lists(method, path, body=None):
        if path.startswith("/api/v1/pods?"):
            raise ApiError(403, "forbidden")
        return await call(method, path, body)

    blind.link.call = forbid_lists
    blind.replica.cache.pods.restart()
    await asyncio.sleep(15)
    if replicas == 1:
        assert blind.replica.why_not_ready() == "cannot reach the API server"
    else:
        assert world.leader is not blind and await place(world, world.add_pod(gpu(1, 1000, 10)))


@simulated
async def test_a_standby_takes_kube_schedulers_proposal_of_victims_to_the_leader():
    world = await started(2)
    standby = FilterClient(world, world.filters[1].name)
    victim = world.add_pod({"cpu": 1}, nodeName="n1")
    urgent, proposal = world.add_pod(gpu(1, 6000, 10), priority=5), {"n1": [victim["metadata"]["uid"]]}
    assert await standby.post_preempt(urgent, proposal) == proposal
    await world.filter(world.add_pod(gpu(1, 6000, 10), priority=5))  # Only the leader knows of this reservation.
    assert await standby.post_preempt(urgent, proposal) == {}
    world.leader.kill()
    with pytest.raises(HamiError, match="status of failure"):
        await standby.post_preempt(urgent, proposal)


# A webhook that is down


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.parametrize(
    ("covers", "cards", "longest_wait"), [(("",), 1, 5), (("", "status"), 2, 7), (("", "status"), 1, 30)]
)
@simulated
async def test_pods_that_take_no_write_do_not_stop_a_new_leader(covers, cards, longest_wait, hangs):
    world = await started()
    world.leader.kill()
    for _ in range(16):
        world.add_pod(gpu(cards, 1, 0), namespace="team")
    world.server.broken_webhooks["team"] = covers
    link = world.start_filter().link
    link.fate = lambda method, path: (
        NO_ANSWER
        if hangs and method == "PATCH" and "/team/" in path and ("status" in covers or "/status" not in path)
        else SOUND
    )
    await asyncio.sleep(longest_wait)
    assert world.filters[0].ready and await place(world, world.add_pod(gpu(1, 1000, 10)))


@simulated
async def test_a_new_leader_waits_out_the_binding_of_a_pod_that_takes_no_write():
    world = await started()
    world.binders[0].link.fate = lambda *_: (9.9, None)
    asyncio.create_task(place(world, late := world.add_pod(gpu(1, 6000, 10), namespace="team")))  # noqa: RUF006
    await asyncio.sleep(0.1)
    world.server.broken_webhooks["team"] = ("", "status")
    world.binders[0].kill(), world.leader.kill()
    world.start_binder(), world.start_filter()
    KubeScheduler(world).refused.add(late["metadata"]["uid"])
    other = world.add_pod(gpu(1, 6000, 10))
    await asyncio.sleep(60)
    assert (world.node_of(late), world.node_of(other), world.violations_once_quiet()) == ("n1", None, [])


@simulated
async def test_a_reservation_whose_fence_hangs_delays_no_other_and_is_tried_less_and_less():
    world = await started(reservation_timeout=5)
    stuck, other = world.add_pod(gpu(1, 1000, 10), namespace="team"), world.add_pod(gpu(1, 1000, 10))
    world.binders[0].link.fate = lambda *_: NO_ANSWER
    world.leader.link.fate = lambda method, path: (None, 30) if method == "PATCH" and "/team/pods" in path else SOUND
    for pod in stuck, other:
        asyncio.create_task(place(world, pod))  # noqa: RUF006
        await asyncio.sleep(2)
    world.binders[0].kill()
    await asyncio.sleep(5)
    assert list(world.leader.replica.state.reservations.by_uid) == [stuck["metadata"]["uid"]]
    await asyncio.sleep(300)
    assert writes_to(world.leader, stuck) < 10


@simulated
async def test_pods_that_cannot_be_woken_keep_no_other_waiting_and_are_woken_once_they_can_be():
    world = await started()
    world.set_quota("team", 0), world.set_quota("default", 0)
    stuck = [world.add_pod(gpu(1, 100, 0), namespace="team", priority=5) for _ in range(40)]
    other = world.add_pod(gpu(1, 100, 0))
    KubeScheduler(world)
    await asyncio.sleep(5)
    link = world.leader.link
    link.fate = lambda method, path: NO_ANSWER if method == "PATCH" and "/team/pods" in path else SOUND
    world.set_quota("team", 100), world.set_quota("default", 100)
    assert await seconds_until_bound(world, other) < 2
    await asyncio.sleep(300)
    assert 0 < max(writes_to(world.leader, pod) for pod in stuck) < 15
    link.fate = lambda *_: SOUND
    await asyncio.sleep(40)
    assert sum(bool(world.node_of(pod)) for pod in stuck) == 1


@simulated
async def test_a_pod_that_kube_scheduler_refuses_after_each_wake_is_woken_less_and_less():
    world = await started()
    world.set_quota("default", 0)
    pod, scheduler = world.add_pod(gpu(1, 1000, 10)), KubeScheduler(world)
    await asyncio.sleep(5)
    scheduler.refused.add(pod["metadata"]["uid"])
    for second in range(200):
        world.set_quota("default", 1000 + second)
        await asyncio.sleep(1)
    assert writes_to(world.leader, pod) == 5  # after 0, 10, 30, 70 and 150 s


# Objects that we cannot handle


@simulated
async def test_a_bound_pod_that_cannot_be_decoded_closes_its_node_and_no_other():
    world = await started()
    world.add_node("n2")
    grant = {"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,9000,0:;"}
    odd = world.add_pod(gpu(1, 9000), annotations=grant, nodeName="n1", priority="high")
    await asyncio.sleep(1)
    pod = world.add_pod(gpu(1, 6000, 10))
    assert "unreadable NVIDIA grant" in (await world.filter(pod, ["n1"])).failed_nodes["n1"]
    assert (await world.filter(pod)).node_names == ["n2"]
    world.server.delete("pods", key_of(odd))
    await asyncio.sleep(1)
    assert (await world.filter(pod, ["n1"])).node_names == ["n1"]


@simulated
async def test_a_listener_that_raises_keeps_no_change_from_the_others():
    world = await started()
    world.leader.replica.cache.on_bound.insert(0, lambda _: 1 / 0)
    assert await place(world, world.add_pod(gpu(1, 6000, 10)))
    await asyncio.sleep(1)
    assert (world.leader.replica.state.reservations.by_uid, world.violations_once_quiet()) == ({}, [])
