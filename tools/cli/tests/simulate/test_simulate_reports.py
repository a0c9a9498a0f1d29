"""The table, the verdict and the page of `hami simulate`."""

import json
import re

import pytest

from hami_cli.config import load_vendors
from hami_cli.simulate import plots
from hami_cli.simulate.inputs import read_inputs
from hami_cli.simulate.results import Study
from hami_cli.simulate.study import parse_policy, run_all
from hami_sdk.model.errors import HamiError
from tests.support.builders import gpu
from tests.support.simulation import NODES, ONE_CARD, PODS, SHEET, column, node, pod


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
