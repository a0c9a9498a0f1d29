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
    """Returns each pod's node, on one node with two cards of 10,000 MiB."""

    def run(*documents):
        (tmp_path / "nodes.yaml").write_text(yaml.safe_dump({"kind": "Node", **nvidia_json("n1", 2, 10000)}))
        (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(documents))))
        files = f"--nodes={tmp_path}/nodes.yaml", f"--workload={tmp_path}/pods.yaml"
        result = hami("simulate", *files, "--policy=binpack", "--json")
        assert result.exit_code == 0, result.output
        return [placement["node"] for placement in json.loads(result.stdout)["placements"]]

    return run


def test_claims_and_limits_fill_the_same_cards(simulate):
    template = as_template(claim("t", exactly("6000Mi", 10)))
    pods = [pod_with("a", template), manifests.pod("b", manifests.nvidia(1, 6000)), pod_with("c", template)]
    assert [bool(node) for node in simulate(template, *pods)] == [True, True, False]


def test_a_shared_claim_takes_room_once(simulate):
    shared = claim("shared", exactly(), config=[share(memory="6000Mi")])
    assert simulate(shared, *(pod_with(name, shared) for name in "abc")) == ["n1"] * 3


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


@pytest.mark.parametrize("module", ["hami_scheduler_filter.app", "hami_node_agent.app", "hami_webhook.main"])
def test_no_service_loads_the_cel_library_unless_it_allocates_claims(module):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert module in loaded and "cel_expr_python" not in loaded
