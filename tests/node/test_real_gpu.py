"""On a machine with an NVIDIA card, whose settings stay as they are. HAMI_TEST_LIBVGPU names a libvgpu.so."""

import asyncio
import os
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import pytest_asyncio
from prometheus_client.parser import text_string_to_metric_families

from hami_lab.manifests import nvidia
from hami_lab.process import clean_environment, end, run
from hami_sdk.wire.usage_metrics import FOREIGN
from tests.node import cuda_tenant
from tests.node.rig import share, start_rig

LIBVGPU = os.environ.get("HAMI_TEST_LIBVGPU", "")
MIB = 2**20
pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="this machine has no NVIDIA driver"),
]
needs_limiter = pytest.mark.skipif(not LIBVGPU, reason="HAMI_TEST_LIBVGPU does not name a libvgpu.so")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig(cluster):
    limiter = LIBVGPU or sys.executable  # Without a limiter to test, any ELF file will do.
    return await start_rig(cluster, "gpu-node", f"--limiter-source={limiter}", cards=())


async def test_discovery_matches_nvidia_smi(rig):
    table = await run("nvidia-smi", "--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")
    shown = [row.split(", ") for row in table.splitlines()]
    cards = await rig.cards()
    print(shown, cards)
    assert [
        [str(c.get("index", 0)), c["id"], c["type"].removeprefix("NVIDIA-"), str(c["devmem"])] for c in cards
    ] == shown
    assert all(card.get("health") for card in cards)


def environment_of(reply):
    """There is no container here, so its paths become the host's, and the preload file becomes LD_PRELOAD."""
    on_host = {Path(mount.container_path): Path(mount.host_path) for mount in reply.mounts}
    cache = Path(reply.envs["CUDA_DEVICE_MEMORY_SHARED_CACHE"])
    preload = on_host[Path(on_host[Path("/etc/ld.so.preload")].read_text().strip())]
    moved = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": str(on_host[cache.parent] / cache.name), "LD_PRELOAD": str(preload)}
    return clean_environment() | dict(reply.envs) | moved


@needs_limiter
async def test_two_cuda_processes_are_each_held_to_their_memory_and_show_in_the_metrics(cluster, rig):
    (card, *_), limits, held = await rig.cards(), {"small": 2000, "large": 6000}, {}
    async with AsyncExitStack() as processes:
        for name, limit in limits.items():
            (reply,) = rig.kubelet.replies(await rig.run(name, nvidia(1, limit, 30), f"{share(card, limit, 30)};"))
            pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
            child = await asyncio.create_subprocess_exec(
                sys.executable, cuda_tenant.__file__, env=environment_of(reply), **pipes
            )
            processes.push_async_callback(end, child)
            held[name] = int(await child.stdout.readline())

        async def measured():
            families = text_string_to_metric_families(await rig.agent.metrics())
            samples = (s for family in families for s in family.samples if s.labels.get("device_uuid") == card["id"])
            values = {(s.name, s.labels.get("pod")): s.value / MIB for s in samples if s.name.endswith("_bytes")}
            on_card = values.get(("hami_host_gpu_memory_used_bytes", None), 0)
            both = all(("hami_vgpu_memory_used_bytes", name) in values for name in limits)
            return values if both and on_card >= sum(held.values()) else None

        values = await cluster.until("both in the metrics", measured)
        print(held, values)
    for name, limit in limits.items():
        assert limit - 1024 < held[name] <= limit  # the CUDA context counts too
        assert values["hami_vgpu_memory_limit_bytes", name] == limit
        assert values["hami_vgpu_memory_buffer_bytes", name] == held[name]
        assert limit - cuda_tenant.STEP_MIB <= values["hami_vgpu_memory_used_bytes", name] <= limit


async def test_a_cuda_process_with_no_limiter_is_measured_at_the_driver(cluster, rig):
    """It is in no pod, so it counts as foreign. In a container, this needs the host's PID namespace."""
    card, *_ = await rig.cards()

    async def foreign_mib():
        samples = (s for family in text_string_to_metric_families(await rig.agent.metrics()) for s in family.samples)
        own = (s for s in samples if (s.name, s.labels.get("device_uuid")) == (FOREIGN, card["id"]))
        return [sample.value / MIB for sample in own]

    async def until_foreign(what, holds):
        async def measured():
            return [mib for mib in await foreign_mib() if holds(mib)]

        return (await cluster.until(what, measured))[0]

    before = await until_foreign("the card's processes", lambda _: True)
    environment = clean_environment() | {"CUDA_VISIBLE_DEVICES": card["id"]}
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    child = await asyncio.create_subprocess_exec(sys.executable, cuda_tenant.__file__, env=environment, **pipes)
    try:
        held = int(await child.stdout.readline())
        measured = await until_foreign("the process in the metrics", lambda mib: mib >= held)
        print(before, held, measured)
        assert held > 0 and measured - before <= held + 1024  # The CUDA context counts too.
    finally:
        await end(child)
    await until_foreign("its memory to come free", lambda mib: mib < held)
