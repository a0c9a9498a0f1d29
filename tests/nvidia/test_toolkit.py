"""The chart's default values, on a node with NVIDIA's container toolkit alone."""

import pytest
import pytest_asyncio

from hami_lab.manifests import nvidia
from hami_lab.nvidia.runtimes import ToolkitRuntime
from tests.nvidia.common import InEitherMode
from tests.nvidia.node import (
    cards_seen,
    container,
    on_card,
    open_nvidia_node,
    run_pod,
    until_the_node_refuses,
    why_no_nvidia_node,
)

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(bool(why_not := why_no_nvidia_node()), reason=why_not or ""),
    pytest.mark.timeout(1800),  # The first run builds containerd, the toolkit and the images.
]
ONLY_PRIVILEGED = "accept-nvidia-visible-devices-envvar-when-unprivileged"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def release():
    async with open_nvidia_node(ToolkitRuntime(), {"gpu": "on"}) as release:
        yield release


class TestToolkit(InEitherMode):
    async def test_a_runtime_that_would_ignore_our_variable_closes_the_node_until_we_use_cdi(self, release):
        await release.machine.run("nvidia-ctk", "config", "--in-place", f"--set={ONLY_PRIVILEGED}=false")
        await until_the_node_refuses(release, "set devicePlugin.deviceListStrategy=cdi-cri")

        await release.helm("--set=devicePlugin.deviceListStrategy=cdi-cri")
        await release.settled()

        await run_pod(release, "by-cdi", [container("main", nvidia(1, 3000))], annotations=on_card(3))
        assert await cards_seen(release, "by-cdi") == ["nvidia3"]
