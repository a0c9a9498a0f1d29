"""`hami check` and `hami simulate` on manifests with claims, which also shows what is refused and in which words."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab import manifests
from hami_lab.claims import DRIVER, as_template, claim, exactly, pod_with
from tests.dra.lab import NIC, share
from tests.support.builders import nvidia_json

OWN = f'device.attributes["{DRIVER}"]'
NESTED = f"{OWN}.all(a, {OWN}.all(b, {OWN}.all(c, {OWN}.all(d, a + b != c + d))))"
DOUBLING = 'cel.bind(s, "x", ' + "cel.bind(s, s + s, " * 30 + 's == ""' + ")" * 31


def hami(*arguments, documents=()):
    return CliRunner().invoke(app, list(arguments), input=yaml.safe_dump_all(documents), catch_exceptions=False)


@pytest.fixture
def simulate(tmp_path):
    """Returns one field of each pod's placement, on nodes with two cards of 10,000 MiB."""

    def run(*documents, nodes=1, field="node", flags=(), of="placements"):
        fleet = [{"kind": "Node", **nvidia_json(f"n{number + 1}", 2, 10000)} for number in range(nodes)]
        (tmp_path / "nodes.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(fleet))))
        (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(documents))))
        files = f"--nodes={tmp_path}/nodes.yaml", f"--workload={tmp_path}/pods.yaml"
        result = hami("simulate", *files, "--policy=spread", "--json", *flags)
        assert result.exit_code == 0, result.output
        return [each[field] for each in json.loads(result.stdout)[of]]

    return run


def test_claims_and_limits_fill_the_same_cards(simulate):
    template = as_template(claim("t", exactly("6000Mi", 10)))
    pods = [pod_with("a", template), manifests.pod("b", manifests.nvidia(1, 6000)), pod_with("c", template)]
    assert [bool(node) for node in simulate(template, *pods)] == [True, True, False]


def test_a_shared_claim_takes_room_once(simulate):
    shared = claim("shared", exactly(), config=[share(memory="6000Mi")])
    assert simulate(shared, *(pod_with(name, shared) for name in "abc")) == ["n1"] * 3


def timed(arrival, duration):
    return {"annotations": {"hami.io/simulate-arrival": str(arrival), "hami.io/simulate-duration": str(duration)}}


def test_a_shared_claim_lasts_until_the_last_of_its_pods_and_is_then_allocated_anew(simulate):
    shared, both_cards = claim("shared", exactly("6000Mi", 10)), manifests.nvidia(2, 6000)
    pods = [pod_with("a", shared, **timed(0, 100)), pod_with("b", shared, **timed(50, 250))]
    pods += [manifests.pod("large", both_cards, **timed(60, 100)), pod_with("c", shared, **timed(350, 10))]
    assert simulate(shared, *pods, field="waited_seconds") == [0, 0, 240, 50]


def test_a_teams_card_hours_count_a_shared_claim_once_for_as_long_as_it_is_allocated(simulate):
    shared = claim("shared", exactly("5000Mi", 10))
    pods = [pod_with("a", shared, **timed(0, 3600)), pod_with("b", shared, **timed(1800, 3 * 3600))]
    other_team = manifests.pod("c", manifests.nvidia(1, 10000), namespace="other", **timed(1800, 3600))
    assert simulate(shared, *pods, other_team, of="teams", field="card_hours") == [0.5 * 3.5, 1]


def test_pods_wait_together_for_a_shared_claim_and_then_run_on_its_node(simulate):
    shared = claim("shared", exactly("6000Mi", 10))
    full = [manifests.pod(f"full-{end}", manifests.nvidia(2, 6000), **timed(0, end)) for end in (100, 200, 300)]
    pods = [pod_with(name, shared, **timed(10, 1000)) for name in "abc"]
    assert simulate(shared, *full, *pods, nodes=3, field="waited_seconds")[3:] == [90] * 3
    assert len(set(simulate(shared, *pods, nodes=3))) == 1


def test_a_gang_that_shares_a_claim_needs_room_for_it_once(simulate):
    shared = claim("shared", exactly("6000Mi", 10, count=2))
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": "3"}}
    assert simulate(shared, *(pod_with(name, shared, **gang) for name in "abc"), nodes=2) in (["n1"] * 3, ["n2"] * 3)


@pytest.mark.parametrize(("users", "is_evicted"), [("a", True), ("ab", False)])
def test_only_a_claims_sole_pod_is_evicted_to_free_it(simulate, users, is_evicted):
    shared = claim("shared", exactly("6000Mi", 10, count=2))
    urgent = manifests.pod("urgent", manifests.nvidia(1, 6000), priority=10)
    nodes = simulate(shared, *(pod_with(name, shared) for name in users), urgent, flags=["--preemption"])
    assert list(map(bool, nodes)) == [not is_evicted] * len(users) + [is_evicted]


@pytest.mark.parametrize(("selector", "fits"), [(f"{OWN}.minor == 1", True), (f"{OWN}.minor == 2", False)])
def test_selectors_choose_among_the_simulated_cards(simulate, selector, fits):
    wanted = claim("c", exactly("1Gi", 10, selector))
    assert list(map(bool, simulate(wanted, pod_with("a", wanted)))) == [fits]


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (claim("c", exactly(adminAccess=True)), "adminAccess"),
        (claim("c", exactly(allocationMode="All")), "allocationMode: All"),
        (claim("c", exactly(), {"deviceClassName": NIC}), "in a claim of its own"),
        (claim("c", exactly(count=33)), "limit is 32"),
        (claim("c", exactly("4096")), "write 4096Mi"),
        (claim("c", exactly("1Gi", 101)), "from 0 to 100"),
        (claim("c", exactly(capacity={"requests": {"bandwidth": "1"}})), "bandwidth"),
        (claim("c", exactly(), config=[share(memroy="1Gi")]), "memroy"),
        (claim("c", exactly("1Gi", 1, f'{OWN}.uuid.replace("a", "b") == ""')), "replace()"),
        (claim("c", exactly("1Gi", 1, NESTED)), "may take too long"),
        (claim("c", exactly("1Gi", 1, DOUBLING)), "may take too long"),
        (claim("c", exactly("1Gi", 1, *[f"{OWN}.all(a, {OWN}.all(b, a == b || a != b))"] * 32)), "may take too long"),
        (claim("c", *(exactly("1Gi", 1, f'{OWN}.uuid != "{n * 7000}"') for n in "ab")), "12288 characters together"),
        (claim("c", *[[exactly(), exactly()]] * 7), "combinations of firstAvailable"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(wanted, cause):
    result = hami("check", "--offline", "--json", "-f", "-", documents=[wanted, pod_with("p", wanted)])
    assert result.exit_code == 1 and cause in result.stdout


def test_a_pod_is_refused_at_the_claim_that_takes_it_past_the_limit_of_requests():
    claims = [claim(f"c{number}", *[exactly("1Gi", 1)] * 32) for number in range(3)]
    claims.append(claim("never-read", exactly(adminAccess=True)))
    result = hami("check", "--offline", "--json", "-f", "-", documents=[*claims, pod_with("p", *claims)])
    assert result.exit_code == 1 and "more than the limit of 64 requests" in result.stdout


def test_a_pod_that_names_no_namespace_finds_its_claim_in_the_default_one(simulate):
    wanted = claim("c", exactly("11000Mi", 10))
    pod = pod_with("p", wanted)
    del pod["metadata"]["namespace"]
    assert simulate(wanted, pod) == [None]


@pytest.mark.parametrize("module", ["hami_scheduler_filter.app", "hami_node_agent.app", "hami_webhook.main"])
def test_no_service_loads_the_cel_library_unless_it_allocates_claims(module):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert module in loaded and "cel_expr_python" not in loaded
