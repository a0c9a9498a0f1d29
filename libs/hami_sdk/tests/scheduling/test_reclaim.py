"""Reclaim: who gives cards back, who is spared, and that it comes to rest."""

import random

import msgspec
import pytest

from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions.preempt import within_own_queue
from hami_sdk.scheduling.preemptors import preempt_for
from hami_sdk.scheduling.queue import ReclaimDelay
from hami_sdk.scheduling.victims.running_pods import DisruptionBudget
from tests.support.backends import BACKENDS
from tests.support.builders import as_node
from tests.support.queues import Teams, guarantee, limit
from tests.support.scheduling import NodeCase, PodCase


def test_an_idle_guarantee_is_lent_and_the_newest_borrower_gives_it_back():
    teams = Teams({"n": 4}, {"a": guarantee(2), "b": guarantee(2)})
    for _ in range(4):
        teams.now += 100
        [newest] = teams.submit("a", 1)
    [waiting] = teams.submit("b", 1)
    assert teams.reclaim() == [newest]
    assert teams.reserved() == {waiting: "n"}
    assert teams.reclaim() == []


def test_plans_whose_victims_still_run_never_take_a_queue_below_its_due():
    teams = Teams({"n": 4}, {"a": guarantee(2), "b": guarantee(2)})
    teams.submit("a", 4)
    teams.submit("b", 4)
    assert [len(teams.reclaim()) for _ in range(4)] == [1, 1, 0, 0]


@pytest.mark.parametrize("cards", [8, 10, 13, 16])
def test_weights_settle_within_a_card_of_their_shares_and_stay(cards):
    weights = {"a": 1, "b": 2, "c": 5}
    teams = Teams({"n": cards}, {name: {"weight": weight} for name, weight in weights.items()})
    for name in weights:
        teams.submit(name, cards + 1)
    evicted = teams.settle()
    held = teams.held()
    assert all(abs(held[name] - cards * weight / 8) < 1 for name, weight in weights.items())
    assert evicted <= cards - held["a"] + 1
    teams.now += 3600
    assert teams.settle() == 0


def test_slices_are_shared_out_by_what_the_cards_can_really_hold():
    teams = Teams({"n": 10}, {"a": {}, "b": {}})
    teams.submit("a", 12, memory=6000)
    teams.submit("b", 12, memory=6000)
    teams.settle()
    assert teams.held() == {"a": 3, "b": 3}


def test_a_whole_card_is_not_taken_for_a_sliver_of_fairness():
    teams = Teams({"n": 1}, {"a": {}, "b": {}})
    teams.submit("a", 1)
    teams.submit("b", 1, memory=1000)
    assert teams.settle() == 0


@pytest.mark.parametrize(("spec", "at_once"), [({}, 0), (guarantee(1), 1)])
def test_min_runtime_holds_off_fairness_but_not_a_guarantee(spec, at_once):
    teams = Teams({"n": 2}, {"dept": {"minRuntime": "10m"}, "a": {"parent": "dept"}, "b": spec})
    teams.submit("a", 2)
    [waiting] = teams.submit("b", 1)
    assert teams.settle() == at_once
    if not at_once:
        assert teams.state.queue.by_uid[waiting].reclaim_delay is ReclaimDelay.MIN_RUNTIME
    teams.now += 600
    assert teams.settle() == 1 - at_once


def test_a_guarantee_of_one_model_takes_only_that_model():
    nodes = {"fast": NodeCase(2, model="H100"), "slow": NodeCase(2, model="T4")}
    teams = Teams(nodes, {"a": {"weight": 1000}, "b": guarantee(1, "H100")})
    teams.submit("a", 5)
    waiting = teams.submit("b", 3)
    assert teams.settle() == 1
    assert [teams.pods[name].spec.node_name for name in waiting] == ["fast", "", ""]


def test_a_guarantee_takes_from_the_queue_that_is_over_its_fair_share():
    teams = Teams({"n": 6}, {"greedy": {}, "modest": {}, "owner": guarantee(1)})
    teams.submit("greedy", 5)
    teams.now += 1000
    teams.submit("modest", 1)
    teams.submit("owner", 1)
    assert teams.settle() == 1
    assert teams.held() == {"greedy": 4, "modest": 1, "owner": 1}


def test_a_queue_at_its_parents_limit_reclaims_from_its_sibling():
    queues = {"dept": limit(2), "x": {"parent": "dept"}, "y": {"parent": "dept"} | guarantee(1), "other": {}}
    teams = Teams({"n1": 4, "n2": 4}, queues)
    teams.submit("x", 2)
    teams.submit("other", 3)
    teams.submit("y", 1)
    assert teams.settle() == 1
    assert teams.held() == {"x": 1, "y": 1, "other": 3}


@pytest.mark.parametrize(("spec", "evicted"), [(guarantee(2), 4), ({}, 0)])
def test_a_gang_goes_whole_for_a_guarantee_even_if_only_a_part_of_it_is_borrowed(spec, evicted):
    teams = Teams({"n1": 2, "n2": 2}, {"a": guarantee(2), "b": spec})
    teams.submit("a", 4, gang="g", gang_size=4)
    teams.submit("b", 1)
    assert teams.settle() == evicted


@pytest.mark.parametrize(("size", "evicted"), [(3, 3), (4, 0)])
def test_nobody_is_evicted_for_a_gang_unless_all_of_it_then_fits(size, evicted):
    teams = Teams({"n1": 2, "n2": 2}, {"a": guarantee(1), "b": guarantee(3)})
    teams.submit("a", 4)
    teams.submit("b", size, gang="g", gang_size=size)
    assert teams.settle() == evicted
    assert teams.held().get("b", 0) == evicted


@pytest.mark.parametrize(
    ("holder", "held", "waiting"),
    [
        ("outside", {}, {}),
        ("a", {"priority": 2_000_000_000}, {}),
        ("a", {"labels": {"app": "protected"}}, {}),
        ("a", {}, {"preemption_policy": "Never"}),
    ],
)
def test_some_pods_are_never_reclaimed(holder, held, waiting):
    teams = Teams({"n": 1}, {"a": {}, "b": guarantee(1)})
    budget = {
        "metadata": {"namespace": "a", "name": "pdb"},
        "spec": {"selector": {"matchLabels": {"app": "protected"}}},
    }
    teams.state.running_pods.put_budget(msgspec.convert(budget, DisruptionBudget))
    teams.submit(holder, 1, **held)
    teams.submit("b", 1, **waiting)
    assert teams.settle() == 0


def test_priority_counts_only_within_a_queue():
    teams = Teams({"n": 2}, {"a": guarantee(1), "b": guarantee(1)})
    [theirs], [own] = teams.submit("a", 1), teams.submit("b", 1, priority=5)
    [urgent] = teams.submit("b", 1, priority=1000)
    assert within_own_queue(teams.state, teams.pods[urgent], {"x": {theirs}, "y": {own}}) == {"y": {own}}
    plan = finish(preempt_for(teams.state, teams.state.queue.by_uid[urgent], 0, reserve=False))
    assert [victim.uid for victim in plan.victims] == [own]


POOL = {"spec": {"nodeSelector": {"pool": "p"}}}


@pytest.mark.parametrize(
    "hopeless",
    [{"spec": {"nodeSelector": {"no": "such"}}}, {"cards": 9}, {"cpu": 65}, {"gang": "g", "gang_size": 20}],
    ids=["no node matches", "too many cards", "too much CPU", "a gang that lacks members"],
)
def test_pods_that_could_never_start_are_no_demand(hopeless):
    teams = Teams({"n": 8}, {"a": {"weight": 10}, "b": {}, "c": {}})
    teams.submit("b", 8)
    for name in [teams.add(PodCase(namespace="a", **hopeless)) for _ in range(8)]:
        teams.refuse(name, "1 Insufficient cpu")
    teams.submit("c", 8)
    assert [status.fair_share for status in teams.statuses().values()] == [0, 4, 4]


def test_a_queue_is_due_no_more_than_the_nodes_that_it_may_use():
    teams = Teams({"p": NodeCase(2, labels={"pool": "p"}), "n": 6}, {"a": {"weight": 10}, "b": {}, "c": {}})
    teams.submit("a", 8, **POOL), teams.submit("b", 8), teams.submit("c", 8)
    teams.settle()
    assert teams.held() == {"a": 2, "b": 3, "c": 3}


def test_idle_cards_that_no_waiting_pod_may_use_are_not_divided():
    teams = Teams({"p": NodeCase(4, labels={"pool": "p"}), "idle": 8}, {"a": {}, "b": {}})
    teams.submit("a", 8, **POOL), teams.submit("b", 8, **POOL)
    teams.settle()
    assert teams.held() == {"a": 2, "b": 2}


def test_nothing_is_reclaimed_for_a_pod_while_it_lacks_its_volume():
    teams = Teams({"n": 1}, {"a": {}, "b": guarantee(1)})
    [borrower] = teams.submit("a", 1, cpu=64)
    waiting = teams.add(PodCase(namespace="b", cpu=1))
    teams.refuse(waiting, 'persistentvolumeclaim "data" not found')
    assert teams.reclaim() == []
    teams.refuse(waiting, "1 Insufficient cpu")
    assert teams.reclaim() == [borrower]


def test_under_a_parents_limit_a_pod_starts_while_the_victim_of_the_next_still_runs():
    teams = Teams({"n": 8}, {"org": limit(2), "a": {"parent": "org"}, "b": {"parent": "org"} | guarantee(2)})
    teams.submit("a", 2)
    first, second = teams.submit("b", 2)
    [victim], [next_victim] = teams.reclaim(), teams.reclaim()
    assert victim != next_victim
    teams.evict(victim)
    assert teams.filter(first) == "n"
    teams.prepare_bind(first, "n")
    assert teams.filter(second) != "n"


@pytest.mark.parametrize(
    "backend", [each for each in BACKENDS.values() if not each.vendor.is_remote], ids=lambda each: each.word
)
def test_two_queues_end_up_with_half_each_on_any_vendors_cards(backend):
    teams = Teams({}, {"a": {}, "b": {}})
    teams.ledger.put_node(as_node(backend.node("n", 4)))
    teams.submit("a", 45, limits=backend.smallest())
    full = teams.held()["a"]
    teams.submit("b", 45, limits=backend.smallest())
    teams.settle()
    assert teams.held() == pytest.approx({"a": full / 2, "b": full / 2}, abs=0.01)


def test_a_high_priority_does_not_shield_a_borrower():
    teams = Teams({"n": 1}, {"a": {}, "b": guarantee(1)})
    [borrower] = teams.submit("a", 1, priority=1_000_000_000)
    teams.submit("b", 1, priority=-5)
    assert teams.reclaim() == [borrower]


def test_nobody_is_evicted_while_other_pods_end_by_themselves():
    teams = Teams({"n": 2}, {"a": {}, "b": guarantee(1)})
    finished, _ = teams.submit("a", 2)
    teams.delete(finished)
    teams.submit("a", 1)
    [waiting] = teams.submit("b", 1)
    assert teams.reclaim() == []
    assert teams.state.queue.by_uid[waiting].reclaim_delay is ReclaimDelay.TURNOVER
    teams.now += 31
    assert len(teams.reclaim()) == 1


@pytest.mark.parametrize(("victims_age", "waits"), [(0, 60), (3600, 300)])
def test_however_many_pods_end_a_guarantee_waits_for_minutes_at_most(victims_age, waits):
    teams = Teams({"n": 1}, {"a": {}, "b": guarantee(1)})
    [borrower] = teams.submit("a", 1)
    teams.now = victims_age
    teams.submit("b", 1)
    while True:
        teams.state.fairness.turnover.note_end(teams.ledger.parts_held(borrower), teams.now)
        if teams.reclaim():
            break
        teams.now += 10
    assert teams.now - victims_age == waits


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_queues_and_pods_comes_to_rest_within_its_limits(seed):
    rng = random.Random(seed)
    nodes = {f"n{i}": NodeCase(rng.choice([2, 4]), model=rng.choice(["H100", "T4"])) for i in range(rng.randint(1, 3))}
    nodes["n0"] = nodes["n0"]._replace(labels={"pool": "p"})
    queues = {}
    for name in "abcd":
        rule = {"model": rng.choice(["", "", "H100"]), "guarantee": rng.choice([0, 0, 1, 2.5, 4])}
        rule["limit"] = rng.choice([None, None, 4, 5.5])
        queues[name] = {"weight": rng.choice([0, 1, 1, 2, 5]), "parent": rng.choice(["", "", *queues]), "cards": [rule]}
    teams = Teams(nodes, queues)
    for batch in range(8):
        namespace, size = rng.choice([*queues, *queues, "outside"]), rng.randint(1, 4)
        shape = rng.choice(
            [{}, {}, POOL, {"cards": 2}, {"memory": 3000}, {"memory": 6000}, {"gang": f"g{batch}", "gang_size": size}]
        )
        teams.submit(namespace, size, priority=rng.choice([0, 10]), **shape)
        if rng.random() < 0.5:
            teams.settle()
    teams.settle()
    teams.now += 3600
    assert teams.settle() == 0
    assert all(each.left >= 0 for name in queues for each in teams.ledger.holdings.limits(name))
    assert not [name for name in teams.evicted if name.startswith("outside")]
