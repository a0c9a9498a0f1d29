"""What keeps a container's limits from depending on its environment. The offsets here are libvgpu.so's own."""

import dataclasses
import json
import struct
import subprocess

import pytest

from hami_sdk.model.objects import EnvFromSource, EnvVar
from hami_sdk.wire.slots import Share
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, make_driver, mounts_of, offer, tenant, view

pytestmark = pytest.mark.usefixtures("nvml")
MIB = 2**20
DEFAULT_REGION = "/tmp/cudevshr.cache"
ENV_FROM = (EnvFromSource(),)
# Like libvgpu.so, it makes a region from its variables when a CUDA function is looked up.
LIBRARY = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
void *dlsym(void *handle, const char *name) {
    static char region[2008953 + MORE];
    *(int32_t *)region = 19920718, *(int32_t *)(region + 4) = 1, *(int32_t *)(region + 8) = 2;
    *(uint64_t *)(region + 1600) = atol(getenv("CUDA_DEVICE_MEMORY_LIMIT_0")) << 20;
    for (int i = 0; i < 16; i++) ((uint64_t *)(region + 1728))[i] = atol(getenv("CUDA_DEVICE_SM_LIMIT"));
    *(int32_t *)(region + 2008908) = atoi(getenv("CUDA_TASK_PRIORITY"));
    fwrite(region, sizeof region, 1, fopen(getenv("CUDA_DEVICE_MEMORY_SHARED_CACHE"), "w"));
    return NULL;
}
"""


def allocate(tmp_path, who, *flags, node=EMPTY):
    offer(driver := make_driver(tmp_path, f"--host-root={tmp_path}/host", *flags), node)
    return driver, driver.allocate(who, node).reply


def pinned_variables(tmp_path, reply):
    """What the reply's CDI devices set, after the kubelet has let the pod's own variables win."""
    specs = [json.loads(path.read_text()) for path in tmp_path.glob("cdi/*")]
    devices = {f"{spec['kind']}={each['name']}": each for spec in specs for each in spec["devices"]}
    return dict(line.split("=") for each in reply.cdi_devices for line in devices[each.name]["containerEdits"]["env"])


def test_the_region_has_the_limits_before_the_container_starts_and_is_where_any_process_looks(tmp_path):
    who = tenant("p", "GPU-a", "GPU-b", memory=3000, cores=30, env=[EnvVar("CUDA_TASK_PRIORITY", "0")])
    _, reply = allocate(tmp_path, who)
    mounts = mounts_of(reply)
    region = mounts[DEFAULT_REGION]
    assert mounts[reply.envs["CUDA_DEVICE_MEMORY_SHARED_CACHE"]] == region
    assert (tmp_path / "vgpu/containers/p_main/p.cache").samefile(region)  # HAMi's monitor looks there.
    content = region.read_bytes()
    assert (len(content), struct.unpack_from("<iII", content)) == (2008953, (19920718, 1, 2))
    assert struct.unpack_from("<32Q", content, 1600) == (3000 * MIB,) * 2 + (0,) * 14 + (30,) * 16
    assert struct.unpack_from("<4i", content, 2008896) == (0, 1, 2, 0)
    assert [struct.unpack_from("<I", content, semaphore)[0] for semaphore in (24, 2008920)] == [1, 1]
    assert "GPU_CORE_UTILIZATION_POLICY=default\n" in mounts["/overrideEnv"].read_text()


def test_unequal_limits_follow_the_cards_indexes_and_cuda_is_told_to_count_so(tmp_path):
    who = tenant("p")._replace(shares=[Share("GPU-c", "NVIDIA", 4000, 0), Share("GPU-a", "NVIDIA", 2000, 0)])
    _, reply = allocate(tmp_path, who)
    assert [reply.envs[f"CUDA_DEVICE_MEMORY_LIMIT_{index}"] for index in (0, 1)] == ["2000m", "4000m"]
    assert reply.envs["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    content = mounts_of(reply)[DEFAULT_REGION].read_bytes()
    assert struct.unpack_from("<2Q", content, 1600) == (2000 * MIB, 4000 * MIB)
    assert struct.unpack_from("<Q", content, 1728) == (100,)


def test_a_path_that_admission_pinned_gets_the_region_too(tmp_path):
    who = tenant("p", "GPU-a", env=[EnvVar("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/usr/local/vgpu/pinned.cache")])
    mounts = mounts_of(allocate(tmp_path, who)[1])
    assert mounts["/usr/local/vgpu/pinned.cache"] == mounts[DEFAULT_REGION]


@pytest.mark.parametrize(("flags", "is_held"), [((), False), (("--volcano",), True)])
def test_limits_in_env_count_only_where_admission_has_allowed_them(tmp_path, flags, is_held):
    who = tenant("p", "GPU-a", env=[EnvVar("CUDA_DEVICE_MEMORY_LIMIT_0", "80000m")])
    _, reply = allocate(tmp_path, who, *flags)
    assert (DEFAULT_REGION in mounts_of(reply)) == is_held
    assert pinned_variables(tmp_path, reply).get("CUDA_DEVICE_MEMORY_LIMIT_0") == ("1000m" if is_held else None)


def test_restoring_keeps_a_running_containers_region_whoever_made_it(tmp_path):
    driver, reply = allocate(tmp_path, ours := tenant("p", "GPU-a"))
    with (region := mounts_of(reply)[DEFAULT_REGION]).open("r+b") as file:
        file.write(b"used")
    (folder := tmp_path / "vgpu/containers/old_main").mkdir()
    (folder / "old.cache").write_bytes(b"the library's")

    for who in ours, tenant("old", "GPU-a"):
        driver.restore(who, EMPTY)

    assert (region.read_bytes()[:4], (folder / "old.cache").read_bytes()) == (b"used", b"the library's")
    assert [each.name for each in (tmp_path / "vgpu/regions").iterdir()] == ["p_main"]


@pytest.mark.parametrize("container", [{"env_from": ENV_FROM}, {"env": [EnvVar("NVIDIA_VISIBLE_DEVICES", "none")]}])
def test_a_container_that_could_replace_our_variables_gets_them_again_from_the_runtime(tmp_path, container):
    driver, reply = allocate(tmp_path, who := tenant("p", "GPU-b", **container))
    expected = {name: value for name, value in reply.envs.items() if name != "LIBCUDA_LOG_LEVEL"}
    assert pinned_variables(tmp_path, reply) == expected
    assert expected["NVIDIA_VISIBLE_DEVICES"] == "GPU-b"

    (spec,) = tmp_path.glob("cdi/*")
    spec.unlink()  # A reboot empties that folder.
    driver.restore(who, view(who))
    driver.tidy(view(who))
    assert pinned_variables(tmp_path, reply) == expected
    driver.tidy(EMPTY)
    assert not [*tmp_path.glob("cdi/*"), *tmp_path.glob("vgpu/regions/*")]


@pytest.mark.parametrize(
    ("container", "runtime"), [({}, "containerd://2.1.4"), ({"env_from": ENV_FROM}, "containerd://1.6.20")]
)
def test_no_cdi_device_is_named_without_need_or_to_a_runtime_without_cdi(tmp_path, container, runtime):
    node = dataclasses.replace(EMPTY, container_runtime=runtime)
    assert not allocate(tmp_path, tenant("p", "GPU-a", **container), node=node)[1].cdi_devices


@pytest.mark.parametrize(("more_bytes", "is_known"), [(0, True), (32, False)])
def test_a_library_of_no_known_release_gets_a_region_only_if_it_makes_the_same(tmp_path, more_bytes, is_known):
    library = tmp_path / "libvgpu.so"
    command = ["cc", "-shared", "-fPIC", f"-DMORE={more_bytes}", "-o", library, "-xc", "-"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    driver, reply = allocate(tmp_path, tenant("p", "GPU-a"), f"--limiter-source={library}")
    assert (DEFAULT_REGION in mounts_of(reply)) == is_known
    assert [notice.reason for notice in driver.scan(EMPTY).notices] == ([] if is_known else ["LimiterUnknown"])
