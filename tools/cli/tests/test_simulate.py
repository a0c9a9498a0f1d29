import json
import random
import re
from collections import Counter

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_cli.config import load_vendors
from hami_cli.simulate import plots
from hami_cli.simulate.inputs import read_inputs
from hami_cli.simulate.results import Study
from hami_cli.simulate.study import parse_policy, run_all
from hami_sdk.model.errors import HamiError
from tests.support.builders import gpu, nvidia_json, pod_json, quota_json

NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
ONE_CARD = NODES + "a,8000,32768,1,T4\n"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Takes CSV as text or bytes and manifests as a list, and returns the JSON, or with `text` the table."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        if isinstance(content, list):
            (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"kind": "List", "items": content}))
            return f"--{name}={name}.yaml"
        (tmp_path / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"--{name}={name}.csv"

    def run(nodes, workload, *flags, policies=("least-waste",), text=False):
        arguments = [write("nodes", nodes), *([write("workload", workload)] if workload else []), *flags]
        arguments += [f"--policy={policy}" for policy in policies] + ["--json"] * (not text)
        result = CliRunner().invoke(app, ["simulate", *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout if text else json.loads(result.stdout)

    return run


def column(result, name):
    return [placement[name] for placement in result["placements"]]


def node(*arguments, **fields):
    return {"kind": "Node", **nvidia_json(*arguments, **fields)}


def pod(*containers, at=None, lasts=None, **fields):
    times = {"hami.io/simulate-arrival": at, "hami.io/simulate-duration": lasts}
    annotations = {key: str(value) for key, value in times.items() if value is not None} | fields.pop("annotations", {})
    return {"kind": "Pod", **pod_json(*containers, annotations=annotations, **fields)}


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


def test_a_non_breaking_space_in_a_model_is_a_space(simulate):
    result = simulate(NODES + "a,8000,32768,1,Tesla\xa0T4\n", PODS + "p,1,1,1,100,Tesla T4,0,\n")
    assert column(result, "node") == ["a"]


def test_models_match_exactly_and_thousandths_are_not_rounded(simulate):
    fleet = NODES + "a,8000,32768,1,A100\nb,8000,32768,1,A10\n"
    result = simulate(fleet, PODS + "p,1,1,1,125,A10|T4,0,\n" * 9, "--no-departures")
    assert column(result, "node") == ["b"] * 8 + [None]


SHEET = PODS + "p,4000,16384,1,600,T4,0,10\nq,4000,16384,1,600,,5,20\n"


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SHEET.replace("\n", "\r\n").encode(),
        SHEET.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + SHEET.replace(",", ";").replace("4000", "4000,00"),
        "My pods,,\n\n" + SHEET.upper().replace("P,", "p,").replace("Q,", "q,") + ",,,,\n\n",
        SHEET.replace("16384", '"16,384"').replace("4000", "4.0E+03").replace("\n", ",\r"),
    ],
    ids=["bom and crlf", "unicode text", "semicolons", "title and blank rows", "formatted numbers"],
)
def test_a_sheet_as_a_spreadsheet_saves_it_gives_the_same_result(simulate, saved):
    assert simulate(ONE_CARD, saved) == simulate(ONE_CARD, SHEET)


@pytest.mark.parametrize(
    ("nodes", "workload", "message"),
    [
        (ONE_CARD, SHEET + "\nr,lots,1,1,1,,0,1", "workload.csv, line 5, column cpu_milli: 'lots' is not a number"),
        (
            ONE_CARD,
            SHEET + "r,1,1,1,1001,,0,1",
            "line 4, column gpu_milli: '1001' is not a whole number from 1 to 1000",
        ),
        (ONE_CARD, SHEET + "r,1,1", "line 4, column num_gpu: an empty cell"),
        (ONE_CARD, SHEET + "r,4.000,1,1,1,,0,1", "column cpu_milli: '4.000' is ambiguous"),
        (ONE_CARD, SHEET + "r,1,1,1,1,,9,1", "column deletion_time: '1' is before creation_time"),
        (ONE_CARD, SHEET + "r,1,1,1,1,,0,1,x", "line 4, column 9: the header has no such column"),
        (ONE_CARD, SHEET + '"r,1,1,1,1,,0,1\n', "line 4: unexpected end of data"),
        (ONE_CARD, SHEET.encode() + b"\xe9", "line 4: not UTF-8"),
        (ONE_CARD, SHEET.replace("num_gpu", "gpus"), "line 1: the header lacks the column num_gpu"),
        (ONE_CARD, PODS, "there are no pods to place"),
        (ONE_CARD + "a,1,1,1,T4", SHEET, "nodes.csv, line 3, column sn: 'a' must be a name that no other node has"),
        (NODES + "a,1,1,0,", SHEET, "none of its 1 nodes has a usable card"),
        (ONE_CARD, [pod({"cpu": "lots"}, name="p")], "workload.yaml: Pod p: cpu, memory or pods: 'lots'"),
        (ONE_CARD, [pod({}, at="soon")], "hami.io/simulate-arrival is 'soon'"),
    ],
)
def test_bad_input_is_named(simulate, nodes, workload, message):
    with pytest.raises(HamiError) as raised:
        simulate(nodes, workload)
    assert message in str(raised.value)


@pytest.mark.parametrize("policy", ["fastest", "binpack/", "binpack/tight"])
def test_an_unknown_policy_is_refused(simulate, policy):
    with pytest.raises(HamiError, match="write least-waste or NODE/CARD"):
        simulate(ONE_CARD, SHEET, policies=[policy])


def dump():
    grant = {"hami.io/vgpu-devices-allocated": "b-0,NVIDIA,30000,0:;"}
    running = pod(gpu(1, 30000), name="old", annotations=grant, nodeName="b", schedulerName="hami-scheduler")
    return [node("a", 1), node("b", 1), running, pod({"cpu": 1}, name="daemon", nodeName="b")]


def deployment(replicas, limits):
    template = {"spec": pod_json(limits)["spec"]}
    return {"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": replicas, "template": template}}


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


def test_fleets_are_compared_in_a_table_and_a_page_where_names_stay_text(simulate, tmp_path):
    (tmp_path / "<b>.csv").write_text(NODES + "a,8000,32768,2,<script>\n")
    flags = ("--nodes=<b>.csv", "--html=report.html", "--no-departures")
    table = simulate(ONE_CARD, PODS + "p,1,1,1,600,,0,\n" * 2, *flags, text=True)
    assert [line.split() for line in table.splitlines()[1:3]] == [
        ["nodes.csv,", "least-waste", "1", "60.00%", "40.00%", "1"],
        ["<b>.csv,", "least-waste", "2", "60.00%", "40.00%", "0"],
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<figure") == 3
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page


def cells(table):
    """For each run, its cells by heading."""
    head, *rows = (re.split(r"  +", line.strip()) for line in table.partition("\n\n")[0].splitlines())
    return [dict(zip(head, row, strict=True)) for row in rows]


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


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--add-nodes=1"], "give both"),
        (["--add-nodes=5001", "--like=a"], "from 1 to 5000"),
        (["--add-nodes=1", "--like=aa"], "did you mean a?"),
        (["--html=nowhere/report.html"], "a folder that exists"),
    ],
)
def test_wrong_flags_are_named(simulate, flags, message):
    with pytest.raises(HamiError, match=message):
        simulate(ONE_CARD, SHEET, *flags)


@pytest.mark.parametrize("name", ["nodes.csv", "./workload.csv", "link.html", "folder/pod.yaml"])
def test_the_page_never_overwrites_an_input(simulate, tmp_path, name):
    (tmp_path / "link.html").symlink_to("nodes.csv")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/pod.yaml").write_text(json.dumps(pod(gpu(1))))
    with pytest.raises(HamiError, match="one of the input files"):
        simulate(ONE_CARD, SHEET, "--workload=folder", f"--html={name}")
    assert "html" not in (tmp_path / name).read_text()


def test_cordoned_and_dead_nodes_are_marked_and_never_free(simulate):
    cordoned = node("cordoned", 4) | {"spec": {"unschedulable": True}}
    dead = node("dead", 4, status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    fleet, workload = (
        [node("fine", 1), cordoned, dead],
        [pod(gpu(1), tolerations=[{"operator": "Exists"}]) for _ in "ab"],
    )
    result = simulate(fleet, workload)
    assert column(result, "node") == ["fine", None]
    assert (result["cards"], result["gpu_allocated_percent"], result["gpu_stranded_percent"]) == (1, 100, 0)
    assert "Not counted: cordoned (the node is cordoned) and dead (the node is not ready)" in simulate(
        fleet, workload, text=True
    )


def test_a_fleet_on_which_pods_never_start_does_not_win_on_waiting(simulate, tmp_path):
    (tmp_path / "pair.csv").write_text(NODES + "a,8000,32768,2,T4\n")
    workload = PODS + "small,1,1,1,1000,,0,100\nlarge,1,1,2,1000,,0,100\n"
    table = simulate(ONE_CARD, workload, "--nodes=pair.csv", text=True)
    waits = [(row["Mean wait"], row["Longest wait"]) for row in cells(table)]
    assert waits == [("forever", "forever"), ("50.0 s", "100.0 s")]
    assert "The best fleet is pair.csv.\nAgainst nodes.csv: 1 fewer pod unplaced (0 against 1)." in table


def test_a_fleet_does_not_win_by_a_wait_that_is_barely_shorter(simulate, tmp_path):
    (tmp_path / "larger.csv").write_text(ONE_CARD + "b,1000,32768,1,P4\n")
    workload = PODS + "long,4000,1,1,1000,,0,1000\n" * 2 + "brief,1,1,1,1000,,1999,2000\n"
    result = simulate(ONE_CARD, workload, "--nodes=larger.csv", policies=["spread/spread"])
    smaller, larger = (run["waiting_seconds"]["mean"] for run in result["runs"])
    assert larger < smaller
    assert result["verdict"][0] == "The best fleet is nodes.csv."


def test_the_verdict_names_the_best_policy_and_its_lead(simulate):
    fleet, workload = NODES + "a,8000,32768,2,T4\n", PODS + "p,1,1,1,500,,0,\nq,1,1,1,500,,0,\nr,1,1,1,1000,,0,\n"
    result = simulate(fleet, workload, "--no-departures", policies=["binpack/spread", "binpack/binpack"])
    [verdict] = result["verdict"]
    assert verdict.startswith("binpack/binpack is best. Against binpack/spread: 1 fewer pod unplaced")
    assert "50.00 points more allocated (100.00% against 50.00%)" in verdict


def test_when_nothing_fits_it_says_so_with_each_cause(simulate, tmp_path):
    host = node("a", 2)
    host["status"]["allocatable"] |= {"cpu": "8"}
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": "3"}}
    causes = {
        "too little free memory": [pod(gpu(1, 50000))],
        "no node has that many cards": [pod(gpu(3))],
        "too little CPU or memory": [pod(gpu(1) | {"cpu": 9})],
        "node selector": [pod(gpu(1), nodeSelector={"pool": "x"})],
        "no card is of the model": [pod(gpu(1), annotations={"nvidia.com/use-gputype": "H100"})],
        "the webhook would refuse": [pod(gpu(1, "4Gi"))],
        "do not fit all together": [pod(gpu(1), **gang) for _ in range(3)],
    }
    table = simulate([host], [each for pods in causes.values() for each in pods], "--html=report.html", text=True)
    page = (tmp_path / "report.html").read_text()
    for shown in table, page:
        assert "Nothing fits" in shown
        for cause, pods in causes.items():
            assert re.search(f"{pods[0]['metadata']['name']}[^<\\n]*{cause}", shown), cause
    assert (cells(table)[0]["Stranded"], cells(table)[0]["Mean wait"]) == ("n/a", "forever")
    assert "no card&#x27;s model contains &#x27;H100&#x27;" in page
    assert "<svg" not in page


def test_the_plot_goes_on_until_the_queue_has_drained(tmp_path):
    (tmp_path / "nodes.csv").write_text(ONE_CARD)
    (tmp_path / "pods.csv").write_text(PODS + "first,1,1,1,1000,,0,10\n" + "long,1,1,1,1000,,100,1100\n" * 20)
    vendors = load_vendors("")
    fleets, jobs = read_inputs([str(tmp_path / "nodes.csv")], [str(tmp_path / "pods.csv")], vendors, "", [])
    study = Study(list(run_all(fleets, [parse_policy("least-waste")], jobs, vendors, departures=True)))
    waiting = dict(plots.measures(study)[2].series(study.runs[0]).tolist())
    assert plots.span(study) == 100 + 19 * 1000
    assert [waiting[100 + 1000 * turn] for turn in range(20)] == list(range(19, -1, -1))


TWO_NODES = NODES + "a,8000,32768,1,T4\nb,8000,32768,2,T4\n"


@pytest.mark.parametrize("row", ["Total,16000,65536,3,", "GRAND TOTAL:,,,3,", "total,16000,65536,3,T4", "Summe,1,1,9,"])
def test_a_row_of_totals_is_left_out(simulate, row):
    assert simulate(TWO_NODES + row, SHEET)["cards"] == 3


def test_a_row_that_sums_up_the_others_is_a_node_only_if_it_looks_like_one(simulate):
    assert simulate(TWO_NODES + "c,16000,65536,3,T4", SHEET)["cards"] == 6
    with pytest.raises(HamiError, match="line 4, column sn: 'Yhteensä' is in a row that sums up"):
        simulate(TWO_NODES + "Yhteensä,16000,65536,3,", SHEET)


def test_a_daemon_set_has_a_pod_on_each_node_that_it_selects(simulate):
    template = {"spec": pod_json(gpu(1, 100), nodeSelector={"pool": "x"})["spec"]}
    daemons = {"kind": "DaemonSet", "metadata": {"name": "probe"}, "spec": {"template": template}}
    fleet = [node("a", labels={"pool": "x"}), node("b"), node("c", labels={"pool": "x"})]
    assert column(simulate(fleet, [daemons]), "node") == ["a", "c"]


def test_the_inventory_of_an_earlier_release_is_read(simulate):
    inventory = {"hami.io/node-nvidia-register": "GPU-1,10,15360,100,T4,0,true:GPU-2,10,15360,100,T4,0,true:"}
    [cards] = column(simulate([node("a", annotations=inventory)], [pod(gpu(2))]), "cards")
    assert sorted(cards) == [0, 1]


TWO_CARDS = NODES + "a,8000,32768,2,T4\n"
SCATTERED = PODS + "s1,0,0,1,300,,0,3600\ns2,0,0,1,300,,0,3600\nwhole,0,0,1,1000,,1800,1900\n"


@pytest.mark.parametrize(
    ("flags", "wait", "moves"), [([], 1800, 0), (["--defrag"], 60, 1), (["--defrag", "--defrag-after=0"], 0, 1)]
)
def test_defrag_moves_pods_for_one_that_has_waited_and_counts_the_work_lost(simulate, flags, wait, moves):
    result = simulate(TWO_CARDS, SCATTERED, *flags, policies=["binpack/spread"])
    assert (column(result, "waited_seconds"), result["moves"]) == ([0, 0, wait], moves)
    assert result["teams"][0]["lost_card_hours"] == pytest.approx(moves * 0.3 * (1800 + wait) / 3600, abs=0.001)


def test_defrag_comes_before_preemption_and_needs_no_times(simulate):
    header, *rows = SCATTERED.splitlines()
    ranked = "\n".join([f"{header},priority", *(f"{row},{int('whole' in row)}" for row in rows)])
    for flags in (["--preemption"], ["--no-departures"]):
        result = simulate(TWO_CARDS, ranked, "--defrag", *flags, policies=["binpack/spread"])
        assert (result["unplaced"], result["moves"], result["evictions"]) == (0, 1, 1)


@pytest.mark.parametrize(("kind", "moves"), [("ReplicaSet", 1), ("Job", 0), (None, 0)])
def test_defrag_moves_the_running_pods_of_a_dump_that_the_filter_would(simulate, kind, moves):
    def running(card):
        owners = kind and [{"kind": kind, "name": "web", "uid": "web", "controller": True}]
        grant = {"hami.io/vgpu-devices-allocated": f"n1-{card},NVIDIA,10000,0:;"}
        return pod(gpu(1, 10000), nodeName="n1", annotations=grant, owners=owners)

    result = simulate([node("n1", 2), running(0), running(1)], [pod(gpu(1, 40960), name="whole")], "--defrag")
    assert (result["moves"], result["unplaced"]) == (moves, 1 - moves)


def test_defrag_leaves_a_workload_alone_while_it_cools_off(simulate):
    template = {"spec": pod_json(gpu(1, 10000))["spec"]}
    web = {"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 3, "template": template}}
    large = [pod(gpu(1, 40960), at=0) for _ in range(2)]
    result = simulate([node("n1", 3)], [web, *large], "--defrag", policies=["binpack/spread"])
    assert column(result, "waited_seconds")[3:] == [60, 660]
