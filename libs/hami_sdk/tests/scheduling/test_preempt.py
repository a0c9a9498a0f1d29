from typing import NamedTuple

import pytest

from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions import preempt
from hami_sdk.scheduling.preemptors import preempt_for
from hami_sdk.scheduling.reserve import ReservationRefused
from tests.support.scheduling import RESERVATION_TIMEOUT, PodCase, Scenario

ON_N1, ON_N2 = PodCase(runs_on="n1"), PodCase(runs_on="n2")
URGENT = PodCase(priority=9)
URGENT_PAIR = PodCase(priority=9, gang="pair", gang_size=2)


class Case(NamedTuple):
    pods: dict  # The nodes n1 and n2 have one card each, and the plan is for the pod `p`.
    victims: list | None


CASES = {
    "the lowest priority is evicted": Case(
        pods={"middle": ON_N1._replace(priority=5), "low": ON_N2, "p": URGENT}, victims=["low"]
    ),
    "at one priority the fewest are evicted": Case(
        pods={"half1": ON_N1._replace(memory=5000), "half2": ON_N1._replace(memory=5000), "whole": ON_N2, "p": URGENT},
        victims=["whole"],
    ),
    "an equal priority is not evicted": Case(pods={"a": ON_N1, "b": ON_N2, "p": PodCase()}, victims=None),
    "a pod that never preempts evicts none": Case(
        pods={"a": ON_N1, "b": ON_N2, "p": URGENT._replace(preemption_policy="Never")}, victims=None
    ),
    "none is evicted for a pod that would still not fit": Case(
        pods={"a": ON_N1, "b": ON_N2, "p": URGENT._replace(memory=20_000)}, victims=None
    ),
    "a victim's gang goes with it": Case(
        pods={"a": ON_N1._replace(gang="g"), "b": ON_N2._replace(gang="g"), "p": URGENT}, victims=["a", "b"]
    ),
    "a gang evicts for all its members": Case(
        pods={"a": ON_N1, "b": ON_N2, "p": URGENT_PAIR, "q": URGENT_PAIR}, victims=["a", "b"]
    ),
    "a gang evicts none if only a part would fit": Case(
        pods={"a": ON_N1, "b": ON_N2._replace(priority=9), "p": URGENT_PAIR, "q": URGENT_PAIR}, victims=None
    ),
    "a gang with missing members evicts none": Case(pods={"a": ON_N1, "b": ON_N2, "p": URGENT_PAIR}, victims=None),
}


def plan_for(scenario, name, reserve=False):
    scenario.filter(name)
    state, queued = scenario.state, scenario.state.queue.by_uid[name]
    if not preempt.is_worth_planning(state, queued, scenario.now):
        return None
    return finish(preempt_for(state, queued, 0, reserve=reserve))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_plan_names_the_cheapest_victims_and_reserves_nothing(case):
    scenario = Scenario({"n1": 1, "n2": 1}, case.pods)
    plan = plan_for(scenario, "p")
    victims = None if plan is None else sorted(victim.name for victim in plan.victims)
    assert victims == case.victims
    assert scenario.reserved() == {}


def test_a_preemptor_keeps_its_victims_room_until_they_have_ended():
    scenario = Scenario({"n1": 1}, {"victim": ON_N1, "p": URGENT, "other": PodCase()})
    reservations = scenario.state.reservations
    plan_for(scenario, "p", reserve=True)
    assert scenario.filter("p") != "n1"
    with pytest.raises(ReservationRefused, match="have not ended yet"):
        scenario.prepare_bind("p", "n1")
    reservations.extend_while_waiting(RESERVATION_TIMEOUT)
    assert reservations.overdue(RESERVATION_TIMEOUT) == []
    scenario.delete("victim")
    assert scenario.filter("other") != "n1"
    assert scenario.filter("p") == "n1"


@pytest.mark.parametrize(
    ("has_changed", "now", "is_worth_it"), [(False, 30, False), (True, 29, False), (True, 30, True)]
)
def test_a_search_is_repeated_only_after_a_change_and_its_backoff(has_changed, now, is_worth_it):
    scenario = Scenario({"n1": 1}, {"victim": ON_N1, "p": URGENT})
    plan, queue = plan_for(scenario, "p"), scenario.state.queue
    queue.note_preemption_plan(["p"], plan, scenario.state.preemption_generation, backoff_until=30)
    if has_changed:
        queue.advance_generation()
    assert preempt.is_worth_planning(scenario.state, queue.by_uid["p"], now) == is_worth_it
