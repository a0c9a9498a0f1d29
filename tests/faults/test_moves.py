"""Moves from the plan to the Ready replacement, beside models of kube-scheduler and of the controllers."""

import asyncio
import math

import pytest

from hami_scheduler_filter.insight.move_remedies import add_moves
from hami_sdk.explain.findings import Explanation, State
from hami_sdk.kube.api import ApiError
from tests.faults.hard_rules import apart_from
from tests.faults.scattered import MOVABLE, Scattered, four_replicas
from tests.faults.world import key_of
from tests.support import checker
from tests.support.builders import gpu, with_fields
from tests.support.virtual_time import simulated


@pytest.mark.parametrize("min_available", [None, 3])
@pytest.mark.parametrize("preemption", ["off", "report"])
@simulated
async def test_two_of_four_replicas_move_in_turn_and_the_pod_runs(min_available, preemption):
    world = four_replicas(min_available, preemption=preemption)
    large = world.add_large_pod()
    await asyncio.sleep(20)
    assert world.node_of(large) == "n1"
    assert (len(world.workloads.evicted), world.workloads.fewest_ready["web"]) == (2, 3)
    assert (world.workloads.ready("web"), len(world.events("Moved"))) == (4, 2)
    assert world.violations_once_quiet() == []


@simulated
async def test_by_default_the_plan_is_only_reported():
    world = four_replicas(defrag="report")
    world.add_large_pod()
    await asyncio.sleep(300)
    [message] = world.events("MovePossible")
    assert "n1 after 2 moves" in message
    assert "web" not in message
    assert (world.workloads.evicted, world.server.objects["configmaps"]) == ([], {})


@simulated
async def test_nothing_moves_until_the_pod_has_waited():
    world = four_replicas(defrag_after=60)
    large = world.add_large_pod()
    await asyncio.sleep(58)
    assert world.workloads.evicted == []
    await asyncio.sleep(20)
    assert world.node_of(large) == "n1"


@simulated
async def test_other_pods_get_neither_the_destinations_nor_the_room_that_is_made():
    world = Scattered({"n1": 1, "n2": 1})
    world.deploy("web", ["n1-0", "n2-0"], memory=20_000)
    world.workloads.seconds_to_replace = 10
    large = world.add_large_pod(cards=1)
    await asyncio.sleep(2)
    intruders = [world.add_pod(gpu(1, 20_000)) for _ in range(2)]
    await asyncio.sleep(30)
    assert (world.node_of(large), world.workloads.cards("web")) == ("n1", {"n2-0": 2})
    assert list(map(world.node_of, intruders)) == [None, None]


@simulated
async def test_a_replacement_whose_bind_never_comes_keeps_its_destination():
    world = Scattered({"n1": 1, "n2": 1}, reservation_timeout=2)
    world.deploy("web", ["n1-0", "n2-0"], memory=20_000)
    world.binders[0].pause()
    world.add_large_pod(cards=1)
    await asyncio.sleep(2)
    intruder = world.add_pod(gpu(1, 20_000), annotations={"only-on": "n2"})
    await asyncio.sleep(10)
    assert intruder["metadata"]["uid"] not in world.leader.replica.state.reservations.by_uid
    world.binders[0].resume()
    await asyncio.sleep(20)
    assert (world.node_of(intruder), world.workloads.cards("web")) == (None, {"n2-0": 2})


@simulated
async def test_a_gang_gets_its_room_on_several_nodes():
    world = Scattered({"n1": 1, "n2": 1, "n3": 1})
    world.deploy("web", ["n1-0", "n2-0", "n3-0"])
    member = {"labels": {checker.GANG: "train"}, "annotations": {checker.GANG_SIZE: "2"}}
    members = [world.add_large_pod(cards=1, **member) for _ in range(2)]
    await asyncio.sleep(25)
    assert (all(map(world.node_of, members)), len(world.workloads.evicted)) == (True, 2)


@pytest.mark.parametrize("mode", ["move", "report"])
@simulated
async def test_moves_come_before_preemption_only_where_they_are_carried_out(mode):
    world = four_replicas(defrag=mode, defrag_after=20, preemption="evict")
    large = world.add_large_pod(priority=5)
    await asyncio.sleep(45)
    assert (world.node_of(large), len(world.workloads.evicted), world.workloads.ready("web")) == ("n1", 2, 4)
    assert (len(world.events("Preempted")), len(world.events("Moving"))) == ((0, 2) if mode == "move" else (2, 0))


@simulated
async def test_preemption_goes_ahead_where_no_move_would_do():
    world = Scattered({"n1": 2}, preemption="evict")
    world.deploy("web", ["n1-0", "n1-1"], memory=30_000)
    large = world.add_large_pod(cards=1, priority=5)
    await asyncio.sleep(10)
    assert (world.node_of(large), len(world.events("Preempted"))) == ("n1", 1)


@simulated
async def test_a_replacement_that_is_never_ready_stops_the_plan_and_frees_what_was_held():
    world = four_replicas(move_timeout=60)
    world.workloads.seconds_to_start = math.inf
    large = world.add_large_pod()
    await asyncio.sleep(1800)
    assert len(world.workloads.evicted) == 1
    assert sum("has not become Ready within 60 s" in message for message in world.events("MoveFailed")) == 2
    world.server.delete("pods", key_of(large))
    await asyncio.sleep(1)
    assert world.violations_once_quiet() == []


@simulated
async def test_a_destination_is_given_up_if_no_replacement_comes():
    world = four_replicas()
    world.workloads.seconds_to_replace = math.inf
    world.add_large_pod(cards=1)
    await asyncio.sleep(130)
    assert "no replacement has started on n1" in world.events("MoveFailed")[0]
    assert world.violations_once_quiet() == []


@simulated
async def test_a_pod_that_stops_waiting_has_no_further_pod_moved():
    world = four_replicas()
    large = world.add_large_pod()
    await asyncio.sleep(2)
    world.server.delete("pods", key_of(large))
    await asyncio.sleep(20)
    assert (len(world.workloads.evicted), world.workloads.ready("web"), world.violations_once_quiet()) == (1, 4, [])


@pytest.mark.parametrize("change", ["protected", "destination cordoned"])
@simulated
async def test_a_plan_is_judged_again_before_each_eviction(change):
    world = four_replicas()
    world.add_large_pod()
    await asyncio.sleep(2)
    waiting = [move for move in world.leader.replica.mover.tracker.by_pod.values() if move.phase == "held"]
    if change == "protected":
        for pod in world.workloads.pods("web"):
            world.server.patch("pods", key_of(pod), {"metadata": {"annotations": {"hami.io/movable": "false"}}})
    else:
        world.cordon("n1", waiting[0].card_ids[0])
    await asyncio.sleep(5)
    assert (waiting[0].phase, len(world.workloads.evicted)) == ("cancelled", 1)


@simulated
async def test_a_move_that_waits_for_a_replica_does_not_keep_the_last_room_from_it():
    world = Scattered({"n1": 2})
    world.deploy("web", ["n1-0", "n1-1"], memory=20_000)
    await asyncio.sleep(1)
    tracker = world.leader.replica.mover.tracker
    link = world.filters[0].link
    link.fate = lambda method, path: (2, 2.001) if path.endswith("/eviction") else (0.001, 0.002)
    world.add_large_pod(cards=1)
    await asyncio.sleep(1)
    [move] = tracker.by_pod.values()
    [other] = (pod for pod in world.workloads.pods("web") if pod["metadata"]["name"] != move.pod.name)
    world.workloads.seconds_to_replace = 1
    world.server.delete("pods", key_of(other))
    world.add_pod(gpu(1, 20_000))  # It takes the room of the replica that has ended.
    await asyncio.sleep(10)
    assert (world.workloads.ready("web"), world.workloads.evicted) == (2, [])
    assert "another replica waits for room" in world.events("MoveFailed")[0]


@simulated
async def test_nobody_is_evicted_if_one_eviction_of_the_plan_would_be_refused():
    world = Scattered({"n1": 2, "n2": 1})
    for name, card in ("a", "n1-0"), ("b", "n1-1"), ("c", "n2-0"):
        world.deploy(name, [card], annotations=MOVABLE)

    def refuse_b(pod):
        if pod["metadata"]["labels"]["app"] == "b":
            raise ApiError(400, "a webhook has denied the request")

    world.server.eviction_checks.append(refuse_b)
    world.add_large_pod()
    await asyncio.sleep(60)
    assert world.workloads.evicted == []
    assert world.events("MoveFailed") == ["the plan was given up: an eviction was refused (HTTP 400)"]


@simulated
async def test_a_namespace_at_its_quota_can_be_moved():
    world = four_replicas()
    world.set_quota("default", 40_000)
    large = world.add_large_pod(namespace="team")
    await asyncio.sleep(40)
    assert (world.node_of(large), world.workloads.ready("web"), world.violations_once_quiet()) == ("n1", 4, [])


@simulated
async def test_nothing_moves_for_a_pod_that_its_quota_keeps_out():
    world = four_replicas()
    world.set_quota("default", 110_000)
    world.add_pod(gpu(2, percent=100))
    await asyncio.sleep(30)
    assert world.workloads.evicted == []


@simulated
async def test_a_replacement_waits_for_the_cpu_and_the_anti_affinity_of_its_own_pod():
    world = Scattered({"n1": 2, "n2": 1})
    world.has_hard_rules = True
    world.server.patch("nodes", ("", "n1"), {"status": {"allocatable": {"cpu": "2"}}})
    world.server.patch("nodes", ("", "n2"), {"status": {"allocatable": {"cpu": "2"}}})
    world.deploy("web", ["n1-0", "n2-0"], cpu=2, affinity=apart_from({"app": "web"}))
    world.cordon("n1", "n1-0")
    await asyncio.sleep(1)
    await world.ask(lambda vacater: vacater.drain("n1", ["n1-0"], apply=True))
    await asyncio.sleep(20)
    assert (world.workloads.cards("web"), world.violations_once_quiet()) == ({"n1-1": 1, "n2-0": 1}, [])


@simulated
async def test_pods_move_for_one_that_kube_scheduler_refuses_for_the_cpu_that_they_take():
    world = Scattered({"n1": 1, "n2": 1})
    world.has_hard_rules = world.reports_lack_of_cpu = True
    for node in ("n1", "n2"):
        world.server.patch("nodes", ("", node), {"status": {"allocatable": {"cpu": "4"}}})
    world.deploy("web", ["n1-0", "n2-0"], cpu=2)
    limits = {key: str(amount) for key, amount in gpu(1, 40_000).items()}
    large = world.add_pod(with_fields({}, resources={"limits": limits, "requests": {"cpu": "4"}}))
    await asyncio.sleep(20)
    assert (world.node_of(large), world.workloads.cards("web")) == ("n1", {"n2-0": 2})


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("flags", [{"move_cooling_off": 900}, {"move_cooling_off": 0, "max_moves_per_hour": 1}])
@simulated
async def test_cooling_off_and_the_hourly_limit_hold_through_a_restart(flags, restart):
    world = four_replicas(**flags)
    first = world.add_large_pod(cards=1)
    await asyncio.sleep(15)
    if restart:
        world.filters[0].kill(), world.start_filter()
    second, seconds = world.add_large_pod(cards=1), flags["move_cooling_off"] or 3600
    await asyncio.sleep(seconds - 30)
    assert (world.node_of(first), world.node_of(second), len(world.workloads.evicted)) == ("n1", None, 1)
    await asyncio.sleep(120)
    assert world.node_of(second) == "n1"


@simulated
async def test_a_pod_that_does_not_start_after_its_moves_does_not_have_the_same_workload_moved_again():
    world = Scattered({f"n{i}": 1 for i in range(4)}, reservation_timeout=10)
    world.deploy("web", [f"n{i}-0" for i in range(4)])
    large = world.add_large_pod(cards=1)
    await asyncio.sleep(1)
    world.kube_scheduler.refused.add(large["metadata"]["uid"])
    await asyncio.sleep(300)
    world.add_pod(gpu(1, 35_000))  # It takes the card that was freed.
    await asyncio.sleep(240)
    assert len(world.workloads.evicted) == 1


@simulated
async def test_explain_says_that_pods_are_being_moved():
    world = four_replicas()
    uid = world.add_large_pod()["metadata"]["uid"]
    await asyncio.sleep(2)
    replica, found = world.leader.replica, Explanation("default", "large", State.PLACED, "")
    add_moves(found, replica.state.queue.by_uid[uid], replica.defragmenter, replica.state.ledger)
    assert (found.state, found.summary) == (State.WAITING, "Pods are being moved to make room for it on n1.")
    assert len(found.remedies[0].pods) == 2


@simulated
async def test_no_more_moves_are_under_way_than_the_limit():
    world = Scattered({"n1": 6, "n2": 2}, max_moves_at_once=2)
    for index in range(6):
        world.deploy(f"w{index}", [f"n1-{index}"], annotations=MOVABLE)
    world.workloads.seconds_to_start = 10
    large = world.add_large_pod(cards=6)
    for evicted in (2, 4, 6):
        await asyncio.sleep(5)
        assert len(world.workloads.evicted) == evicted
        await asyncio.sleep(6)
    assert world.node_of(large) == "n1"


@simulated
async def test_uncordoning_a_card_ends_its_drain():
    world = Scattered({"n1": 2})
    world.deploy("web", ["n1-0"] * 3)
    world.cordon("n1", "n1-0")
    await asyncio.sleep(1)
    _, batch = await world.ask(lambda vacater: vacater.drain("n1", ["n1-0"], apply=True))
    await asyncio.sleep(1)
    world.cordon("n1", None)
    await asyncio.sleep(20)
    assert (len(world.workloads.evicted), batch.stopped) == (1, "a card is back in service")


@simulated
async def test_a_card_that_gains_a_pod_while_it_is_being_freed_keeps_the_rest():
    world = Scattered({"n1": 2})
    world.deploy("web", ["n1-0", "n1-0", "n1-1", "n1-1", "n1-1"], memory=5000)
    await asyncio.sleep(1)
    _, batch = await world.ask(lambda vacater: vacater.defragment(nodes_only=False, apply=True))
    await asyncio.sleep(1)
    world.add_pod(gpu(1, 20_000))
    await asyncio.sleep(20)
    assert sorted(move.phase for move in batch.moves) == ["cancelled", "done"]


@pytest.mark.parametrize(("is_on", "seconds_unhealthy", "moved"), [(True, 60, 1), (True, 20, 0), (False, 60, 0)])
@simulated
async def test_the_pods_of_a_failed_card_are_moved_if_the_operator_wants_that(is_on, seconds_unhealthy, moved):
    world = Scattered({"n1": 2}, defrag="report", drain_failed_cards=is_on)
    world.deploy("web", ["n1-0", "n1-1"])
    world.add_pod(gpu(1, 1000), nodeName="n1", annotations={"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,1000,0:;"})
    healthy = world.server.node("n1")["metadata"]["annotations"]
    failed = {key: text.replace('"health": true', '"health": false', 1) for key, text in healthy.items()}
    for annotations, seconds in (failed, seconds_unhealthy), (healthy, 60):
        world.server.patch("nodes", ("", "n1"), {"metadata": {"annotations": annotations}})
        await asyncio.sleep(seconds)
    assert (len(world.workloads.evicted), len(world.events("MoveImpossible"))) == (moved, moved)
