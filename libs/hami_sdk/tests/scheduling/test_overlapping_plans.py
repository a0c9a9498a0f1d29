"""Several plans wait for their victims at once, also on one card, and those victims end in any order."""

import random
from collections import Counter

import pytest

from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions.preempt import is_worth_planning
from hami_sdk.scheduling.hold_review import review_holds
from hami_sdk.scheduling.preemptors import preempt_for
from hami_sdk.scheduling.reclaimers import next_reclaimer
from tests.support.queues import Teams, guarantee
from tests.support.scheduling import CARD_MEMORY, PodCase


def plans_of(teams):
    """Yields each plan of reclaim or preemption that can be made while no victim ends."""
    state = teams.state
    while reclaimer := finish(next_reclaimer(state, lambda: teams.now)):
        yield reclaimer.plan
    for queued in list(state.queue.by_uid.values()):
        if is_worth_planning(state, queued, teams.now):
            yield from filter(None, [finish(preempt_for(state, queued, teams.now, reserve=True))])


def most_memory_running_on_a_card(teams):
    used = Counter()
    for name, pod in teams.pods.items():
        for allocation in teams.ledger.charges[name].allocations if pod.spec.node_name else ():
            used[allocation.card_id] += allocation.usage.memory
    return max(used.values(), default=0)


def test_a_pod_starts_once_its_own_victims_have_ended_though_another_plan_for_its_card_still_waits():
    teams = Teams({"n": 1}, {"a": {}, "b": guarantee(1)})
    teams.submit("a", 4, memory=2500)
    first, second = teams.submit("b", 2, memory=5000)
    victims = teams.reclaim()
    for name in victims:
        teams.terminate(name)
    assert set(teams.reclaim()).isdisjoint(victims)
    for name in victims:
        teams.delete(name)
    assert teams.filter(first) == "n"
    teams.prepare_bind(first, "n")
    assert teams.filter(second) != "n"
    assert teams.reserved() == {first: "n", second: "n"}


def test_a_search_that_is_between_two_steps_costs_no_pod_its_reservation():
    teams = Teams({"n": 1}, {})
    teams.submit("a", 2, memory=2500, spec={"restartPolicy": "Never"})
    reserved = teams.add(PodCase(5000))
    assert teams.filter(reserved) == "n"
    teams.submit("a", 2, memory=2500, gang="g", gang_size=2)
    review = review_holds(teams.state, teams.now)
    while not teams.ledger.drafted:
        next(review)
    teams.prepare_bind(reserved, "n")
    assert teams.state.reservations.has_prepared_bind(reserved)


@pytest.mark.parametrize("seed", range(60))
def test_no_pod_loses_the_room_that_was_cleared_for_it(seed):
    rng = random.Random(seed)
    nodes = {f"n{number}": rng.choice([1, 2]) for number in range(rng.randint(1, 2))}
    teams = Teams(nodes, rng.choice([{}, {"a": {}, "b": guarantee(4)}, {"a": {}, "b": {"weight": 3}}]))
    for _ in range(3):
        teams.submit("a", rng.randint(2, 6), memory=rng.choice([1000, 2500, 3000]), cards=rng.choice([1, 1, 2]))
    for batch in range(3):
        shape = rng.choice([{}, {}, {"cards": 2}, {"gang": f"g{batch}", "gang_size": 2}])
        teams.submit("b", 2, memory=rng.choice([2000, 4000, 5000]), priority=rng.randint(1, 2), **shape)
    running = {name for name, pod in teams.pods.items() if pod.spec.node_name}

    planned, victims = set(), set()
    for plan in plans_of(teams):
        planned.update(plan.placements)
        for victim in plan.victims:
            victims.add(victim.uid)
            teams.terminate(victim.uid)
    for name in rng.sample(sorted(victims), len(victims)):
        teams.delete(name)
        teams.bind_those_that_fit(rng.sample(list(teams.pods), len(teams.pods)))
        assert most_memory_running_on_a_card(teams) <= CARD_MEMORY
    teams.bind_those_that_fit(list(teams.pods))
    assert victims <= running
    assert [name for name in planned if not teams.pods[name].spec.node_name] == []
