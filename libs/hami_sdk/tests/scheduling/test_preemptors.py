"""Nobody is evicted in vain: plans hold for the whole pod, see each other, are given up, and back off."""

import itertools
from datetime import UTC, datetime

import msgspec
import pytest

from hami_sdk.model.objects import Taint
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions.preempt import could_start, is_worth_planning
from hami_sdk.scheduling.preemptors import preempt_for, review_plans
from hami_sdk.scheduling.victims.kueue import Workload
from tests.support.scheduling import NodeCase, PodCase, Scenario, requiring

URGENT = PodCase(priority=9)
APART = requiring("podAntiAffinity", {"app": "x"})
URGENT_APART = URGENT._replace(labels={"app": "x"}, spec=APART)


def full(nodes, pods, **victim):
    """A victim holds each card."""
    nodes = {name: case if isinstance(case, NodeCase) else NodeCase(case) for name, case in nodes.items()}
    victims = {f"{name}{i}": PodCase(runs_on=name, **victim) for name, case in nodes.items() for i in range(case.cards)}
    return Scenario(nodes, victims | pods)


def gang(size, member):
    return {f"m{i}": member._replace(gang="g", gang_size=size) for i in range(size)}


def evict_for(scenario, name, nodes=None, grace=30):
    """Returns the nodes of the victims, which are then terminating."""
    scenario.filter(name, nodes)
    state = scenario.state
    state.searches.now = scenario.now
    if not is_worth_planning(state, queued := state.queue.by_uid[name], scenario.now):
        return []
    plan = finish(preempt_for(state, queued, scenario.now, reserve=True))
    for victim in plan.victims if plan else ():
        meta = scenario.pods[victim.uid].metadata
        meta.deletion_timestamp = datetime.fromtimestamp(scenario.now + grace, UTC).isoformat()
        meta.deletion_grace_period_seconds = grace
        state.put_bound_pod(scenario.pods[victim.uid], scenario.now)
    return sorted(victim.node for victim in plan.victims) if plan else []


def end_victims(scenario):
    for name in [name for name, pod in scenario.pods.items() if pod.metadata.deletion_timestamp]:
        scenario.delete(name)


def review(scenario, at):
    """Returns why plans were given up."""
    causes, scenario.now, scenario.state.searches.now = [], at, at
    finish(review_plans(scenario.state, at, lambda _, cause: causes.append(cause)))
    return causes


def test_a_gang_that_must_run_apart_evicts_one_pod_on_each_node_and_starts_there():
    scenario = full(dict.fromkeys("abc", 4), gang(3, URGENT_APART))
    assert evict_for(scenario, "m0") == ["a", "b", "c"]
    planned = scenario.reserved()
    end_victims(scenario)
    assert {name: scenario.filter(name) for name in planned} == planned


def test_a_leader_that_steps_down_halfway_through_a_plan_keeps_none_of_it():
    scenario = full({"a": 3}, gang(3, URGENT))
    scenario.filter("m0")
    steps = preempt_for(scenario.state, scenario.state.queue.by_uid["m0"], 0, reserve=True)
    while not scenario.state.reservations.by_uid:
        next(steps)
    scenario.state.reservations.release_all()
    assert finish(steps) is None
    assert scenario.reserved() == {}


def test_a_leader_that_steps_down_halfway_through_a_gang_keeps_none_of_it():
    scenario = Scenario({"a": 3}, gang(3, PodCase()), cpu_time=itertools.count().__next__)
    scenario.filter("m0")
    while not scenario.state.reservations.by_uid:
        scenario.state.searches.resume(0)
    scenario.state.reservations.release_all()
    scenario.run_searches()
    assert scenario.reserved() == {}


def test_a_gang_that_can_never_start_evicts_nobody_and_kube_scheduler_may_not_either():
    scenario = full(dict.fromkeys("ab", 4), gang(3, URGENT_APART))
    assert evict_for(scenario, "m0") == []
    assert not finish(could_start(scenario.state, scenario.pods["m0"]))
    scenario.put_node("c", NodeCase())
    assert finish(could_start(scenario.state, scenario.pods["m0"]))


def test_replicas_that_must_run_apart_see_each_others_plans():
    scenario = full(dict.fromkeys("abc", 4), dict.fromkeys("pqrs", URGENT_APART))
    assert [evict_for(scenario, name) for name in "pqrs"] == [["a"], ["b"], ["c"], []]


def test_members_count_the_cpu_that_their_victims_give_back_and_no_more():
    nodes = {"a": NodeCase(4, cpu=8), "b": NodeCase(4, cpu=8)}
    scenario = full(nodes, gang(3, URGENT._replace(cpu=3)), cpu=1)
    assert evict_for(scenario, "m0") == ["a", "a", "b"]


def test_a_gang_on_one_rack_evicts_on_the_rack_where_that_costs_least():
    nodes = {name: NodeCase(2, labels={"rack": rack}) for name, rack in zip("abcde", "11223", strict=True)}
    together = URGENT._replace(labels={"app": "x"}, spec=requiring("podAffinity", {"app": "x"}, "rack"))
    scenario = full(nodes, gang(4, together))
    scenario.delete("c0"), scenario.delete("e0"), scenario.delete("e1")
    assert evict_for(scenario, "m0") == ["c", "d", "d"]


def test_the_pod_that_a_preemptor_must_run_beside_is_not_its_victim():
    follower = URGENT._replace(spec=requiring("podAffinity", {"app": "db"}))
    scenario = Scenario({"a": 1}, {"db": PodCase(runs_on="a", labels={"app": "db"}), "p": follower})
    assert evict_for(scenario, "p") == []


def test_of_equal_victims_the_one_that_has_run_for_the_shortest_time_goes():
    scenario = full(dict.fromkeys("abc", 1), {"p": URGENT})
    scenario.now = 10_000
    for name, started in ("a0", 100), ("b0", 9000), ("c0", 500):
        scenario.state.running_pods.by_uid[name].started = started
    assert evict_for(scenario, "p") == ["b"]


@pytest.mark.parametrize(("grace", "given_up_at"), [(30, 60), (10**7, 630)])
def test_a_victim_that_never_ends_is_given_up_for_one_on_another_node(grace, given_up_at):
    scenario = full({"a": 2, "b": 1}, {"p": URGENT})
    assert evict_for(scenario, "p", grace=grace) == ["a"]
    assert review(scenario, given_up_at - 1) == []
    assert review(scenario, given_up_at) == ["a pod evicted on a has not ended"]
    assert evict_for(scenario, "p") == []
    scenario.now += 10
    assert evict_for(scenario, "p") == ["b"]


def test_where_a_victim_is_stuck_another_goes_only_if_no_other_node_will_do():
    scenario = full({"a": 2}, {"p": URGENT})
    evict_for(scenario, "p")
    review(scenario, 60)
    scenario.now += 10
    assert evict_for(scenario, "p") == ["a"]


@pytest.mark.parametrize(
    "lose",
    [
        lambda scenario: scenario.put_node("a", NodeCase(taints=(Taint("broken", "", "NoSchedule"),))),
        lambda scenario: scenario.ledger.drop_node("a"),
    ],
    ids=["a taint", "a deletion"],
)
def test_a_node_that_the_pod_can_no_longer_use_is_given_up(lose):
    scenario = full({"a": 1, "b": 1}, {"p": URGENT})
    assert evict_for(scenario, "p") == ["a"]
    lose(scenario)
    assert review(scenario, 1) == ["the pod or its gang can no longer use a"]
    scenario.now += 10
    assert evict_for(scenario, "p") == ["b"]


def test_each_plan_that_kube_scheduler_does_not_follow_doubles_the_wait_and_rules_its_node_out():
    scenario, evictions = full(dict.fromkeys("abcdefgh", 1), {"p": URGENT}), {}
    for scenario.now in range(100):
        # kube-scheduler refuses whichever node has been cleared, for a reason that the model does not know.
        offered = [name for name in "abcdefgh" if f"{name}0" in scenario.pods]
        if nodes := evict_for(scenario, "p", offered):
            evictions[scenario.now] = nodes
        end_victims(scenario)
    assert evictions == {0: ["a"], 10: ["b"], 30: ["c"], 70: ["d"]}


def workload(name="w", admitted=1, finished=False, resource="nvidia.com/gpu"):
    pod_sets = [{"count": admitted, "resourceUsage": {resource: "1"}}]
    status = {"admission": {"podSetAssignments": pod_sets}} if admitted else {}
    status["conditions"] = [{"type": "Finished", "status": str(finished)}]
    metadata = {"name": name, "namespace": "default", "ownerReferences": [{"uid": "uid-of-job"}]}
    return msgspec.convert({"metadata": metadata, "status": status}, Workload)


@pytest.mark.parametrize(
    ("workloads", "evicted"),
    [
        ([], [["a"], ["b"]]),
        ([workload(admitted=0)], [["a"], ["b"]]),
        ([workload(finished=True)], [["a"], ["b"]]),
        ([workload(resource="cpu")], [["a"], ["b"]]),
        ([workload()], [["a"], []]),
        ([workload(admitted=2)], [[], []]),
    ],
    ids=["no Workload", "not admitted", "finished", "admitted without devices", "one admitted", "both admitted"],
)
def test_only_as_many_pods_are_exempt_as_kueue_has_admitted(workloads, evicted):
    mark = {"kueue.x-k8s.io/podset": "main"}
    of_the_job = PodCase(runs_on="b", labels=mark | {"batch.kubernetes.io/controller-uid": "uid-of-job"})
    pods = {"forged": PodCase(runs_on="a", labels=mark), "real": of_the_job, "p": URGENT, "q": URGENT}
    scenario = Scenario({"a": 1, "b": 1}, pods)
    for each in workloads:
        scenario.state.running_pods.kueue.put_workload(each)
    assert [evict_for(scenario, name) for name in "pq"] == evicted
