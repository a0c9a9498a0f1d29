"""A gang's plan covers its whole pods, and finds room wherever there is some."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import pytest

from hami_sdk.model.objects import Taint
from tests.support.scheduling import CARD_MEMORY, NodeCase, PodCase, Scenario, requiring

IN_GANG = {"scheduling.x-k8s.io/pod-group": "g"}
APART = requiring("podAntiAffinity", IN_GANG)
ON_ONE_RACK = requiring("podAffinity", IN_GANG, "rack")
EVEN_OVER_RACKS = {
    "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "rack", "labelSelector": {"matchLabels": IN_GANG}}]
}


def gang(*members):
    return {f"m{i}": member._replace(gang="g", gang_size=len(members)) for i, member in enumerate(members)}


def on_rack(rack, cards):
    return NodeCase(cards, labels={"rack": rack})


class Case(NamedTuple):
    nodes: dict
    pods: dict
    members_by_node: dict


CASES = {
    "members that must run apart do": Case({"a": 4, "b": 4}, gang(*[PodCase(spec=APART)] * 2), {"a": 1, "b": 1}),
    "too few nodes to run apart on": Case({"a": 4, "b": 4}, gang(*[PodCase(spec=APART)] * 3), {}),
    "each node's CPU is shared out": Case(
        {"a": NodeCase(4, cpu=8), "b": NodeCase(4, cpu=4)}, gang(*[PodCase(cpu=4)] * 3), {"a": 2, "b": 1}
    ),
    "a member that has had no offer keeps off a tainted node": Case(
        {"a": 1, "b": NodeCase(1, taints=(Taint("spot", "", "NoSchedule"),))}, gang(PodCase(), PodCase()), {}
    ),
    "the one rack with room for all is found": Case(
        {"a": on_rack("1", 2), "b": on_rack("2", 1), "c": on_rack("3", 2), "d": on_rack("3", 1)},
        gang(*[PodCase(spec=ON_ONE_RACK)] * 3),
        {"c": 2, "d": 1},
    ),
    "the tightest rack is taken": Case(
        {"a": on_rack("1", 8), "b": on_rack("2", 2)}, gang(*[PodCase(spec=ON_ONE_RACK)] * 2), {"b": 2}
    ),
    "no rack has room for all": Case(
        {"a": on_rack("1", 2), "b": on_rack("2", 2)}, gang(*[PodCase(spec=ON_ONE_RACK)] * 3), {}
    ),
    "workers that follow their leader may come before it": Case(
        {"a": on_rack("1", 1), "b": on_rack("2", 3)},
        gang(
            *[PodCase(spec=requiring("podAffinity", {"role": "leader"}, "rack"))] * 2,
            PodCase(labels={"role": "leader"}),
        ),
        {"b": 3},
    ),
    "members are spread over racks": Case(
        {"a": on_rack("1", 8), "b": on_rack("2", 8)}, gang(*[PodCase(spec=EVEN_OVER_RACKS)] * 4), {"a": 2, "b": 2}
    ),
    "a running pod's anti-affinity keeps members away": Case(
        {"a": 4, "b": 2}, {"shy": PodCase(runs_on="a", spec=APART), **gang(PodCase(), PodCase())}, {"b": 2}
    ),
    "a small member does not take the large one's node": Case(
        {"a": 2, "b": 1}, gang(PodCase(), PodCase(cards=2)), {"a": 1, "b": 1}
    ),
    "a member with a scheduling gate is not counted": Case(
        {"a": 2}, gang(PodCase(), PodCase(spec={"schedulingGates": [{"name": "queue"}]})), {}
    ),
}


def ticking():
    """Every look at this clock finds the time up, so each step of a search is a slice."""
    return itertools.count().__next__


@pytest.mark.parametrize("in_slices", [False, True])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_gang_is_reserved_under_kube_schedulers_rules_or_not_at_all(case, in_slices):
    scenario = Scenario(case.nodes, case.pods, *[ticking()] * in_slices)
    scenario.filter("m0")
    scenario.run_searches()
    assert Counter(scenario.reserved().values()) == case.members_by_node


def fits_by_brute_force(cards_of_node, members):
    cards = [(node, index) for node, count in cards_of_node.items() for index in range(count)]
    choices = [
        [chosen for chosen in itertools.combinations(cards, member.cards) if len({node for node, _ in chosen}) == 1]
        for member in members
    ]
    for assignment in itertools.product(*choices):
        used = Counter()
        for member, chosen in zip(members, assignment, strict=True):
            used.update(dict.fromkeys(chosen, member.memory))
        if max(used.values()) <= CARD_MEMORY:
            return True
    return False


def test_a_gang_is_reserved_exactly_if_brute_force_finds_room_whichever_member_comes_first():
    outcomes = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        nodes = rng.choice([{"a": 2}, {"a": 3}, {"a": 2, "b": 1}, {"a": 2, "b": 2}])
        members = [
            PodCase(rng.randrange(3000, 8000, 1000), cards=rng.choice([1, 1, 1, 2])) for _ in range(rng.randint(3, 5))
        ]
        expected = fits_by_brute_force(nodes, members)
        outcomes[expected] += 1
        for order in (members, members[::-1]):
            scenario = Scenario(nodes, gang(*order))
            scenario.filter("m0")
            assert len(scenario.reserved()) == len(members) * expected, (seed, nodes, order)
    assert min(outcomes[True], outcomes[False]) >= 30


def test_members_that_no_greedy_order_can_pack_are_packed():
    scenario = Scenario({"a": 2}, gang(*(PodCase(memory) for memory in (4000, 4000, 3000, 3000, 3000, 3000))))
    assert scenario.filter("m0") == "a"


def test_a_member_keeps_its_planned_node_and_a_stranger_leaves_the_plans_cpu_alone():
    pods = gang(*[PodCase(5000, cpu=4, spec=APART)] * 2) | {"stranger": PodCase(1000, cpu=2)}
    scenario = Scenario({"a": NodeCase(2, cpu=5), "b": NodeCase(2, cpu=5)}, pods)
    planned = (scenario.filter("m0"), scenario.reserved()["m1"])
    assert "NodeReserved" in scenario.filter("stranger", [planned[1]])
    assert scenario.filter("m1") == planned[1] != planned[0]


def test_the_work_for_a_gang_that_does_not_fit_grows_with_its_size_and_not_with_the_square():
    def slices(size):
        # Memory is no obstacle to the quick bounds. The members fail only at the end, on a host port.
        port = {"hostNetwork": True, "initContainers": [{"restartPolicy": "Always", "ports": [{"containerPort": 80}]}]}
        scenario = Scenario({f"n{i}": 2 for i in range(size - 1)}, gang(*[PodCase(spec=port)] * size), ticking())
        total = 0
        for name in scenario.pods:
            scenario.filter(name)
            total += scenario.run_searches()
        assert scenario.reserved() == {}
        return total

    assert 20 < slices(80) < 4.5 * slices(20)


def test_a_plan_that_loses_a_member_halfway_leaves_nothing_booked():
    for slices_before_the_loss in range(12):
        scenario = Scenario({"a": 4}, gang(*[PodCase()] * 4), ticking())
        scenario.filter("m0")
        for _ in range(slices_before_the_loss):
            if len(scenario.state.searches):
                scenario.state.searches.resume(0)
        scenario.delete("m2")
        scenario.run_searches()
        assert scenario.reserved() == {}


def test_a_gang_is_planned_again_once_a_pod_without_devices_has_freed_its_cpu():
    scenario = Scenario({"a": NodeCase(2, cpu=4)}, gang(*[PodCase(cpu=2)] * 2))
    scenario.run_without_devices("hog", "a", cpu=1)
    assert "only 1 of the 2" in scenario.filter("m0")
    scenario.delete("hog")
    assert scenario.filter("m0") == "a"
