"""A search that outlasts its filter call goes on in slices, while the cluster changes under it."""

import itertools

import pytest

from hami_sdk.scheduling.queue import NEVER
from hami_sdk.scheduling.reserve import has_room
from tests.support.builders import gpu, pod
from tests.support.scheduling import PodCase, Scenario


def with_large_pods(nodes, *names, namespace="default"):
    """Each fits two cards only once its slices share one. Every step of a search is a slice."""
    scenario = Scenario(nodes, {}, cpu_time=itertools.count().__next__)
    for name in names:
        add_large_pod(scenario, name, namespace)
    return scenario


def add_large_pod(scenario, name, namespace):
    scenario.pods[name] = pod(gpu(1, 1000), gpu(1, 1000), gpu(1, 10000), name=name, namespace=namespace)
    scenario.pods[name].metadata.uid = name


def test_the_pod_is_told_so_and_gets_its_node_at_its_next_call():
    scenario = with_large_pods({"a": 1, "b": 2}, "large")
    assert "StillSearching" in scenario.filter("large")
    assert scenario.run_searches() > 1
    queued = scenario.state.queue.by_uid["large"]
    assert queued.tried_at == NEVER and has_room(scenario.state, queued, {})
    assert scenario.filter("large") == "b"


@pytest.mark.parametrize("slices", range(8))
def test_cards_that_are_taken_during_the_search_are_not_granted_again(slices):
    scenario = with_large_pods({"a": 2}, "large")
    scenario.filter("large")
    for _ in range(slices):
        if len(scenario.state.searches):
            scenario.state.searches.resume(0)
    scenario.create("rival", PodCase(cards=2, memory=5000))
    scenario.filter("rival")
    scenario.run_searches()
    assert len(scenario.reserved()) == 1


@pytest.mark.parametrize("slices", range(4))
def test_a_pod_that_is_deleted_during_its_search_gets_nothing(slices):
    scenario = with_large_pods({"a": 2}, "large")
    scenario.filter("large")
    for _ in range(slices):
        scenario.state.searches.resume(0)
    scenario.delete("large")
    scenario.run_searches()
    assert scenario.reserved() == {}


def test_one_namespaces_searches_do_not_hold_up_anothers():
    scenario = with_large_pods({f"n{i}": 2 for i in range(20)}, *(f"flood{i}" for i in range(10)))
    add_large_pod(scenario, "other", "other")
    for name in scenario.pods:
        scenario.filter(name, ["n19"] if name == "other" else None)
    while "other" not in scenario.state.reservations.by_uid:
        scenario.state.searches.resume(0)
    assert len(scenario.reserved()) <= 3


def test_a_pod_that_fits_by_now_is_placed_though_a_search_for_it_waits_in_its_lane():
    scenario = Scenario({"a": 1}, {})
    scenario.create("preemptor", PodCase())
    scenario.state.searches.add("preemptor", "default", (None for _ in range(3)))
    assert scenario.filter("preemptor") == "a"
