"""Which pods may move, and the plans that are made of them."""

import itertools
import random

import msgspec
import pytest

from hami_sdk.scheduling.actions.vacate import NO_PLACE, OVER_THE_LIMIT
from hami_sdk.scheduling.victims.running_pods import DisruptionBudget
from tests.support import builders
from tests.support.cheapest_moves import compare_with_brute_force, random_cluster
from tests.support.moves import MOVABLE, Movers
from tests.support.scheduling import CARD_MEMORY, NodeCase, requiring


def moved(plan):
    return plan and {move.pod.uid: move.placement.cards[0].id for move in plan.moves}


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({}, ""),
        ({"kind": None}, "no controller"),
        ({"kind": None, "annotations": MOVABLE}, "no controller"),
        ({"owners": [{"kind": "ReplicaSet", "uid": "web"}], "annotations": MOVABLE}, "no controller"),
        ({"kind": "StatefulSet"}, "not a ReplicaSet's"),
        ({"kind": "StatefulSet", "annotations": MOVABLE}, ""),
        ({"workload": "alone"}, "no other replica"),
        ({"workload": "alone", "annotations": MOVABLE}, ""),
        ({"workload": "starting"}, "no other replica"),
        ({"namespace": "other"}, "no other replica"),
        ({"annotations": {"hami.io/movable": "false"}}, "is false"),
        ({"labels": {"hami.io/movable": "false"}}, "is false"),
        ({"annotations": {"hami.io/movable": "no"}}, "neither true nor false"),
        ({"annotations": MOVABLE | {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, "safe-to-evict"),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}, ""),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "30m"}}, "do-not-disrupt"),
        ({"annotations": {"karpenter.sh/do-not-evict": "true"}}, "do-not-evict"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, "gang"),
        ({"priority": 2_000_000_000}, "critical"),
        ({"resourceClaims": [{"name": "nic"}]}, "ResourceClaim"),
        ({"labels": {"guarded": "yes"}, "annotations": MOVABLE}, "disruption budget"),
    ],
)
def test_which_pods_may_move(fields, why):
    cluster = Movers({"n": 2})
    cluster.run("replica", "n-1", 1000, workload="web", annotations={})
    cluster.run("not-ready", "n-1", 1000, workload="starting", annotations={}, is_ready=False)
    budget = {"metadata": {"namespace": "default"}, "spec": {"selector": {"matchLabels": {"guarded": "yes"}}}}
    cluster.state.running_pods.put_budget(msgspec.convert(budget, DisruptionBudget))
    cluster.run("pod", "n-0", 1000, **{"workload": "web", "annotations": {}} | fields)
    found = cluster.movable.why_not("pod")
    assert why in found
    assert bool(found) == bool(why)


def test_the_least_gpu_counts_before_the_number_of_pods():
    cluster = Movers({"n": 3})
    cluster.run("large", "n-0", 4000)
    cluster.run("small-1", "n-1", 1000), cluster.run("small-2", "n-1", 1000)
    cluster.run("fixed", "n-2", 5000, kind=None)
    assert set(moved(cluster.plan_for(CARD_MEMORY))) == {"small-1", "small-2"}


def test_a_cheaper_pod_without_a_destination_is_passed_over():
    cluster = Movers({"a": 1, "b": 1, "c": 1})
    cluster.run("pinned", "a-0", 1000, nodeSelector={"kubernetes.io/hostname": "a"})
    cluster.run("free", "b-0", 4000), cluster.run("fixed", "c-0", 5000, kind=None)
    assert moved(cluster.plan_for(CARD_MEMORY)) == {"free": "c-0"}


def test_a_thousand_pods_that_fit_nowhere_else_do_not_hide_those_that_do():
    cluster = Movers({f"n{i}": 8 for i in range(126)})
    for number in range(1000):
        cluster.run(f"stuck-{number}", f"n{number // 8}-{number % 8}", 5001 + number)
    for card, number in itertools.product(range(8), range(2)):
        cluster.run(f"small-{card}-{number}", f"n125-{card}", 3500)
    assert len(cluster.plan_for(CARD_MEMORY).moves) == 2


@pytest.mark.parametrize("cards", [1, 12])
def test_pods_that_each_have_their_own_reason_to_stay_do_not_hide_one_that_can_move(cards):
    cluster = Movers({f"n{i}": cards for i in range(200)} | {"a": 1, "b": 1})
    for node, card in itertools.product(range(200), range(cards)):
        cluster.run(f"pinned-{node}-{card}", f"n{node}-{card}", 1000, nodeSelector={"disk": f"d{node}"})
    cluster.run("free", "a-0", 4000), cluster.run("fixed", "b-0", 5000, kind=None)
    assert moved(cluster.plan_for(CARD_MEMORY)) == {"free": "b-0"}


@pytest.mark.parametrize("rule", ["anti-affinity", "taint", "cpu", "cordon"])
def test_a_destination_keeps_kube_schedulers_rules(rule):
    full = NodeCase(cpu=1 if rule == "cpu" else 64)
    cluster = Movers({"a": 1, "full": full, "roomy": 1})
    apart = requiring("podAntiAffinity", {"app": "db"}) if rule == "anti-affinity" else {}
    cluster.run("pod", "a-0", 1000, cpu=2, **apart)
    cluster.run("db", "full-0", 8000, kind=None, labels={"app": "db"}), cluster.run("other", "roomy-0", 2000, kind=None)
    if rule in ("taint", "cordon"):
        node = builders.nvidia_json("full", 1, CARD_MEMORY)
        node["spec"] = (
            {"taints": [{"key": "k", "effect": "NoSchedule"}]} if rule == "taint" else {"unschedulable": True}
        )
        node["status"]["allocatable"]["cpu"] = "64"
        cluster.ledger.put_node(builders.as_node(node))
    assert moved(cluster.plan_for(CARD_MEMORY)) == {"pod": "roomy-0"}


def test_no_plan_is_made_for_a_pod_that_fits_or_that_no_move_would_help():
    cluster = Movers({"n": 2})
    cluster.run("a", "n-0", 6000), cluster.run("b", "n-1", 6000)
    assert (cluster.plan_for(4000), cluster.plan_for(5000), cluster.plan_for(CARD_MEMORY)) == (None, None, None)


def test_plans_for_a_pod_match_brute_force():
    outcomes = {seed: compare_with_brute_force(seed, members=1) for seed in range(200)}
    assert {seed: pair for seed, pair in outcomes.items() if pair[0] != pair[1]} == {}
    assert sum(cost is not None for cost, _ in outcomes.values()) > 80


def test_plans_for_a_gang_nearly_always_match_brute_force():
    """Members are planned one after the other, so the cheapest room for the first can make the second dearer."""
    outcomes = [compare_with_brute_force(seed, members=2) for seed in range(150)]
    assert all(best is not None and cost >= best for cost, best in outcomes if cost)
    solvable = [cost == best for cost, best in outcomes if best]
    assert sum(solvable) >= 0.9 * len(solvable) > 40


@pytest.mark.parametrize("seed", [335, 402, 737])
def test_a_gang_gets_a_plan_where_its_cheapest_cards_are_the_only_destinations(seed):
    cost, best = compare_with_brute_force(seed, members=2)
    assert cost == best is not None


def test_a_drain_moves_what_it_can_and_says_why_the_rest_stays():
    cluster = Movers({"n": 2})
    cluster.run("small", "n-0", 2000), cluster.run("large", "n-0", 6000), cluster.run("bare", "n-0", 1000, kind=None)
    cluster.run("neighbour", "n-1", 5000)
    plan = cluster.vacate(lambda planner: planner.drain("n", ["n-0"]))
    assert (moved(plan), plan.cards) == ({"small": "n-1"}, [])
    assert plan.staying == {"large": NO_PLACE, "bare": "it has no controller, so nothing would replace it"}
    limited = cluster.vacate(lambda planner: planner.drain("n", ["n-0"]), max_moves=0)
    assert limited.staying["small"] == OVER_THE_LIMIT


def test_a_drain_moves_replicas_of_which_none_is_ready():
    cluster = Movers({"n": 2})
    for name in "ab":
        cluster.run(name, "n-0", 2000, workload="web", annotations={}, is_ready=False)
    assert moved(cluster.vacate(lambda planner: planner.drain("n", ["n-0"]))) == {"a": "n-1", "b": "n-1"}


def test_defragmenting_empties_nodes_and_then_cards_and_fills_no_empty_node():
    cluster = Movers({"busy": 3, "light": 2, "empty": 2})
    cluster.run("fixed", "busy-0", 4000, kind=None), cluster.run("a", "busy-1", 3000), cluster.run("b", "light-0", 2000)
    plan = cluster.vacate(lambda planner: planner.defragment(nodes_only=False))
    assert (moved(plan), plan.nodes) == ({"b": "busy-0", "a": "busy-0"}, ["light"])
    assert sorted(each.card.id for each in plan.cards) == ["busy-1", "light-0"]
    assert moved(cluster.vacate(lambda planner: planner.defragment(nodes_only=True))) == {"b": "busy-0"}
    assert cluster.vacate(lambda planner: planner.defragment(nodes_only=False), max_moves=1).is_partial


@pytest.mark.parametrize("seed", range(40))
def test_each_move_of_a_defragmentation_frees_a_card_and_overbooks_none(seed):
    _, tenants, cluster = random_cluster(random.Random(seed))
    plan = cluster.vacate(lambda planner: planner.defragment(nodes_only=False))
    destinations, freed = moved(plan), {each.card.id for each in plan.cards}
    in_use = {destinations.get(tenant.name, tenant.card) for tenant in tenants}
    assert freed == {tenant.card for tenant in tenants} - in_use
    assert all(tenant.is_movable and tenant.card in freed for tenant in tenants if tenant.name in destinations)
    for card in in_use:
        assert sum(t.memory for t in tenants if card in (t.card, destinations.get(t.name))) <= CARD_MEMORY
