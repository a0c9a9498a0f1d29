"""Claims under the real kubelet and containerd 2, with DRAConsumableCapacity on. The tests build on each other."""

import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.claims import WITH_CAPACITY, claim, exactly, pod_with
from hami_lab.machine.machine import open_machine, why_no_machine
from hami_lab.manifests import nvidia
from hami_lab.nodes import LIB_PATH_ON_MACHINE, add_nvidia_node, cards
from hami_lab.nvidia.runtimes import Containerd2, why_no_nvidia_runtime
from hami_lab.scheduling import start_hami
from tests.dra import lab
from tests.dra.lab import create_all, remedy
from tests.nvidia.common import MIB, READ_LIMITS

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(bool(why_not := why_no_machine() or why_no_nvidia_runtime()), reason=why_not or ""),
    pytest.mark.timeout(1800),  # The first run builds containerd.
]

RETRY_SOON = {"syncFrequency": "3s"}  # By default the kubelet tries a failed Prepare again after a minute.
RAISED = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "raised", "namespace": "default"}}
RAISED["data"] = {"CUDA_DEVICE_MEMORY_LIMIT_0": "80000m", "NVIDIA_VISIBLE_DEVICES": "all"}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def node():
    async with open_machine(api_server_flags=[WITH_CAPACITY], runtime=Containerd2(), kubelet=RETRY_SOON) as machine:
        await machine.cluster.start_controller_manager()
        await start_hami(machine.cluster, dra=True)
        node = await add_nvidia_node(machine.cluster, machine, cards(1, memory=10240), plugin_flags=["--dra"])
        await node.until_it_serves_claims()
        yield node


async def seen_inside(node, name):
    """Returns the card, the memory in the variables, and the MiB and cores in the limiter's region."""
    await node.cluster.until_pod(name, "Running")
    script = f'echo "$NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0"; test -s /etc/ld.so.preload; {READ_LIMITS}'
    card, variable, memory, cores = (await node.cluster.kubectl("exec", name, "--", "sh", "-ec", script)).split()
    return card, variable, int(memory) // MIB, int(cores)


async def test_a_claim_and_a_pod_with_limits_share_the_card_and_a_third_of_either_kind_waits_with_a_remedy(node):
    first, third = claim("first", exactly("3Gi", 30)), claim("third", exactly("4000Mi", 10))
    greedy = pod_with("first", first)
    greedy["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "raised"}}]
    await create_all(node.cluster, RAISED, first, third, greedy, manifests.pod("second", nvidia(1, 4000, 20)))
    card, *limits = await seen_inside(node, "first")
    assert card.startswith("GPU-") and limits == ["3072m", 3072, 30]
    assert await seen_inside(node, "second") == (card, "4000m", 4000, 20)
    [result] = (await lab.allocation(node.cluster, "first"))["devices"]["results"]
    assert result["consumedCapacity"] == {"memory": "3Gi", "cores": "30"}

    await create_all(node.cluster, pod_with("third", third), manifests.pod("fourth", nvidia(1, 3500)))
    assert "memory: 3168Mi or less" in await remedy(node.cluster, "third")
    assert "3,168 MiB or less" in await remedy(node.cluster, "fourth")
    await node.cluster.delete_pods("fourth")


async def test_a_claims_files_go_with_it_and_its_room_goes_to_the_next(node):
    uid = (await node.cluster.read(lab.path("resourceclaims", "first")))["metadata"]["uid"]

    async def files():
        return await node.host.run("find", "/run/cdi", LIB_PATH_ON_MACHINE, "-name", f"*{uid}*")

    async def are_gone():
        return not await files()

    assert await files()
    await node.cluster.delete_pods("first")
    assert (await seen_inside(node, "third"))[1:] == ("4000m", 4000, 10)
    await node.cluster.until("the first claim's files to go", are_gone)


async def test_after_a_reboot_a_claim_runs_again_with_its_limits_and_the_node_lists_its_cards_again(node):
    machine, cluster = node.host, node.cluster
    await machine.power_off()
    await machine.power_on()
    for process in node.agent.process, node.plugin.process, machine.kubelet:
        await process.start()

    async def has_restarted():
        [status] = (await cluster.pod("third"))["status"]["containerStatuses"]
        return status["restartCount"] and status["ready"]

    await cluster.until("the claim's container to run again", has_restarted, 200)
    assert (await seen_inside(node, "third"))[1:] == ("4000m", 4000, 10)
    later = claim("later", exactly("1Gi", 5))
    await create_all(cluster, later, pod_with("later", later))
    assert (await seen_inside(node, "later"))[1:] == ("1024m", 1024, 5)
