"""Placing pods before kube-scheduler asks about them."""

import pytest

from hami_sdk.model.objects import Taint
from hami_sdk.scheduling.backlog import Backlog, reserve_before_its_call
from tests.support.scheduling import NodeCase, PodCase, Scenario

PODS = {"c": PodCase(), "a": PodCase(), "d": PodCase(), "b": PodCase(), "urgent": PodCase(priority=1)}


@pytest.mark.parametrize(("second_call", "rest"), [("c", ["a", "d", "b"]), ("a", ["b", "c", "d"])])
def test_the_backlog_follows_the_order_that_kube_scheduler_shows(second_call, rest):
    backlog = Backlog()
    for pod in Scenario({}, PODS).pods.values():
        backlog.put(pod)
    for name in "urgent", second_call:
        backlog.note_call(name)
    assert [backlog.take_first().metadata.name for _ in range(len(backlog))] == rest


def reserve(scenario, name, min_nodes=1):
    reservation = reserve_before_its_call(scenario.state, scenario.pods[name], min_nodes, scenario.now)
    return reservation and reservation.placement


def test_pods_get_the_places_that_their_calls_would_give():
    nodes, pods = dict.fromkeys(["n1", "n2", "n3"], 2), {f"p{i}": PodCase(1000 * (i % 5 + 2)) for i in range(10)}
    early, called = Scenario(nodes, pods), Scenario(nodes, pods)
    placements = [reserve(early, name) for name in pods]
    assert [early.filter(name, [each.node]) for name, each in zip(pods, placements, strict=True)] == list(
        map(called.filter, pods)
    )
    assert early.ledger.charges == called.ledger.charges


def test_it_keeps_to_kube_schedulers_rules_and_gives_way_if_that_refuses_the_node():
    tainted = NodeCase(taints=(Taint("reserved", "", "NoSchedule"),))
    scenario = Scenario({"a": tainted, "b": NodeCase(cpu=1), "c": 1, "d": 1}, {"p": PodCase(cpu=2)})
    assert reserve(scenario, "p").node == "c"
    assert scenario.filter("p", ["d"]) == "d"
    assert scenario.reserved() == {"p": "d"}


@pytest.mark.parametrize(("case", "min_nodes"), [(PodCase(), 3), (PodCase(gang="g", gang_size=1), 1)])
def test_a_gang_and_the_last_room_are_left_to_the_calls(case, min_nodes):
    assert reserve(Scenario({"a": 1, "b": 1}, {"p": case}), "p", min_nodes) is None
