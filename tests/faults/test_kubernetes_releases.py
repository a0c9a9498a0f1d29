"""What differs between the releases of Kubernetes that we support."""

import asyncio

import pytest

from hami_sdk.engine.grants import charge_of
from hami_sdk.wire import keys
from tests.faults.actors import VENDORS
from tests.faults.world import World
from tests.support.builders import gpu, pod, with_fields
from tests.support.virtual_time import simulated


@pytest.mark.parametrize(("release", "woken"), [("v1.31.4-eks-2d5f260", {"waits"}), ("v1.32.0", set())])
@simulated
async def test_a_new_node_wakes_waiting_device_pods_where_kube_scheduler_does_not(release, woken):
    world = World()
    world.add_node("n1")
    world.server.release = release
    world.start_filter()
    await asyncio.sleep(5)
    world.add_pod(gpu(1, 3000), name="waits")
    world.add_pod(gpu(1, 3000), name="another's", schedulerName="volcano")
    world.add_pod({"cpu": 1}, name="plain")
    await world.filter(world.add_pod(gpu(1, 3000), name="placed"))

    async def fenced():
        await asyncio.sleep(5)
        return {p["metadata"]["name"] for p in world.server.pods if keys.FENCE in p["metadata"]["annotations"]}

    world.server.patch("nodes", ("", "n1"), {"metadata": {"annotations": {keys.NODE_LOCK: "taken"}}})
    assert await fenced() == set()
    world.add_node("n2")
    assert (await fenced(), world.violations) == (woken, [])


@pytest.mark.parametrize(("action", "held"), [("Restart", [1000]), ("RestartAllContainers", [9000, 1000])])
def test_an_init_containers_share_is_kept_if_a_rule_can_restart_the_whole_pod(action, held):
    app = with_fields(gpu(1, 1000), restartPolicy="Never", restartPolicyRules=[{"action": action}])
    running = pod(
        app,
        init=[gpu(1, 9000)],
        nodeName="n1",
        restartPolicy="Never",
        annotations={"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,9000,0:;n1-0,NVIDIA,1000,0:;"},
        status={"initContainerStatuses": [{"name": "init0", "state": {"terminated": {"exitCode": 0}}}]},
    )
    assert [each.usage.memory for each in charge_of(running, VENDORS).allocations] == held
