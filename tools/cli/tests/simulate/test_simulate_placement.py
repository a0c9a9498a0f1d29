"""Where and when `hami simulate` starts pods."""

import json
import random
from collections import Counter

import pytest

from tests.support.builders import gpu, pod_json, quota_json
from tests.support.simulation import NODES, ONE_CARD, PODS, column, deployment, dump, node, pod


def small_trace():
    """Lean and rich hosts, a model in demand, slices, pods with several cards, and pods with none."""
    rng = random.Random(7)
    nodes = [(f"lean-{i}", 96000, 393216, 8, "big") for i in range(16)]
    nodes += [(f"rich-{i}", 104000, 524288, 2, "small") for i in range(12)]
    shapes = [(0, 0, 16), (1, 250, 3), (1, 400, 8), (1, 600, 8), (1, 750, 4), (1, 1000, 12), (4, 1000, 40)]
    pods = []
    for i, (count, milli, cpu) in enumerate(rng.choices(shapes, [15, 10, 15, 10, 10, 38, 2], k=300)):
        models = "small" if count == 1 and rng.random() < 0.1 else ""
        pods.append((f"p{i}", cpu * 1000, cpu * 3000, count, milli, models, i, i + 500))
    return nodes, pods


def as_csv(header, rows):
    return header + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("policy", ["least-waste", "binpack/spread", "spread/binpack"])
def test_every_placement_is_legal_and_a_pod_is_left_out_only_if_it_fits_nowhere(simulate, policy):
    nodes, pods = small_trace()
    result = simulate(as_csv(NODES, nodes), as_csv(PODS, pods), "--no-departures", policies=[policy])
    free = {name: [cpu, memory, [1000] * cards, model] for name, cpu, memory, cards, model in nodes}
    for (name, cpu, memory, count, milli, models, *_), placed in zip(pods, result["placements"], strict=True):
        fitting = [
            node
            for node, (cpu_left, memory_left, cards, model) in free.items()
            if cpu <= cpu_left and memory <= memory_left and models in ("", model)
            if sum(room >= milli for room in cards) >= count
        ]
        assert placed["pod"] == name
        assert placed["node"] in (fitting or [None])
        if fitting:
            left = free[placed["node"]]
            left[0], left[1] = left[0] - cpu, left[1] - memory
            assert len(set(placed["cards"])) == count
            for index in placed["cards"]:
                left[2][index] -= milli
                assert left[2][index] >= 0
    rooms = [room for _, _, cards, _ in free.values() for room in cards]
    assert result["gpu_allocated_percent"] == pytest.approx(100 - sum(rooms) / len(rooms) / 10, abs=1e-3)
    assert 0 < result["unplaced"] == column(result, "node").count(None)


@pytest.mark.parametrize("flags", [["--no-departures"], ["--no-departures", "--no-steering"], ["--hours=2"]])
def test_least_waste_allocates_more_than_binpack(simulate, flags):
    nodes, pods = small_trace()
    policies = ["binpack/binpack", "least-waste"]
    binpack, ours = simulate(as_csv(NODES, nodes), as_csv(PODS, pods), "--load=110", *flags, policies=policies)["runs"]
    assert column(binpack, "pod") == column(ours, "pod")
    assert ours["gpu_allocated_percent"] > binpack["gpu_allocated_percent"] + 1
    assert ours["gpu_stranded_percent"] < binpack["gpu_stranded_percent"]


def test_load_draws_pods_until_they_ask_for_that_much(simulate):
    fleet, pods = NODES + "a,99000,99000,8,T4\n", PODS + "x,1,1,1,500,,0,\ny,1,1,1,500,,0,\n"
    draws = [column(simulate(fleet, pods, "--no-departures", "--load=75", f"--seed={s}"), "pod") for s in (1, 1, 2)]
    assert len(set(draws[0])) == 12
    assert draws[0] == draws[1] != draws[2]


def test_a_pod_waits_for_room_and_then_runs_its_whole_time(simulate):
    rows = [
        "a,1,1,1,1000,,0,100",
        "b,1,1,1,500,,10,60",
        "c,1,1,1,1000,,20,30",
        "never,1,1,2,1000,,30,40",
        "z,1,1,0,0,,200,",
    ]
    result = simulate(ONE_CARD, PODS + "\n".join(rows))
    assert column(result, "waited_seconds") == [0, 90, 130, None, 0]
    assert result["gpu_allocated_percent"] == 100 * (100 + 25 + 10) / 200
    assert (result["gpu_peak_allocated_percent"], result["waiting_seconds"]["mean"]) == (100, 55)


def test_models_match_exactly_and_thousandths_are_not_rounded(simulate):
    fleet = NODES + "a,8000,32768,1,A100\nb,8000,32768,1,A10\n"
    result = simulate(fleet, PODS + "p,1,1,1,125,A10|T4,0,\n" * 9, "--no-departures")
    assert column(result, "node") == ["b"] * 8 + [None]


def test_a_dumps_pods_stay_while_new_manifests_are_placed_around_them(simulate):
    result = simulate(dump(), [deployment(5, gpu(1, 10000))])
    assert column(result, "pod")[0] == "default/web-0"
    assert Counter(column(result, "node")) == {"a": 4, "b": 1}


def test_a_dump_alone_has_its_device_pods_placed_anew(simulate):
    owner = deployment(1, gpu(1, 30000))
    owner["metadata"]["uid"] = "made-the-pod-above"
    assert column(simulate([*dump(), owner], None), "node") == ["a", "b"]


def test_selectors_taints_quotas_and_the_webhook_all_have_their_say(simulate):
    tainted, cordoned = node("tainted", 8, labels={"pool": "x"}), node("cordoned", 8, labels={"pool": "y"})
    tainted["spec"], cordoned["spec"] = {"taints": [{"key": "k", "effect": "NoSchedule"}]}, {"unschedulable": True}
    terms = [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    workload = [
        {"kind": "ResourceQuota", **quota_json({"nvidia.com/gpumem": 100}, namespace="poor")},
        pod(gpu(1)),
        pod(gpu(1), nodeSelector={"pool": "x"}),
        pod(gpu(1), affinity=affinity, tolerations=[{"key": "k", "operator": "Exists"}]),
        pod(gpu(1, 200), namespace="poor"),
        pod(gpu(1, cores=101)),
    ]
    result = simulate([tainted, cordoned, node("plain", 8)], workload)
    assert column(result, "node") == ["plain", None, "tainted", None, None]


def test_a_gang_starts_all_at_once(simulate):
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": "2"}}
    workload = [pod(gpu(1), at=0, lasts=50), pod(gpu(1), at=10, **gang), pod(gpu(1), at=20, **gang)]
    assert column(simulate([node("a", 2)], workload), "waited_seconds") == [0, 40, 30]


def test_a_gang_is_not_packed_onto_a_host_that_lacks_the_cpu_for_all_of_it(simulate):
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    group = {"kind": "PodGroup", "metadata": {"name": "g"}, "spec": {"minMember": 2}}
    workload = [group, *(pod(gpu(1) | {"cpu": 6}, **gang) for _ in range(2))]
    one_host = NODES + "a,8000,32768,2,T4\n"
    assert column(simulate(one_host, workload), "node") == [None, None]
    assert column(simulate(one_host + "b,8000,32768,2,T4\n", workload), "node") == ["a", "b"]


def test_with_preemption_an_important_pod_evicts_another_which_starts_over(simulate):
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10}
    workload = [
        high,
        pod(gpu(1), at=0, lasts=100),
        pod(gpu(1), at=10, lasts=5, priorityClassName="high"),
        pod(gpu(1), at=20),
    ]
    patient, evicting = (simulate([node("a", 1)], workload, *flags) for flags in ([], ["--preemption"]))
    assert (column(patient, "waited_seconds"), patient["evictions"]) == ([0, 90, 85], 0)
    assert (column(evicting, "waited_seconds"), evicting["evictions"]) == ([15, 0, 95], 1)


def test_a_copy_of_a_dump_does_not_have_its_pods_twice(simulate, tmp_path):
    waiting = [pod(gpu(1, 30000)), pod(gpu(1, 30000))]
    (tmp_path / "larger.json").write_text(json.dumps([*dump(), *waiting, node("c", 1)]))
    today, larger = simulate([*dump(), *waiting], None, "--nodes=larger.json")["runs"]
    assert (today["unplaced"], larger["unplaced"]) == (1, 0)


def test_a_workload_that_runs_in_the_dump_already_replaces_its_pods(simulate):
    running = dump()
    running[2]["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-5d", "controller": True}]
    running[2]["metadata"]["labels"] = {"pod-template-hash": "5d"}
    assert simulate(running, [deployment(2, gpu(1, 30000))])["unplaced"] == 0


def test_added_nodes_are_in_service_and_empty_but_for_their_daemons(simulate):
    like = node("b", 1, annotations={"hami.io/device-cordon": "b-0"}, labels={"pool": "x"})
    like["status"]["allocatable"] |= {"cpu": "8"}
    like["spec"] = {"unschedulable": True}
    daemon = pod({"cpu": 3}, nodeName="b")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "logs", "controller": True}]
    fleet = [node("a", 1), like, daemon, pod({"cpu": 4}, nodeName="b")]
    workload = [pod(gpu(1, 1000) | {"cpu": 4}, nodeSelector={"pool": "x"}) for _ in range(3)]
    result = simulate(fleet, workload, "--add-nodes=2", "--add-nodes=3", "--add-nodes=5", "--like=b")
    assert [(run["cards"], run["unplaced"]) for run in result["runs"]] == [(1, 3), (3, 1), (4, 0), (6, 0)]
    assert result["verdict"][:2] == [
        "The best fleet is nodes.yaml + 3 like b.",
        "nodes.yaml + 5 like b does no better with 2 more cards.",
    ]


def test_a_daemon_set_has_a_pod_on_each_node_that_it_selects(simulate):
    template = {"spec": pod_json(gpu(1, 100), nodeSelector={"pool": "x"})["spec"]}
    daemons = {"kind": "DaemonSet", "metadata": {"name": "probe"}, "spec": {"template": template}}
    fleet = [node("a", labels={"pool": "x"}), node("b"), node("c", labels={"pool": "x"})]
    assert column(simulate(fleet, [daemons]), "node") == ["a", "c"]
