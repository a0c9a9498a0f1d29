"""The charts as platform teams use them: below a chart of their own, and rendered by Argo CD."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from hami_lab.binaries import fetch_binaries
from hami_lab.errors import LabError
from hami_lab.process import run
from hami_sdk import VERSION
from tests.deploy.charts import CHARTS, container_of, render


async def render_parent(folder, dependency, values):
    """Returns the objects by kind and name."""
    shutil.copytree(f"{CHARTS}/{dependency['name']}", folder / "charts" / dependency["name"])
    parent = {
        "apiVersion": "v2",
        "name": "platform",
        "version": "1.0.0",
        "dependencies": [{"version": VERSION} | dependency],
    }
    (folder / "Chart.yaml").write_text(json.dumps(parent))
    command = [await fetch_binaries() / "helm", "template", "hami", folder, "--namespace=hami-system", "--values=-"]
    text = await run(*command, stdin=json.dumps(values).encode())
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def daemon_sets(objects):
    return sorted(name for kind, name in objects if kind == "DaemonSet")


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_condition_turns_the_chart_on_and_off(tmp_path, enabled):
    values = {"hami": {"enabled": enabled}, "global": {"theirOwn": 1}}
    objects = await render_parent(tmp_path, {"name": "hami", "condition": "hami.enabled"}, values)
    assert objects == (await render() if enabled else {})


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"devicePlugin": {"enabled": False}},
        {"separateReleases": ["binder"]},
        {"devices": {"amd": {"devicePlugin": True}}},
    ],
)
async def test_under_an_alias_the_umbrella_renders_the_same_objects(tmp_path, values):
    objects = await render_parent(tmp_path, {"name": "hami", "alias": "sharing"}, {"sharing": values})
    assert objects.keys() == (await render(values)).keys()
    assert bool(daemon_sets(objects)) == ("devicePlugin" not in values)


async def test_under_an_alias_a_services_chart_renders_that_service_alone(tmp_path):
    objects = await render_parent(tmp_path, {"name": "hami-device-plugin-amd", "alias": "hami"}, {})
    assert objects.keys() == (await render(chart="hami-device-plugin-amd")).keys()
    assert daemon_sets(objects) == ["hami-device-plugin-amd"]


async def test_a_parent_can_hand_down_the_values_for_gpu_operator(tmp_path):
    values = yaml.safe_load(Path("deploy/values/gpu-operator.yaml").read_text())
    objects = await render_parent(tmp_path, {"name": "hami"}, {"hami": values})
    pod = objects["DaemonSet", "hami-device-plugin-nvidia"]["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"nvidia.com/gpu.deploy.device-plugin": "true"}


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.33", "v1.33.0"),
        ("v1.33+", "v1.33.0"),
        ("1.30+", "v1.30.0"),
        ("1.33.5", "v1.33.5"),
        ("v1.33.5-gke.1200", "v1.33.5"),
        ("v1.33.5+k3s1", "v1.33.5"),
    ],
)
async def test_every_form_of_kubernetes_version_gives_kube_scheduler_a_tag(version, tag):
    objects = await render({}, f"--kube-version={version}")
    assert container_of(objects["Deployment", "hami-kube-scheduler"])["image"].endswith(f"/kube-scheduler:{tag}")


async def test_a_release_that_is_too_old_is_refused_in_the_short_form_too():
    with pytest.raises(LabError, match=r"1\.30 or later is needed"):
        await render({}, "--kube-version=1.29+")
