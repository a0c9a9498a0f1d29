"""Which settings of the node's runtime go with which of ours. tests/nvidia runs the real runtime."""

import json

import pytest

from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.runtime_check import RuntimeCheck
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import parse_settings
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, make_driver, put_files

TOOLKIT = "etc/nvidia-container-runtime/config.toml"
OPERATOR = "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml"
CONTAINERD = "etc/containerd/config.toml"
CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
CDI_MODE = '[nvidia-container-runtime]\nmode = "cdi"\n'
MANAGEMENT = f'{CDI_MODE}modes.cdi.default-kind = "management.nvidia.com/gpu"\n'
ONLY_PRIVILEGED = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts = true\n"
V1_6, V1_7, V2 = "containerd://1.6.20~ds1", "containerd://1.7.27-k3s1", "containerd://2.1.4"


def spec(kind, *names):
    return json.dumps({"kind": kind, "devices": [{"name": name} for name in names]})


def settings_for(root, *flags):
    return parse_settings(NvidiaSettings, "plugin", [f"--host-root={root}", *flags])


@pytest.mark.parametrize(
    ("strategy", "runtime", "files", "verdict"),
    [
        ("envvar", V2, {}, ""),
        ("envvar", V1_7, {}, "CdiUnavailable: a container's envFrom can reveal other cards, since CDI is off"),
        (
            "envvar",
            V2,
            {OPERATOR: MANAGEMENT, "run/cdi/m.yaml": spec("management.nvidia.com/gpu", "all")},
            "management.nvidia.com/gpu=GPU-a",
        ),
        (
            "envvar",
            V2,
            {TOOLKIT: CDI_MODE, "etc/cdi/n.yaml": spec("nvidia.com/gpu", "0", "GPU-a"), "etc/cdi/x.yaml": "["},
            "",
        ),
        ("envvar", V2, {TOOLKIT: ONLY_PRIVILEGED}, "ignore the envvar strategy in unprivileged containers"),
        ("volume-mounts", V2, {}, "set accept-nvidia-visible-devices-as-volume-mounts = true"),
        ("volume-mounts", V1_6, {TOOLKIT: ONLY_PRIVILEGED + MOUNTS}, ""),
        ("cdi-cri", V2, {OPERATOR: MANAGEMENT}, ""),
        ("envvar,cdi-cri", V2, {OPERATOR: MANAGEMENT}, ""),
        ("cdi-cri", "cri-o://1.33.0", {}, ""),
        (
            "cdi-cri",
            V1_7,
            {CONTAINERD: f"{CRI}enable_cdi = false", "etc/containerd/conf.d/9.toml": f"{CRI}enable_cdi = true"},
            "",
        ),
        ("cdi-cri", V1_7, {}, "set enable_cdi = true"),
        ("cdi-cri", V2, {CONTAINERD: f"{CRI}enable_cdi = false"}, "set enable_cdi = true"),
        ("cdi-cri", V2, {CONTAINERD: f'{CRI}cdi_spec_dirs = ["/var/cdi"]'}, "add that to its cdi_spec_dirs"),
        ("cdi-cri", V2, {CONTAINERD: "version = "}, "cannot read"),
        ("cdi-cri", V1_6, {}, "upgrade it to 2.0"),
        ("cdi-cri", "docker://28.0.0", {}, "CDI needs containerd or CRI-O"),
    ],
)
def test_the_runtime_must_understand_the_strategy(tmp_path, strategy, runtime, files, verdict):
    put_files(tmp_path, files)
    check = RuntimeCheck(settings := settings_for(tmp_path, f"--device-list-strategy={strategy}"))
    notices = check.run(NvidiaHost(settings), runtime, ["GPU-a"], has_injected_driver=True)
    said = "".join(f"{reason}: {message}" for reason, message in notices)
    assert verdict in said and bool(said) == bool(verdict)
    assert check.is_usable == (not verdict or verdict.startswith("CdiUnavailable"))


def test_a_plugin_that_nvidias_runtime_did_not_start_says_so_and_then_ends_to_get_a_new_container(tmp_path):
    now, settings = [0], settings_for(tmp_path)
    check = RuntimeCheck(settings, lambda: now[0])
    for now[0] in 0, 59:
        (notice,) = check.run(NvidiaHost(settings), V2, ["GPU-a"], has_injected_driver=False)
        assert "set devices.nvidia.runtimeClassName" in notice.message and not check.is_usable
    now[0] = 60
    with pytest.raises(ConfigError, match="did not put it into the plugin's container"):
        check.run(NvidiaHost(settings), V2, ["GPU-a"], has_injected_driver=False)


@pytest.mark.usefixtures("nvml")
@pytest.mark.parametrize("checks", [True, False])
def test_the_cards_are_withheld_from_scheduler_and_kubelet_until_the_runtime_is_mended(tmp_path, checks):
    put_files(root := tmp_path / "host", {TOOLKIT: ONLY_PRIVILEGED})
    driver = make_driver(tmp_path, f"--host-root={root}", f"--check-runtime={checks}")
    (offer,) = driver.scan(EMPTY).offers
    assert (offer.withheld, {units.healthy for units in offer.units}) == (checks, {not checks})
    (root / TOOLKIT).unlink()
    assert not driver.scan(EMPTY).offers[0].withheld


@pytest.mark.parametrize(
    ("files", "flags", "roots"),
    [
        ({"dev/null": ""}, [], ("/", "/")),
        (
            {OPERATOR: 'nvidia-container-cli.root = "/run/nvidia/driver"', "run/nvidia/driver/dev/x": ""},
            [],
            ("/run/nvidia/driver",) * 2,
        ),
        ({"home/nvidia/lib64/x": ""}, ["--nvidia-driver-root=/home/nvidia"], ("/home/nvidia", "/")),
    ],
    ids=["the host's own", "GPU Operator's container", "GKE's installer"],
)
def test_the_roots_of_the_driver_and_of_its_device_nodes_are_found(tmp_path, files, flags, roots):
    put_files(tmp_path, files)
    host = NvidiaHost(settings_for(tmp_path, *flags))
    assert (str(host.driver_root), str(host.dev_root)) == roots


def test_a_library_behind_absolute_links_is_found_on_the_node_and_not_in_the_plugins_image(tmp_path):
    put_files(tmp_path, {"opt/nvidia/libnvidia-ml.so.580": "", "usr/lib64/other": "", "etc/alternatives/other": ""})
    (tmp_path / "usr/lib64/libnvidia-ml.so.1").symlink_to("/etc/alternatives/nvml")
    (tmp_path / "etc/alternatives/nvml").symlink_to("../../opt/nvidia/libnvidia-ml.so.580")
    found = NvidiaHost(settings_for(tmp_path)).find_library("libnvidia-ml.so.1")
    assert found == tmp_path / "opt/nvidia/libnvidia-ml.so.580"
