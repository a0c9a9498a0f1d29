"""`hami check` with no cluster, `hami config`, and the reader of manifests."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_cli.manifests.files import ManifestError, parse_manifests
from hami_cli.manifests.workloads import find_workloads
from hami_lab.process import clean_environment
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import parse_device_config
from tests.support.builders import nvidia_json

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
        json.dumps(pod(labels=None, namespace=None)).encode(),
        b"\xef\xbb\xbf" + json.dumps([pod()]).encode(),
        json.dumps({"kind": "PodList", "items": [template(name="p")]}).encode(),
        yaml.safe_dump(pod()).replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_files_are_read_however_they_were_saved(content):
    (found,) = find_workloads(parse_manifests(content, "file", []), SLICE, [])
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


def said(result):
    return " ".join(result.stdout.split())


def test_a_repeated_key_is_a_warning_and_the_last_counts():
    text = "kind: Pod\nspec:\n  containers:\n  - resources:\n      limits:\n"
    text += "        nvidia.com/gpu: 1\n        nvidia.com/gpu: 2\n"
    assert (check(text).exit_code, check(text, "--strict").exit_code) == (0, 1)
    assert "line 7: key `nvidia.com/gpu` is given twice" in said(check(text))
    assert "2 NVIDIA cards" in said(check(text))


@pytest.mark.parametrize(
    ("odd", "status", "level"),
    [
        ("replicaCount: 2", 0, "skipped"),
        ("kind: Job\n{{- if .Values.gpu }}", 2, "unreadable"),
        ("kind: Deployment\nspec: {replicas: 2}", 2, "unreadable"),
        ("kind: ResourceQuota\nspec: {hard: 3}", 2, "unreadable"),
    ],
)
def test_one_odd_file_does_not_stop_a_folder(tmp_path, odd, status, level):
    (tmp_path / "a.yaml").write_text(odd)
    (tmp_path / "b.yaml").write_text(json.dumps(pod()))
    result = CliRunner().invoke(app, ["check", "--offline", "--json", "-f", str(tmp_path)])
    found = json.loads(result.stdout)
    assert [item["state"] for item in found["items"]] == ["valid"]
    assert [(each["level"], each["source"]) for each in found["remarks"]] == [(level, str(tmp_path / "a.yaml"))]
    assert result.exit_code == status


def test_an_object_that_cannot_be_checked_is_said_to_be_and_fails_when_strict():
    release = workload("HelmRelease", values={"resources": {"limits": SLICE}})
    assert (check(release).exit_code, check(release, "--strict").exit_code) == (0, 1)
    assert "1 not checked" in said(check(release))


def test_a_quota_in_bytes_gets_the_hint_that_a_pod_gets():
    quota = workload("ResourceQuota", hard={"limits.nvidia.com/gpumem": "80Gi", "limits.memory": "80Gi"})
    result = check(quota, "--strict")
    assert (result.exit_code, "for 80Gi write 81920" in said(result), "1 warning" in said(result)) == (1, True, True)


def test_selectors_and_cordons_are_compared_with_the_nodes_in_the_files():
    node = {"kind": "Node", **nvidia_json("n1", 2, annotations={"hami.io/device-cordon": "n1-0,1"})}
    selectors = {"nvidia.com/use-gputype": "a100,H100", "nvidia.com/nouse-gpuuuid": "n1-1,GPU-gone"}
    shown = said(check([node, pod(annotations=selectors)]))
    assert "no card's model contains 'H100'; the fleet has 'NVIDIA A100-SXM4-40GB'" in shown
    assert "no card has the id 'GPU-gone'" in shown
    assert "no card there has the id '1'" in shown
    assert "3 warnings" in shown


def test_a_node_of_an_earlier_release_is_recognised():
    inventory = {"hami.io/node-nvidia-register": "GPU-1,10,15360,100,NVIDIA-Tesla T4,0,true:"}
    assert "HAMi v2.7 or earlier" in said(check({"kind": "Node", **nvidia_json(annotations=inventory)}))


@pytest.mark.parametrize(("parallelism", "status"), [(3, 1), (4, 0)])
def test_a_gang_with_fewer_pods_than_its_size_fails(parallelism, status):
    job = workload(
        "Job", parallelism=parallelism, template=template(labels={"scheduling.x-k8s.io/pod-group": "podgroup"})
    )
    result = check([workload("PodGroup", minMember=4), job])
    assert (result.exit_code, "needs 4 pods, and these files make 3" in said(result)) == (status, bool(status))


def test_a_name_cannot_steer_the_terminal():
    shown = check(pod(name="\x1b[2J[bold]x")).stdout
    assert "\ufffd[2J[bold]x" in shown
    assert "\x1b" not in shown


BOMB = "kind: Pod\na0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no Kubernetes object in standard input"),
        ("kind: deployment", "did you mean Deployment"),
        ("replicas: 3", "no `kind`"),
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
