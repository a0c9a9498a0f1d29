"""The values of HAMi v2.10 and of v2.11."""

import os
import re
from pathlib import Path

import pytest
import yaml

from hami_cli.preflight.values import merge
from hami_lab.errors import LabError
from tests.deploy.charts import CHARTS, container_of, nested, render, template
from tests.deploy.test_charts import device_config, settings_of

FILES = Path(CHARTS, "hami/files")
MOVED = yaml.safe_load((FILES / "moved-values.yaml").read_text())
HAMI_ONLY = yaml.safe_load((FILES / "hami-only.yaml").read_text())
# This is a list of HAMi's own values.yaml files, separated by colons.
STOCK_FILES = [name for name in os.environ.get("HAMI_TEST_PEER_VALUES", "").split(":") if name]


def values_of(flat):
    values = {}
    for path, value in flat.items():
        values = merge(values, nested(path, value))
    return values


def unusual_value(path):
    key = path.rpartition(".")[2]
    if key.startswith("resource"):
        return f"example.com/{path.replace('.', '-')}"
    return "custom" if key == "runtimeClassName" else True if key.startswith(("enable", "create", "sgpu")) else 3


async def test_every_moved_value_does_the_same_under_either_name_or_both():
    old = values_of({old_path: unusual_value(new_path) for old_path, new_path in MOVED.items()})
    new = values_of({new_path: unusual_value(new_path) for new_path in MOVED.values()})
    rendered = await template(new)
    assert await template(old) == await template(merge(old, new)) == rendered

    config = yaml.safe_load((await render(new))["ConfigMap", "hami-scheduler-device"]["data"]["device-config.yaml"])
    for path in set(MOVED.values()) - {"devices.nvidia.createRuntimeClass"}:
        _, vendor, key = path.split(".")
        assert config[vendor][key] == unusual_value(path)
    assert "kind: RuntimeClass" in rendered


@pytest.mark.parametrize(
    ("flat", "cause"),
    [
        (
            {"devicePlugin.deviceSplitCount": 20, "devices.nvidia.deviceSplitCount": 10},
            "devicePlugin.deviceSplitCount is 20, but its other name devices.nvidia.deviceSplitCount is 10",
        ),
        (
            {
                "metaxsGPUTopologyAware": "false",
                "devices.metax.sgpuTopologyAware": True,
                "device-config.content": "amd: {}",
            },
            "its other name devices.metax.sgpuTopologyAware is true",
        ),
        ({"dcuResourceName": "a.io/dcu", "hcuResourceName": "a.io/hcu"}, "its other name dcuResourceName"),
        ({"devices.ascend.hamiVnpuCore": True, "devices.ascend.hamiVnpuMode": "enpu"}, "hamiVnpuMode is enpu"),
        ({"devices.nvidia.defaultCores": 150}, "/devices/nvidia/defaultCores"),
        ({"devices.ascend.configs": [{"chipName": "X"}]}, "commonWord"),
        ({"devices.remotegpu.enabled": True}, "needs devices.remotegpu.server.enabled=false"),
        ({"platform.openshift": True, "openshift.securityContextConstraints.name": "privileged"}, "must be false"),
    ],
)
async def test_a_contradiction_or_a_wrong_value_is_an_error_that_names_it(flat, cause):
    with pytest.raises(LabError, match=re.escape(cause)):
        await template(values_of(flat))


async def test_what_v2_11_lets_values_set_reaches_the_device_config():
    chip = {"chipName": "X", "commonWord": "X", "resourceName": "huawei.com/X", "memoryAllocatable": 1}
    flat = {
        "metaxsGPUTopologyAware": "true",
        "devices.metax.sgpuTopologyAware": True,
        "devices.nvidia.migProfileAllowlist": [{"models": ["A30"], "profiles": ["1g.6gb"]}],
        "devices.amd": {"defaultCores": 25, "deviceSplitCount": 3},
        "devices.ascend": {"configs": [chip], "hamiVnpuMode": "hamiCore", "enpuPolicy": 1, "runtimeClassName": "npu"},
        "devices.iluvatar.configs": [],
        "devices.mthreads.memoryPerCard": [96, 160],
        "devices.remotegpu": {"enabled": True, "libImage": None, "server": {"enabled": False}},
    }
    config = device_config(await render(values_of(flat)))
    assert (config.amd.default_cores, config.iluvatars, config.mthreads.memory_per_card) == (25, (), (96, 160))
    assert [each.models for each in config.nvidia.mig_profile_allowlist] == [("A30",)]
    assert [(each.chip_name, each.runtime_class_name) for each in config.vnpus.configs] == [("X", "npu")]
    assert (config.vnpus.hami_vnpu_core, config.vnpus.enpu_policy) == (True, 1)
    assert config.remotegpu.lib_image == "docker.io/projecthami/hami:v2.10.0"


async def test_v2_11s_defaults_and_harmless_values_change_nothing():
    flat = {path: default for group in HAMI_ONLY for path, default in group.get("later", {}).items()}
    flat["scheduler.patch.imageNew.tag"] = f"v1.6.9@sha256:{'0' * 64}"
    flat |= {path: {"any": "thing"} for group in HAMI_ONLY if group.get("harmless") for path in group["defaults"]}
    flat |= {"devicePlugin.nvidiaDriverRoot": "auto"}
    assert await template(values_of(flat)) == await template()


async def test_the_mirrors_are_used_for_hamis_image_and_kube_schedulers():
    rendered = await template(nested("global.imageSource", "cn"))
    assert "m.daocloud.io/docker.io/projecthami/hami:" in rendered
    assert "registry.cn-hangzhou.aliyuncs.com/google_containers/kube-scheduler:" in rendered


async def test_on_openshift_only_the_nodes_pods_may_use_the_constraints_and_the_folders_are_labelled():
    objects = await render({"platform": {"openshift": True}, "selinux": {"enabled": True}})
    role = "system:openshift:scc:hami-device-plugin"
    assert {("SecurityContextConstraints", "hami-device-plugin"), ("ClusterRole", role)} <= objects.keys()
    allowed = {each["subjects"][0]["name"] for each in objects.values() if each.get("roleRef", {}).get("name") == role}
    for (kind, _), each in objects.items():
        if kind in ("Deployment", "DaemonSet"):
            spec = each["spec"]["template"]["spec"]
            assert (spec.get("serviceAccountName") in allowed) == (kind == "DaemonSet")
            assert ("runAsUser" in spec["securityContext"]) == (kind == "DaemonSet")
    plugin = objects["DaemonSet", "hami-device-plugin-nvidia"]["spec"]["template"]["spec"]
    assert plugin["initContainers"][0]["command"][:4] == ["chcon", "-R", "-t", "container_file_t"]


@pytest.mark.skipif(not STOCK_FILES, reason="HAMI_TEST_PEER_VALUES is not set")
@pytest.mark.parametrize("file", STOCK_FILES)
async def test_hamis_complete_values_render_and_every_service_takes_its_flags(file, monkeypatch):
    objects = await render({}, f"--values={file}")
    assert device_config(objects).nvidia.device_split_count == 10
    for (kind, _), each in objects.items():
        if kind in ("Deployment", "DaemonSet") and container_of(each)["name"] != "kube-scheduler":
            assert settings_of(each, monkeypatch)
