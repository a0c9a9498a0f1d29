"""`hami simulate --defrag`."""

import pytest

from tests.support.builders import gpu, pod_json
from tests.support.simulation import NODES, PODS, column, node, pod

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
