"""`hami simulate` with Queues and namespaces."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab.queues import queue
from hami_sdk.model.errors import HamiError
from tests.support.queues import guarantee, limit

JOBS = """name,Namespace,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time
a0,A,0,0,1,1000,0,1000
a1,a,0,0,1,1000,100,1100
b0,b,0,0,1,1000,460,560
"""


@pytest.fixture
def simulate(tmp_path):
    def run(queues, *flags):
        files = {"nodes.csv": "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,8000,2,T4\n", "jobs.csv": JOBS}
        for name, text in (files | {"queues.yaml": yaml.dump_all(queues)}).items():
            (tmp_path / name).write_text(text)
        inputs = [
            f"--nodes={tmp_path}/nodes.csv",
            *(f"--workload={tmp_path}/{name}" for name in ("queues.yaml", "jobs.csv")),
        ]
        return CliRunner().invoke(app, ["simulate", *inputs, "--policy=binpack/spread", *flags], catch_exceptions=False)

    return run


def teams(result):
    figures = json.loads(result.stdout)["teams"]
    return {
        each["name"]: (each["waiting_seconds"]["max"], each["evictions"], each["lost_card_hours"]) for each in figures
    }


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (limit(1), limit(1), {"a": (900, 0, 0), "b": (0, 0, 0)}),
        (guarantee(1), guarantee(1), {"a": (460, 1, 0.1), "b": (0, 0, 0)}),
        ({"minRuntime": "500s"}, {}, {"a": (600, 1, 0.139), "b": (40, 0, 0)}),
    ],
)
def test_each_team_has_its_waits_and_its_lost_work(simulate, a, b, expected):
    assert teams(simulate([queue("a", **a), queue("b", **b)], "--json")) == expected


def test_the_text_and_the_page_have_a_row_for_each_team(simulate, tmp_path):
    result = simulate([queue("a", **guarantee(1)), queue("b", **guarantee(1))], f"--html={tmp_path}/report.html")
    assert "0.1 card-h (15.25%)" in result.stdout
    assert "0.1 card-h (15.25%)" in (tmp_path / "report.html").read_text()


def test_a_queues_faults_and_namespaces_without_one_are_named(simulate):
    volcanos = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "b"}}
    warnings = simulate([queue("a", **guarantee(1, "H100")), volcanos]).stderr
    assert "Queue a: no card is of model H100" in warnings
    assert "no Queue takes namespace b" in warnings
    assert "its apiVersion is scheduling.volcano.sh/v1beta1" in warnings


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"cards": [{"gaurantee": 1}]}, "Queue a: there is no field gaurantee"),
        ({"weight": -1}, r"Queue a: .*>= 0.*spec.weight"),
        ({"namespaces": "a"}, r"Queue a: .*spec.namespaces"),
    ],
)
def test_a_queue_that_kubectl_would_refuse_is_refused(simulate, spec, cause):
    with pytest.raises(HamiError, match=cause):
        simulate([queue("a", **spec)])


def test_a_kind_in_the_wrong_case_is_refused(simulate):
    with pytest.raises(HamiError, match="did you mean Queue"):
        simulate([queue("a") | {"kind": "queue"}])
