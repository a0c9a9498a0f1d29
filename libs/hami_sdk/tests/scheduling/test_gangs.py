from typing import NamedTuple

import pytest

from hami_sdk.scheduling.assemble import reserve_gang, reserve_started_gangs
from hami_sdk.scheduling.gangs import PROGRESS_TIMEOUT
from tests.support.scheduling import PodCase, Scenario


def gang(name, size, pods, **fields):
    return dict.fromkeys(pods, PodCase(gang=name, gang_size=size, **fields))


class Case(NamedTuple):
    cards: int
    pods: dict
    filtered: str  # Each letter is a pod.
    last_answer: str
    reserved: str


CASES = {
    "the first member reserves for all": Case(
        cards=3, pods=gang("g", 3, "abc"), filtered="a", last_answer="n1", reserved="abc"
    ),
    "a gang that is too large gets nothing": Case(
        cards=2,
        pods=gang("g", 3, "abc"),
        filtered="abc",
        last_answer="only 2 of the 3 pods that gang default/g needs would fit",
        reserved="",
    ),
    "a gang waits for its members to exist": Case(
        cards=3,
        pods=gang("g", 3, "ab"),
        filtered="a",
        last_answer="gang default/g needs 3 more pods with devices, and only 2 exist",
        reserved="",
    ),
    "only as many as are needed are reserved, starting with the filtered one": Case(
        cards=3, pods=gang("g", 2, "abc"), filtered="c", last_answer="n1", reserved="ac"
    ),
    "two gangs never hold a part each": Case(
        cards=3,
        pods=gang("g", 2, "ab") | gang("h", 2, "xy"),
        filtered="axby",
        last_answer="only 1 of the 2 pods that gang default/h needs would fit",
        reserved="ab",
    ),
    "a replacement joins a running gang alone": Case(
        cards=2,
        pods=gang("g", 3, "a", runs_on="n1") | gang("g", 3, "b"),
        filtered="b",
        last_answer="n1",
        reserved="b",
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_gang_gets_its_cards_all_or_none(case):
    scenario = Scenario({"n1": case.cards}, case.pods)
    answers = [scenario.filter(name) for name in case.filtered]
    assert case.last_answer in answers[-1]
    assert scenario.reserved() == dict.fromkeys(case.reserved, "n1")


@pytest.fixture
def assembling():
    """A gang of two is reserved on n1, and `a` is confirmed. The node n2 is full."""
    scenario = Scenario({"n1": 2, "n2": 1}, {"running": PodCase(runs_on="n2"), **gang("g", 2, "ab")})
    assert scenario.filter("a") == "n1"
    return scenario


def test_an_assembly_is_decided_by_the_last_confirmation_and_ends_with_the_last_bind(assembling):
    gangs, decided = assembling.state.gangs, []
    gangs.on_decided.append(decided.append)
    assembling.filter("a")
    assert decided == []
    assembling.filter("b")
    assert [assembly.confirmed for assembly in decided] == [{"a", "b"}]
    assembling.bind("a")
    assert gangs.is_assembling("b")
    assembling.bind("b")
    assert not gangs.is_assembling("b")


def test_a_member_that_is_refused_cancels_the_assembly(assembling):
    assembling.filter("b", ["n2"])
    assert assembling.reserved() == {}


def test_a_member_that_is_deleted_cancels_the_assembly_but_no_prepared_bind(assembling):
    assembling.prepare_bind("a", "n1")
    assembling.delete("b")
    assert not assembling.state.gangs.is_assembling("a")
    assert assembling.reserved() == {"a": "n1"}


def test_each_stall_doubles_the_backoff(assembling):
    gangs = assembling.state.gangs
    for backoff in [15, 30, 60, 120, 240, 300, 300]:
        assembling.now += PROGRESS_TIMEOUT
        gangs.expire(assembling.now - 1)
        assert assembling.reserved() == {"a": "n1", "b": "n1"}
        gangs.expire(assembling.now)
        assert assembling.reserved() == {}
        assembling.now += backoff - 1
        assert "it will be tried again" in assembling.filter("a")
        assembling.now += 1
        assert assembling.filter("a") == "n1"


def test_waiting_members_are_woken_once_when_their_gang_gets_cards():
    scenario = Scenario({"n1": 2}, {"running": PodCase(runs_on="n1"), **gang("g", 2, "ab")})
    scenario.filter("a")
    scenario.filter("b")
    scenario.delete("running")
    assert reserve_gang(scenario.state, scenario.pods["a"], now=0) is None
    assert scenario.state.gangs.take_members_to_wake() == {"a", "b"}
    assert scenario.state.gangs.take_members_to_wake() == set()


def test_a_pod_group_overrides_the_size_that_pods_state():
    scenario = Scenario({"n1": 3}, gang("g", 2, "abc"))
    scenario.state.gangs.put_pod_group("default/g", 3)
    scenario.filter("a")
    assert scenario.reserved().keys() == {"a", "b", "c"}


def test_a_new_leader_reserves_only_for_gangs_that_have_started():
    pods = gang("new", 2, "xy") | gang("started", 3, "a", runs_on="n1") | gang("started", 3, "bc")
    scenario = Scenario({"n1": 5}, pods)
    reserve_started_gangs(scenario.state, now=0)
    assert scenario.reserved().keys() == {"b", "c"}
