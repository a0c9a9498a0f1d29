"""What differs between the releases of Kubernetes that we support."""

import asyncio

import pytest

from hami_sdk.engine.grants import charge_of
from hami_sdk.wire import keys
from tests.faults.actors import VENDORS
from tests.faults.world import World, key_of
from tests.support.builders import gpu, node_json, pod, with_fields
from tests.support.virtual_time import simulated

REFUSED = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}


async def world_with_refused_pods(release):
    world = World()
    world.add_node("n1")
    world.server.release = release
    world.start_filter()
    await asyncio.sleep(5)
    for refused in (
        world.add_pod(gpu(1, 3000), name="waits"),
        world.add_pod(gpu(1, 3000), name="outranks", priority=5),
        world.add_pod(gpu(1, 3000), name="elsewhere", priority=9, nodeSelector={"zone": "b"}),
        world.add_pod(gpu(1, 3000), name="another's", priority=9, schedulerName="volcano"),
        world.add_pod({"cpu": 0}, name="plain", priority=9),
    ):
        world.server.patch("pods", key_of(refused), REFUSED)
    await world.filter(world.add_pod(gpu(1, 3000), name="placed"))
    return world


def record_nominations(world):
    changes = []

    def note(kind, old, new):
        if kind == "pods" and old and new and old["status"] != new["status"]:
            changes.append((new["metadata"]["name"], new["status"].get("nominatedNodeName")))

    world.server.observers.append(note)
    return changes


@pytest.mark.parametrize(
    ("release", "annotated", "nominations"),
    [
        ("v1.32.4-eks-2d5f260", {"waits", "outranks"}, []),
        ("v1.33.0", set(), [("outranks", "n2"), ("outranks", None)]),
    ],
)
@simulated
async def test_a_new_node_wakes_the_device_pods_that_could_use_it(release, annotated, nominations):
    world = await world_with_refused_pods(release)
    written = record_nominations(world)

    async def fenced():
        await asyncio.sleep(5)
        return {p["metadata"]["name"] for p in world.server.pods if keys.FENCE in p["metadata"]["annotations"]}

    world.server.patch("nodes", ("", "n1"), {"metadata": {"annotations": {keys.NODE_LOCK: "taken"}}})
    world.server.create("nodes", node_json("without-cards", {}))
    assert (await fenced(), written) == (set(), [])
    world.add_node("n2")
    assert (await fenced(), written, world.violations) == (annotated, nominations, [])


@pytest.mark.parametrize("trouble", ["is nominated already", "takes no writes"])
@simulated
async def test_the_next_pod_wakes_the_others_if_the_first_cannot(trouble):
    world = await world_with_refused_pods("v1.34.3")
    first = world.add_pod(gpu(1, 3000), name="first", namespace="other", priority=99)
    world.server.patch("pods", key_of(first), REFUSED)
    if trouble == "takes no writes":
        world.server.broken_webhooks["other"] = ("", "status")
    else:
        world.server.patch("pods", key_of(first), {"status": {"nominatedNodeName": "n1"}})
    written = record_nominations(world)

    world.add_node("n2")
    await asyncio.sleep(5)

    assert written == [("outranks", "n2"), ("outranks", None)]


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
