"""Freed room goes to the first waiting pod that fits it, and holds let large pods start."""

from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from hami_sdk.model.steps import finish
from hami_sdk.scheduling.hold_review import review_holds
from tests.support.builders import nvidia_node
from tests.support.queues import guarantee, set_queues
from tests.support.scheduling import HOLD_AFTER, NodeCase, PodCase, Scenario

RUNNING = PodCase(runs_on="n1")
PAIR = PodCase(gang="g", gang_size=2)


class Case(NamedTuple):
    waiting: dict  # The oldest comes first.
    asked_first: str
    served: set


CASES = {
    "the oldest": Case({"a": PodCase(), "b": PodCase(), "c": PodCase()}, "c", {"a", "b"}),
    "the most important": Case({"a": PodCase(), "b": PodCase(), "c": PodCase(priority=1)}, "b", {"a", "c"}),
    "the namespace that holds least": Case(
        {"a": PodCase(), "b": PodCase(), "c": PodCase(namespace="new"), "d": PodCase(namespace="new")}, "b", {"a", "c"}
    ),
    "a pod that does not fit holds nobody up": Case({"a": PodCase(cards=3), "b": PodCase()}, "b", {"b"}),
    "nor does one that lacks CPU": Case({"a": PodCase(cards=2, cpu=100), "b": PodCase()}, "b", {"b"}),
    "an older gang": Case({"g0": PAIR, "g1": PAIR, "b": PodCase()}, "b", {"g0", "g1"}),
    "an older pod before a gang": Case({"a": PodCase(), "g0": PAIR, "g1": PAIR}, "g0", {"a"}),
}


def with_two_cards_freed(waiting):
    scenario = Scenario({"n1": 3}, {"stays": RUNNING, "ends0": RUNNING, "ends1": RUNNING} | waiting)
    for name in waiting:
        assert scenario.filter(name) != "n1"
    scenario.delete("ends0"), scenario.delete("ends1")
    return scenario


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_freed_room_goes_in_our_order_whichever_pod_is_asked_about(case):
    scenario = with_two_cards_freed(case.waiting)
    scenario.filter(case.asked_first)
    assert scenario.reserved().keys() == case.served
    assert [scenario.filter(name) for name in case.served] == ["n1"] * len(case.served)


def test_replicas_that_kube_scheduler_never_asks_about_again_get_one_turn_and_no_more():
    scenario = with_two_cards_freed({f"absent{i}": PodCase(priority=1) for i in range(5)} | {"b": PodCase()})
    assert scenario.filter("b") != "n1"
    for reservation in scenario.state.reservations.overdue(15):
        scenario.state.reservations.release(reservation.uid)
    assert scenario.filter("b") == "n1"


@pytest.mark.parametrize("waiting", [{"notebook": PodCase(cpu=32)}, dict.fromkeys(["g0", "g1"], PAIR._replace(cpu=16))])
def test_pods_that_kube_scheduler_has_refused_for_cpu_have_their_turn(waiting):
    scenario = Scenario({"n1": 2}, {"ends": RUNNING._replace(cards=2, cpu=64)} | waiting | {"later": PodCase(cpu=40)})
    for name in waiting:
        scenario.refuse(name, "1 Insufficient cpu")
    scenario.delete("ends")
    assert scenario.filter("later") != "n1"
    assert [scenario.filter(name) for name in waiting] == ["n1"] * len(waiting)


def test_a_turn_on_a_node_that_kube_scheduler_still_leaves_out_is_not_given_again():
    running = {"ends": RUNNING, "stays": PodCase(runs_on="n2")}
    scenario = Scenario({"n1": 1, "n2": 1}, running | {"picky": PodCase(), "later": PodCase()})
    scenario.filter("picky", ["n2"])
    scenario.delete("ends")
    assert (scenario.filter("later") != "n1", scenario.reserved()) == (True, {"picky": "n1"})
    scenario.filter("picky", ["n2"])
    scenario.state.queue.advance_generation()
    assert scenario.filter("later") == "n1"


def test_a_namespace_holds_the_larger_part_of_each_card_that_it_shares():
    scenario = Scenario({"n1": 2}, {"half": PodCase(5000, runs_on="n1"), "whole": RUNNING})
    holdings = scenario.ledger.holdings
    assert holdings.of("default") == 1.5
    scenario.put_node("n1", NodeCase(3))
    scenario.delete("whole")
    assert holdings.of("default") == 0.5
    scenario.ledger.drop_node("n1")
    assert holdings.of("default") == 0


def job(node, memory=4000, **spec):
    return PodCase(memory, runs_on=node, spec={"restartPolicy": "Never"} | spec)


def review(scenario, at=0):
    """Returns the nodes of each hold."""
    scenario.now = scenario.state.searches.now = at
    finish(review_holds(scenario.state, at))
    return {key: hold.nodes for key, hold in scenario.state.holds.by_key.items()}


def with_large_pod_waiting(running, nodes=("a", "b"), large=PodCase(priority=5)):  # noqa: B008
    scenario = Scenario(dict.fromkeys(nodes, 1), running | {"large": large})
    assert scenario.filter("large") not in nodes
    return scenario


TWO_ON_EACH = {"a0": job("a"), "a1": job("a"), "b0": job("b", 3000), "b1": job("b", 3000)}


def test_the_card_that_is_nearest_to_free_is_held_until_the_large_pod_has_it():
    scenario = with_large_pod_waiting(TWO_ON_EACH)
    assert review(scenario) == {"large": ["b"]}
    scenario.create("small", PodCase(3000))
    for name in ("b0", "b1"):
        scenario.delete(name)
        assert review(scenario) == {"large": ["b"]}
        assert scenario.filter("small", ["b"]) == "1/1 CardHeld"
    assert scenario.filter("large") == "b"
    assert review(scenario) == {}


@pytest.mark.parametrize(
    ("priority", "waited", "is_refused"), [(4, 0, True), (5, 0, False), (5, HOLD_AFTER, True), (6, 999, False)]
)
def test_all_are_steered_away_and_the_less_important_and_later_the_equal_are_refused(priority, waited, is_refused):
    scenario = with_large_pod_waiting(TWO_ON_EACH)
    review(scenario, waited)
    scenario.create("small", PodCase(1000, priority, spec={"restartPolicy": "Never"}))
    scenario.pods["small"].metadata.annotations["hami.io/node-scheduler-policy"] = "spread"
    assert scenario.filter("small") == "a"
    assert (scenario.filter("small", ["b"]) != "b") == is_refused


@pytest.mark.parametrize(("deadline", "may_backfill"), [(None, False), (700, False), (500, True)])
def test_a_pod_whose_deadline_ends_first_may_use_the_held_card(deadline, may_backfill):
    scenario = with_large_pod_waiting({"b0": job("b", activeDeadlineSeconds=600), "b1": job("b")}, ["b"])
    scenario.pods["b0"].status.start_time = datetime.fromtimestamp(0, UTC).isoformat()
    scenario.state.put_bound_pod(scenario.pods["b0"], 0)
    review(scenario)
    scenario.create("short", PodCase(1000, spec={"activeDeadlineSeconds": deadline}))
    assert (scenario.filter("short") == "b") == may_backfill


def test_every_card_of_the_node_is_held_while_the_large_pod_lacks_cpu_too():
    jobs = {f"job{i}": job("n", 1000)._replace(cpu=16) for i in range(3)}
    scenario = Scenario({"n": 4}, jobs | {"large": PodCase(priority=5, cpu=60), "small": PodCase(1000, cpu=8)})
    scenario.refuse("large", "1 Insufficient cpu")
    assert review(scenario) == {"large": ["n"]}
    assert scenario.filter("small") == "4/4 CardHeld"


@pytest.mark.parametrize(
    ("large", "small", "waited", "is_refused"), [(0.5, 1, HOLD_AFTER, False), (1, 0, 0, True), (1, 1, 0, False)]
)
def test_between_queues_a_hold_favours_the_pod_that_is_within_its_guarantee(large, small, waited, is_refused):
    scenario = with_large_pod_waiting({"b0": job("b"), "b1": job("b")}, ["b"], PodCase(namespace="large"))
    set_queues(scenario.state.fairness, {"large": guarantee(large), "small": guarantee(small)})
    assert review(scenario, waited)
    scenario.create("small", PodCase(1000, namespace="small"))
    assert (scenario.filter("small") != "b") == is_refused


def test_a_hold_moves_when_another_node_is_nearer():
    scenario = with_large_pod_waiting(TWO_ON_EACH)
    review(scenario)
    generation = scenario.state.queue.generation
    scenario.delete("a0")
    assert review(scenario) == {"large": ["a"]}
    assert scenario.state.queue.generation > generation + 1


@pytest.mark.parametrize(
    "running",
    [{"b0": job("b"), "server": PodCase(1000, runs_on="b")}, {"b0": job("b")}],
    ids=["a pod that does not end", "a single pod"],
)
def test_no_hold_waits_for(running):
    assert review(with_large_pod_waiting(running, ["b"])) == {}


def test_a_hold_lapses_without_progress_and_never_waits_for_those_pods_again():
    scenario = with_large_pod_waiting({"b0": job("b"), "b1": job("b")}, ["b"])
    assert review(scenario, HOLD_AFTER) and review(scenario, HOLD_AFTER + 599)
    assert [review(scenario, at) for at in (HOLD_AFTER + 600, 10**4, 10**5)] == [{}] * 3


def test_holds_cover_a_bounded_part_of_the_cards():
    nodes = [f"n{i}" for i in range(30)]
    running = {f"{node}-{i}": job(node) for node in nodes for i in range(2)}
    scenario = Scenario(dict.fromkeys(nodes, 1), running | {f"large{i}": PodCase(9000 + i) for i in range(8)})
    for i in range(8):
        scenario.filter(f"large{i}")
    for _ in range(4):
        held = review(scenario)
    assert list(held) == ["large0", "large1", "large2"]
    assert len({node for nodes in held.values() for node in nodes}) == 3


def test_pods_that_are_alike_get_holds_one_after_the_other():
    nodes = [f"n{i}" for i in range(30)]
    running = {f"{node}-{i}": job(node) for node in nodes for i in range(2)}
    scenario = Scenario(dict.fromkeys(nodes, 1), running | dict.fromkeys(["first", "second"], PodCase()))
    for name in "first", "second":
        scenario.filter(name)
    assert [list(review(scenario)) for _ in range(2)] == [["first"], ["first", "second"]]


@pytest.mark.parametrize(("size", "held_nodes"), [(2, 2), (3, 0)])
def test_a_gang_gets_a_hold_on_up_to_half_of_the_cards(size, held_nodes):
    members = {f"m{i}": PodCase(gang="g", gang_size=size) for i in range(size)}
    scenario = Scenario(dict.fromkeys("abcd", 1), {node: job(node) for node in "abcd"} | members)
    scenario.filter("m0")
    assert len(review(scenario).get("default/g", [])) == held_nodes


def test_a_gang_that_needs_every_card_gets_a_hold_once_all_the_pods_in_its_way_have_overtaken_it():
    members = dict.fromkeys(["m0", "m1"], PodCase(priority=1, gang="g", gang_size=2))
    scenario = Scenario(dict.fromkeys("ab", 1), {f"old-{node}": job(node) for node in "ab"} | members)
    scenario.filter("m0")
    for node in "ab":
        assert review(scenario) == {}
        scenario.create(f"new-{node}", job(node))
        scenario.delete(f"old-{node}")
    scenario.create("small", PodCase(1000))
    for node in "ab":
        assert review(scenario) == {"default/g": ["a", "b"]}
        assert scenario.filter("small") == "1/1 CardHeld"
        scenario.delete(f"new-{node}")
    assert {scenario.filter(name) for name in members} == {"a", "b"}


def test_a_hold_leaves_another_nodes_card_of_the_same_id_alone():
    scenario = with_large_pod_waiting({"b0": job("b"), "b1": job("b")}, ["b"])
    scenario.ledger.put_node(nvidia_node("small", memory=1000, id="b-0"))
    assert review(scenario) == {"large": ["b"]}
    scenario.create("other", PodCase(1000))
    assert scenario.filter("other") == "small"
