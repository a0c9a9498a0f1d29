"""deploy/values/gpu-operator.yaml, on a node that is set up as GPU Operator does it by default."""

import pytest
import pytest_asyncio

from hami_lab.manifests import nvidia
from hami_lab.nvidia.driver import card_uuid
from hami_lab.nvidia.runtimes import OperatorRuntime
from hami_sdk.kube.api import path_of
from tests.nvidia.common import InEitherMode
from tests.nvidia.node import (
    container,
    inside,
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
VALUES = "--values=deploy/values/gpu-operator.yaml"
DEPLOY_LABEL = "nvidia.com/gpu.deploy.device-plugin"
RUNTIME = OperatorRuntime()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def release():
    async with open_nvidia_node(RUNTIME, {DEPLOY_LABEL: "true"}, VALUES) as release:
        yield release


class TestOperator(InEitherMode):
    async def test_the_plugin_lets_go_of_the_driver_for_an_upgrade_and_then_hands_out_the_new_one(self, release):
        cluster, machine = release.cluster, release.machine

        async def holders_of_nvml():
            return (await machine.run("sh", "-c", "grep -sl libnvidia-ml /proc/[0-9]*/maps; true")).split()

        async def is_released():
            return not await holders_of_nvml()

        assert len(await holders_of_nvml()) == 1
        # The Operator's driver manager evicts the pods that have cards, and pauses the rest by this label.
        await cluster.api.call("DELETE", path_of("pods", "default"))
        await cluster.kubectl("label", "node", machine.name, "--overwrite", f"{DEPLOY_LABEL}=paused-for-driver-upgrade")
        await cluster.until("the plugin to let go of the driver", is_released)
        await RUNTIME.unload_driver(machine)
        await cluster.kubectl("label", "node", machine.name, "--overwrite", f"{DEPLOY_LABEL}=true")
        await RUNTIME.load_driver(machine, "590.44.01")
        await release.settled()

        await run_pod(release, "upgraded", [container("main", nvidia(1, 3000))], annotations=on_card(0))
        assert (await inside(release, "upgraded", "nvidia-smi")).split() == ["590.44.01", card_uuid(0)]

    @pytest.mark.parametrize(
        ("runtime_class", "cause"),
        [
            ("", "did not put it into the plugin's container"),
            ("nvidia", "no CDI device management.nvidia.com/gpu=GPU-"),
        ],
    )
    async def test_with_the_envvar_strategy_the_node_offers_no_cards_and_says_why(self, release, runtime_class, cause):
        envvar = f"--set=devicePlugin.deviceListStrategy=envvar,devicePlugin.runtimeClassName={runtime_class}"
        await release.helm(VALUES, envvar)
        await until_the_node_refuses(release, cause)
