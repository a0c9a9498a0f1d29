"""`hami check` with no cluster, `hami config`, and the reader of manifests."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_cli.manifests import ManifestError, parse_manifests, workloads
from hami_lab.process import clean_environment
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import parse_device_config

SLICE = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}


def template(limits=SLICE, **metadata):
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "resources": {"limits": dict(limits)}}]}}


def pod(limits=SLICE, **metadata):
    return {"kind": "Pod", **template(limits, **{"name": "p", **metadata})}


def workload(kind, **spec):
    return {"kind": kind, "metadata": {"name": kind.lower()}, "spec": spec}


def check(text, *flags):
    text = text if isinstance(text, str) else yaml.safe_dump(text)
    return CliRunner().invoke(app, ["check", "--offline", "-f", "-", *flags], input=text, catch_exceptions=False)


def items(text):
    return json.loads(check(text, "--json").stdout)["items"]


def test_every_kind_of_workload_is_found_with_its_replicas():
    job = {"parallelism": 4, "template": template()}
    documents = [
        pod(),
        workload("Deployment", replicas=3, template=template()),
        workload("Service", ports=[]),
        {"kind": "List", "items": [workload("StatefulSet", template=template()), workload("Job", **job)]},
        None,
        workload("CronJob", jobTemplate={"spec": job}),
        workload("PyTorchJob", pytorchReplicaSpecs={"Worker": {"replicas": 8, "template": template()}}),
    ]
    found = items(yaml.safe_dump_all(documents))
    kinds = {"Pod": 1, "Deployment": 3, "StatefulSet": 1, "Job": 4, "CronJob": 4, "PyTorchJob": 8}
    assert {item["kind"]: item["replicas"] for item in found} == kinds
    assert {item["wanted"][0]["text"] for item in found} == {"1 NVIDIA card, with 3,000 MiB"}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(pod(), indent="\t").encode(),
        b"\xef\xbb\xbf" + json.dumps([pod()]).encode(),
        json.dumps({"kind": "PodList", "items": [template(name="p")]}).encode(),
        yaml.safe_dump(pod()).replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_files_are_read_however_they_were_saved(content):
    (found,) = workloads(parse_manifests(content, "file"))
    assert found.pod().containers[0].resources.limits == SLICE


def test_folders_and_several_files_are_read(tmp_path):
    (tmp_path / "app").mkdir()
    for name in ("app/a.yaml", "app/b.json", "app/notes.txt", "c.yml"):
        (tmp_path / name).write_text(json.dumps(pod()))
    result = CliRunner().invoke(app, ["check", "--offline", "-f", str(tmp_path / "app"), str(tmp_path / "c.yml")])
    assert "3 pod specs: 3 valid" in result.stdout


def test_admissions_defaults_and_rounding_are_shown():
    ascend = {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 9000}
    whole, rounded = (items(pod(limits))[0]["wanted"][0] for limits in ({"nvidia.com/gpu": 2}, ascend))
    assert (whole["text"], whole["limits"]["nvidia.com/gpucores"]) == ("2 NVIDIA cards, whole", "100")
    assert rounded["text"] == "1 Ascend910B3 card, with 16,384 MiB"


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pod({"nvidia.com/gpumem": "16Gi"}), "for 16Gi write 16384"),
        (pod({**SLICE, "nvidia.com/gpucores": 150}), "from 0 to 100"),
        (pod(annotations={"nvidia.com/numa-bind": True}), "put the value in quotes"),
        (yaml.safe_dump(pod()).replace("limits", "requests"), "without an equal limit"),
    ],
)
def test_an_invalid_pod_fails_with_the_cause(manifest, cause):
    result = check(manifest)
    assert result.exit_code == 1
    assert cause in " ".join(result.stdout.split())


def test_warnings_fail_only_when_strict():
    misspelt = pod({"nvidia.com/gpu": 1, "nvidia.com/gpumemory": 3000})
    assert (check(misspelt).exit_code, check(misspelt, "--strict").exit_code) == (0, 1)
    assert "did you mean nvidia.com/gpumem?" in check(misspelt).stdout


def test_a_name_cannot_steer_the_terminal():
    shown = check(pod(name="\x1b[2J[bold]x")).stdout
    assert "\ufffd[2J[bold]x" in shown
    assert "\x1b" not in shown


BOMB = "kind: Pod\na0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no Kubernetes object in standard input"),
        ("replicas: 3", "no `kind`"),
        ("kind: Pod\nkind: Job", "line 2: key `kind` is given twice"),
        ("kind: Pod\n{{- if .Values.gpu }}", "helm template"),
        ("kind: Deployment\nspec: {containers: 3}", "has no pod template"),
        (BOMB, "its aliases"),
        ("&a [*a]", "contains itself"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_unreadable_input_is_refused_with_the_cause(text, cause):
    with pytest.raises(ManifestError, match=cause):
        check(text)


def test_the_default_config_reads_back_as_itself():
    assert parse_device_config(CliRunner().invoke(app, ["config", "defaults"]).stdout_bytes) == DEFAULT_CONFIG


def test_managed_resources_follow_the_config_and_the_flags(tmp_path):
    def listed(*flags):
        return CliRunner().invoke(app, ["config", "managed-resources", *flags]).stdout.split()

    (tmp_path / "config.yaml").write_text("biren: {resourceCountName: example.com/card}")
    assert listed(f"--device-config-file={tmp_path / 'config.yaml'}") == ["example.com/card"]
    assert "huawei.com/Ascend910B3" in set(listed("--enable-ascend")) - set(listed())


def test_help_imports_no_heavy_library():
    script = "import sys, hami_cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], env=clean_environment(), text=True).split()
    assert "typer" in loaded
    assert not {"numpy", "grpc", "aiohttp", "kubernetes", "pydantic"} & set(loaded)
