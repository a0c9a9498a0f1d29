"""Queues: their tree, their limits, what each is due, and whose turn it is."""

import pytest

from hami_sdk.engine.ledger.holdings import CardModel, names_model
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.fairness.fair_shares import Demand, divide
from tests.support.queues import Teams, guarantee, limit
from tests.support.scheduling import NodeCase, PodCase


@pytest.mark.parametrize(
    ("words", "name", "covers"),
    [
        ("H100", "NVIDIA-NVIDIA H100 80GB HBM3", True),
        ("h100", "NVIDIA H100-SXM5", True),
        ("A100 SXM4", "NVIDIA A100-SXM4-40GB", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("L4", "NVIDIA L40S", False),
        ("910B", "Ascend910B", True),
        ("910B", "Ascend910B3", False),
        ("nvidia", "Tesla T4", True),
        ("", "Tesla T4", True),
        (".*", "Tesla T4", False),
    ],
)
def test_a_model_is_named_by_whole_words(words, name, covers):
    assert names_model(words, CardModel("NVIDIA", name)) == covers


@pytest.mark.parametrize(
    ("total", "demands", "shares"),
    [
        (16, [(0, 1, 99), (0, 2, 99), (0, 5, 99)], [2, 4, 10]),
        (16, [(0, 1, 99), (0, 2, 99), (0, 5, 1)], [5, 10, 1]),
        (16, [(8, 1, 99), (0, 1, 99)], [12, 4]),
        (16, [(8, 1, 2), (0, 1, 99)], [2, 14]),
        (6, [(8, 1, 99), (4, 1, 99)], [4, 2]),
        (16, [(0, 1, 3), (0, 1, 4)], [3, 4]),
    ],
)
def test_a_fair_share_is_the_guarantee_and_a_weights_part_of_the_rest(total, demands, shares):
    assert divide(total, [Demand(*each) for each in demands]) == pytest.approx(shares)


def test_a_parents_share_is_divided_among_its_children_and_its_own_pods():
    queues = {"a": {}, "dept": {"weight": 3}, "x": {"parent": "dept"}, "y": {"parent": "dept", "weight": 4}}
    teams = Teams({"n": 16}, queues)
    for namespace in queues:
        teams.submit(namespace, 20)
    teams.settle()
    assert teams.held() == {"a": 4, "dept": 2, "x": 2, "y": 8}
    assert {name: each.fair_share for name, each in teams.statuses().items()} == {"a": 4, "dept": 12, "x": 2, "y": 8}


def test_freed_room_goes_to_the_queue_that_lacks_most_whatever_the_priorities():
    teams = Teams({"n": 3}, {"a": {}, "b": {}})
    running = teams.submit("a", 3)
    [urgent], [modest] = teams.submit("a", 1, priority=1000), teams.submit("b", 1, preemption_policy="Never")
    teams.delete(running[0])
    assert teams.filter(urgent) != "n"
    assert teams.reserved() == {modest: "n"}


def test_a_limit_counts_shares_and_holds_for_the_whole_subtree():
    teams = Teams({"n": 4}, {"dept": limit(1.5), "x": {"parent": "dept"}, "y": {"parent": "dept"}})
    teams.submit("x", 1)
    teams.submit("y", 2, memory=2500)
    [over] = teams.submit("y", 1, memory=1)
    assert teams.held() == {"x": 1, "y": 0.5}
    assert teams.filter(over) == "4/4 QueueLimitReached"


def test_a_limit_on_one_model_leaves_the_others_open():
    teams = Teams({"fast": NodeCase(4, model="H100"), "slow": NodeCase(2, model="T4")}, {"a": limit(1, "h100")})
    teams.submit("a", 5)
    assert sorted(charge.node for charge in teams.ledger.charges.values()) == ["fast", "slow", "slow"]


@pytest.mark.parametrize(("size", "placed"), [(3, 3), (4, 0)])
def test_a_gang_stays_within_the_limit_or_does_not_start(size, placed):
    teams = Teams({"n1": 2, "n2": 2}, {"a": limit(3)})
    teams.submit("a", size, gang="g", gang_size=size)
    teams.settle()
    assert len(teams.ledger.charges) == placed


def test_a_limit_that_is_lowered_stops_a_reservation_at_its_bind():
    teams = Teams({"n": 2}, {"a": {}})
    teams.create("p", PodCase(namespace="a"))
    assert teams.filter("p") == "n"
    teams.put_queues({"a": limit(0)})
    with pytest.raises(Exception, match="QueueLimitReached"):
        teams.prepare_bind("p", "n")


@pytest.mark.parametrize(
    ("queues", "reason", "cause"),
    [
        ({"bad": {"parent": "x"}, "x": {"parent": "bad"}}, "Cycle", "bad -> x -> bad"),
        ({"bad": {"parent": "bad"}}, "Cycle", "bad -> bad"),
        ({"bad": {"parent": "gone"}}, "ParentNotFound", "gone does not exist"),
        ({"bad": {"namespaces": ["bad", "good"]}}, "NamespaceClaimedTwice", "good is already claimed by queue good"),
        ({"bad": guarantee(1, "H200")}, "UnknownModel", "H200; the cluster has A100"),
        ({"bad": guarantee(5)}, "GuaranteesExceedFleet", "guaranteed 5 cards, and the cluster has 4"),
        ({"bad": {"cards": [{"guarantee": 3, "limit": 2}]}}, "GuaranteeAboveLimit", "3 is above its limit of 2"),
        ({"bad": {"minRuntime": "ten"}}, "InvalidDuration", "minRuntime is 'ten'"),
        ({"bad": {"parent": "q1"}} | {f"q{i}": {"parent": f"q{i + 1}" * (i < 8)} for i in range(1, 9)}, "TooDeep", "8"),
    ],
)
def test_a_bad_queue_names_its_fault_and_stops_nothing(queues, reason, cause):
    teams = Teams({"n": NodeCase(4, model="A100")}, {"good": limit(1)} | queues)
    teams.submit("good", 2)
    teams.submit("bad", 2)
    statuses = teams.statuses()
    [bad], [good] = statuses["bad"].conditions, statuses["good"].conditions
    assert (bad.status, bad.reason, good.status) == ("False", reason, "True")
    assert cause in bad.message
    assert teams.held() == {"good": 1, "bad": 2}


def test_a_name_counts_before_a_selector_and_an_empty_selector_takes_the_rest():
    selecting = {"namespaces": [], "namespaceSelector": {"matchLabels": {"org": "ml"}}}
    queues = {"rest": {"namespaces": [], "namespaceSelector": {}}, "ml": selecting, "named": {}}
    teams = Teams({"n": 1}, queues, namespace_labels={"named": {"org": "ml"}, "vision": {"org": "ml"}, "web": {}})
    assert list(map(teams.state.fairness.queue_of, ["named", "vision", "web", "new"])) == [
        "named",
        "ml",
        "rest",
        "rest",
    ]


def test_recent_borrowing_lowers_a_weight_and_fades():
    teams = Teams({"n": 8}, {"a": {"halfLife": "1h"}, "b": {}})
    fairness, running = teams.state.fairness, teams.submit("a", 8)
    fairness.advance_recent_use(0)
    fairness.advance_recent_use(3600)
    assert (teams.statuses()["a"].recent_use.cards, teams.statuses()["a"].effective_weight) == (4, 0.5)
    for name in running:
        teams.delete(name)
    fairness.advance_recent_use(3 * 3600)
    assert teams.statuses()["a"].recent_use.cards == 1


def test_cards_of_no_queue_are_not_there_to_divide():
    teams = Teams({"n": 8}, {"a": {}, "b": {}})
    for namespace, pods in ("outside", 6), ("a", 9), ("b", 9):
        teams.submit(namespace, pods)
    shares = finish(teams.state.fair_shares())
    assert [sum(shares.shares[shares.tree.by_name[name]].values()) for name in "ab"] == [10**6, 10**6]
