"""A real kubelet aligns containers with NUMA node 0, because the machine has no other. Half the cards are on node 1."""

import json

import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.machine.machine import open_machine, why_no_machine
from hami_lab.manifests import SHOW_LIMITS, container, nvidia
from hami_lab.nodes import INVENTORY, add_nvidia_node, cards
from hami_lab.scheduling import start_hami
from tests.kubelet.workload import outcome

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def node():
    if why_not := why_no_machine():
        pytest.skip(why_not)
    # Under single-numa-node, a machine with one NUMA node aligns nothing.
    async with open_machine(kubelet={"topologyManagerPolicy": "restricted"}) as machine:
        await start_hami(machine.cluster)
        entries = [{"name": "*", "enablenumatopology": True}]
        config = machine.cluster.write(f"{machine.name}/config.json", {"nodeconfig": entries})
        on_both = [entry | {"numa": numa} for numa in (0, 1) for entry in cards(2)]
        yield await add_nvidia_node(machine.cluster, machine, on_both, plugin_flags=[f"--node-config-file={config}"])


async def run(node, name, alignment, limits=None, **spec):
    """Returns the outcome, and the NUMA node of each share."""
    annotations = {"hami.io/numa-alignment": alignment} if alignment else {}
    await node.cluster.create(manifest := manifests.pod(name, limits, annotations=annotations, **spec))
    result = await outcome(node, manifest)
    inventory = json.loads((await node.cluster.node(node.name))["metadata"]["annotations"][INVENTORY])
    numa_of = {card["id"]: card.get("numa", 0) for card in inventory}
    written = (await node.cluster.until_pod(name, "Running", "Failed"))["metadata"]["annotations"]
    assert "hami.io/numa-refit" not in written
    shares = written["hami.io/vgpu-devices-allocated"].replace(";", "").split(":")[:-1]
    return result, [numa_of[share.split(",")[0]] for share in shares]


async def test_containers_get_cards_beside_their_cpus_if_they_ask_and_those_have_room(node):
    assert await run(node, "any", "", nvidia(1, 1000, 1)) == ("served", [1])

    init, main = container("init", nvidia(2, 40000, 2), SHOW_LIMITS), container("main", nvidia(2, 30000, 3))
    assert await run(node, "moved", "strict", initContainers=[init], containers=[main]) == ("served", [0, 0, 0, 0])

    assert await run(node, "tolerant", "best-effort", nvidia(1, 20000, 4)) == ("served", [1])
    failure, _ = await run(node, "strict", "strict", nvidia(1, 20000, 5))
    assert "no cards on the NUMA node of its CPUs" in failure
