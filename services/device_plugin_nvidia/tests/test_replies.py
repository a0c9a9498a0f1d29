"""What a container is handed: the limiter and its files, and the cards by each strategy."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import EnvVar
from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.views import pack_tenant, pack_view
from hami_sdk.proto.node_agent_pb2 import GrantReply
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, make_driver, mounts_of, offer, tenant, view

pytestmark = pytest.mark.usefixtures("nvml")
# Prints a spec with the fields that nvidia-ctk 1.17 gives a card and a library.
CTK = """
import json, sys
flags = dict(flag[2:].split("=", 1) for flag in sys.argv[3:])
names = ["all"] if "mode" in flags else [f"GPU-{letter}" for letter in "abcd"]
devices = [{"name": name, "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0"}]}} for name in names]
mounts = [{"hostPath": flags["driver-root"] + "/lib/libcuda.so", "containerPath": "/lib/libcuda.so"}]
kind = flags["vendor"] + "/" + flags["class"]
print(json.dumps({"kind": kind, "devices": devices, "containerEdits": {"mounts": mounts}}))
"""


def reply_of(tmp_path, *flags, who=None, **entry):
    offer(driver := make_driver(tmp_path, *flags, **entry))
    return driver.allocate(who or tenant("p", "GPU-c", "GPU-a"), EMPTY).reply


def test_any_user_can_use_the_limiter_whatever_the_plugins_umask(tmp_path):
    before = os.umask(0o077)
    try:
        mounts = mounts_of(reply_of(tmp_path))
    finally:
        os.umask(before)
    lib = f"{tmp_path}/vgpu"
    modes = {place: path.stat().st_mode & 0o777 for place, path in mounts.items()}
    assert modes == {
        lib: 0o777,
        "/tmp/vgpulock": 0o777,
        f"{lib}/libvgpu.so": 0o755,
        "/etc/ld.so.preload": 0o644,
        "/overrideEnv": 0o444,
        f"{lib}/p.cache": 0o666,
        "/tmp/cudevshr.cache": 0o666,
    }
    # The container can write its own folder, so a file that was mounted from there could be swapped for a link.
    assert [place for place, path in mounts.items() if path.is_relative_to(mounts[lib])] == [lib]


def test_an_upgrade_leaves_a_running_job_its_library(tmp_path):
    offer(driver := make_driver(tmp_path))
    with (tmp_path / "vgpu" / "libvgpu.so").open("rb") as in_use:
        (tmp_path / "image" / "libvgpu.so.v2.10.0").write_bytes(b"\x7fELF the second")
        offer(driver)
        assert in_use.read() == b"\x7fELF one"
    assert (tmp_path / "vgpu" / "libvgpu.so").read_bytes() == b"\x7fELF the second"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--limiter-source={}/nowhere", "nowhere"),
        ("--limiter-source={}/config.json", "not a shared library"),
        ("--lib-path={}/config.json/vgpu", "cannot install"),
    ],
)
def test_without_the_limiter_no_slices_are_offered(tmp_path, flag, cause):
    scan = make_driver(tmp_path, flag.format(tmp_path)).scan(EMPTY)
    assert scan.offers[0].withheld and cause in scan.notices[0].message


def test_a_limiter_that_has_vanished_is_put_back_for_a_container_or_that_container_fails(tmp_path):
    offer(driver := make_driver(tmp_path))
    (library := tmp_path / "vgpu" / "libvgpu.so").unlink()
    driver.allocate(tenant("p", "GPU-a"), EMPTY)
    library.unlink()  # so it was there again
    (tmp_path / "image" / "libvgpu.so.v2.10.0").unlink()
    with pytest.raises(HamiError, match="image"):
        driver.allocate(tenant("q", "GPU-a"), EMPTY)


async def test_a_container_gets_the_granted_card_when_the_kubelet_chose_an_id_of_another(tmp_path):
    offered, who, agent = offer(driver := make_driver(tmp_path)), tenant("p", "GPU-c"), AsyncMock()
    agent.Grant.return_value = GrantReply(tenant=pack_tenant(who), view=pack_view(view(who)))
    reply = await Allocator(driver, DriverThread(), agent, 60).allocate(offered, ["GPU-a-0"])
    assert reply.envs["NVIDIA_VISIBLE_DEVICES"] == "GPU-c"


def test_a_container_that_turns_control_off_gets_no_preload(tmp_path):
    who = tenant("p", "GPU-a", env=[EnvVar("CUDA_DISABLE_CONTROL", "true")])
    assert "/etc/ld.so.preload" not in mounts_of(reply_of(tmp_path, who=who))


def test_the_nodes_settings_reach_the_limiter(tmp_path):
    envs = reply_of(tmp_path, "--disable-core-limit", devicememoryscaling=2, libcudaloglevel="3").envs
    assert [envs[name] for name in ("CUDA_OVERSUBSCRIBE", "LIBCUDA_LOG_LEVEL", "GPU_CORE_UTILIZATION_POLICY")] == [
        "true",
        "3",
        "disable",
    ]


def test_cards_can_be_named_by_index_and_by_mounts(tmp_path):
    assert reply_of(tmp_path, "--device-id-strategy=index").envs["NVIDIA_VISIBLE_DEVICES"] == "2,0"
    reply = reply_of(tmp_path, "--device-list-strategy=envvar,volume-mounts")
    root = reply.envs["NVIDIA_VISIBLE_DEVICES"]
    assert root == "/var/run/nvidia-container-devices"
    assert [place for place, host in mounts_of(reply).items() if host == Path("/dev/null")] == [
        f"{root}/GPU-c",
        f"{root}/GPU-a",
    ]


def test_device_nodes_and_imex_channels_are_passed_from_the_drivers_root(tmp_path):
    (channels := tmp_path / "dev" / "nvidia-caps-imex-channels").mkdir(parents=True)
    (channels / "channel3").touch()
    flags = [f"--driver-root-ctr-path={tmp_path}", "--nvidia-driver-root=/run/nvidia", "--imex-channel-ids=3,99999"]
    reply = reply_of(tmp_path, *flags, "--pass-device-specs", "--gds-enabled")
    nodes = {node.container_path: node.host_path for node in reply.devices}
    for node in "/dev/nvidia6", "/dev/nvidia4", "/dev/nvidia-caps-imex-channels/channel3":
        assert nodes[node] == f"/run/nvidia{node}"
    assert (reply.envs["NVIDIA_IMEX_CHANNELS"], reply.envs["NVIDIA_GDS"]) == ("3", "enabled")
    assert offer(make_driver(tmp_path, *flags, "--imex-required")).withheld


@pytest.mark.parametrize(("has_dev", "device"), [(True, "/run/nvidia/dev/nvidia0"), (False, "/dev/nvidia0")])
def test_cdi_names_have_specs_with_the_hosts_paths(tmp_path, has_dev, device):
    (tmp_path / "driver-root" / ("dev" if has_dev else "lib")).mkdir(parents=True)
    (tool := tmp_path / "nvidia-ctk").write_text(f"#!{sys.executable}{CTK}")
    flags = ["--device-list-strategy=cdi-cri,cdi-annotations", f"--nvidia-ctk={tool}"]
    assert "need NVIDIA's nvidia-ctk" in make_driver(tmp_path, *flags).scan(EMPTY).notices[0].message
    tool.chmod(0o755)
    reply = reply_of(
        tmp_path,
        *flags,
        f"--driver-root-ctr-path={tmp_path}/driver-root",
        "--nvidia-driver-root=/run/nvidia",
        "--gds-enabled",
    )
    names = [f"k8s.device-plugin.nvidia.com/{name}" for name in ("gpu=GPU-c", "gpu=GPU-a", "gds=all")]
    assert [device.name for device in reply.cdi_devices] == names
    ((key, value),) = reply.annotations.items()
    assert key.startswith("cdi.k8s.io/nvidia-device-plugin_") and value == ",".join(names)
    assert reply.envs["NVIDIA_VISIBLE_DEVICES"] == "void"
    specs = {path.stem.rpartition("-")[2]: json.loads(path.read_text()) for path in (tmp_path / "cdi").iterdir()}
    assert specs.keys() == {"gpu", "gds"}
    assert specs["gpu"]["containerEdits"]["mounts"][0]["hostPath"] == "/run/nvidia/lib/libcuda.so"
    assert specs["gpu"]["devices"][0]["containerEdits"]["deviceNodes"][0]["hostPath"] == device
