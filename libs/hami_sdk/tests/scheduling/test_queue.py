from typing import NamedTuple

import pytest

from hami_sdk.scheduling.reserve import has_room
from tests.support.scheduling import PodCase, Scenario


class Case(NamedTuple):
    pods: dict  # They are filtered in this order, on a node with one card that `running` fills.
    order: list
    then_deleted: tuple = ()
    would_fit: tuple = ()


CASES = {
    "the highest priority goes first": Case(
        pods={"low": PodCase(priority=1), "high": PodCase(priority=9), "middle": PodCase(priority=5)},
        order=["high", "middle", "low"],
    ),
    "equals keep their order": Case(pods={"b": PodCase(), "a": PodCase()}, order=["b", "a"]),
    "a deleted pod leaves the queue": Case(pods={"a": PodCase(), "b": PodCase()}, then_deleted=("a",), order=["b"]),
    "a departure makes room only for the pods that fit in it": Case(
        pods={"huge": PodCase(memory=20_000), "small": PodCase(memory=1000)},
        then_deleted=("running",),
        order=["huge", "small"],
        would_fit=("small",),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_refused_pods_wait_in_order(case):
    scenario = Scenario({"n1": 1}, {"running": PodCase(runs_on="n1"), **case.pods})
    for name in case.pods:
        scenario.filter(name)
    for name in case.then_deleted:
        scenario.delete(name)
    state = scenario.state
    assert scenario.queued() == case.order
    assert tuple(queued.uid for queued in state.queue.in_retry_order() if has_room(state, queued, {})) == case.would_fit
    assert scenario.reserved() == {}


def test_among_equals_the_pod_that_was_tried_last_goes_last():
    scenario = Scenario({"n1": 1}, {"running": PodCase(runs_on="n1"), "a": PodCase(), "b": PodCase()})
    scenario.filter("a")
    scenario.filter("b")
    scenario.state.queue.advance_generation()
    scenario.filter("a")
    assert scenario.queued() == ["b", "a"]


def test_pods_that_were_offered_the_same_nodes_share_one_list():
    scenario = Scenario({"n1": 1, "n2": 1}, dict.fromkeys("abc", PodCase(memory=20_000)))
    for name, nodes in {"a": ["n1", "n2"], "b": ["n2", "n1"], "c": ["n1"]}.items():
        scenario.filter(name, nodes)
    queued = scenario.state.queue.by_uid
    assert queued["a"].nodes is queued["b"].nodes
    assert queued["c"].nodes == ["n1"]
