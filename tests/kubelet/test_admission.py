"""What containers see from inside, when a real kubelet admits their pods."""

import asyncio
import signal
from contextlib import contextmanager

import pytest

from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.nodes import LIB_PATH_ON_MACHINE
from hami_sdk.kube.api import path_of
from tests.kubelet.workload import (
    assert_all_served,
    init_only,
    inside,
    outcome,
    plain,
    serve,
    short_lived,
    with_sidecar,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")
GATED = {"schedulingGates": [{"name": "example.com/held"}]}


@contextmanager
def allocate_held(node):
    node.plugin.process.send(signal.SIGSTOP)
    try:
        yield
    finally:
        node.plugin.process.send(signal.SIGCONT)


async def bind(cluster, manifest):
    await cluster.create(manifest)
    await cluster.until_pod(manifest["metadata"]["name"], "Bound")


async def lift_gate(cluster, name):
    await cluster.api.call("PATCH", path_of("pods", "default", name), {"spec": {"schedulingGates": None}})
    await cluster.until_pod(name, "Bound")


async def test_forty_pods_created_at_once_each_run_with_their_own_limits(node):
    await serve(node, *(plain(f"burst-{index}", cards=1 + index % 3) for index in range(40)))


async def test_init_only_pods_and_sidecars_get_their_own_limits_beside_completed_pods(node):
    await serve(node, *(short_lived(f"done-{index}") for index in range(3)))
    await serve(node, *(kind(f"{kind.__name__[:4]}-{n}") for n in range(4) for kind in (init_only, with_sidecar)))


async def test_a_sidecars_use_shows_in_the_nodes_metrics(cluster, node):
    await serve(node, with_sidecar("watched"))
    # The limiter counts each process that opens the region.
    count_one = r"printf '\1' | dd of=$CUDA_DEVICE_MEMORY_SHARED_CACHE bs=1 seek=2008896 conv=notrunc"
    await cluster.kubectl("exec", "watched", "--container=sidecar", "--", "sh", "-c", count_one)

    async def is_shown():
        return 'hami_vgpu_memory_used_bytes{container="sidecar"' in await node.agent.metrics()

    await cluster.until("the sidecar's series", is_shown)


async def test_two_pods_are_not_swapped_when_an_allocate_is_held_past_the_lock_expiry(cluster, node):
    first, second = plain("held"), plain("follower")
    with allocate_held(node):
        await bind(cluster, first)
        await asyncio.sleep(1.5)
        await bind(cluster, second)
    await assert_all_served(node, [first, second])


async def test_each_pod_gets_its_own_cards_when_the_younger_is_allocated_first(cluster, node):
    older, younger = plain("older", cards=1, **GATED), plain("younger", cards=2)
    await cluster.create(older)
    with allocate_held(node):
        await bind(cluster, younger)
        await lift_gate(cluster, "older")
    await assert_all_served(node, [older, younger])
    log = node.plugin.process.log()
    assert log.index("default/younger") < log.index("default/older")


async def test_a_reply_that_cannot_be_built_fails_its_own_pod_and_no_other(cluster, machine, node):
    doomed, follower = plain("doomed", **GATED), plain("next")
    uid = (await cluster.create(doomed))["metadata"]["uid"]
    with allocate_held(node):
        in_the_way = f"{LIB_PATH_ON_MACHINE}/containers/{uid}_main"
        await machine.run("sh", "-ec", f"touch {in_the_way}; mount --bind /dev/null {in_the_way}")
        await lift_gate(cluster, "doomed")
        await bind(cluster, follower)

    assert "preparing container 'main' of default/doomed" in await outcome(node, doomed)
    assert (await cluster.pod("doomed"))["metadata"]["annotations"]["hami.io/bind-phase"] == "failed"
    await assert_all_served(node, [follower])


async def test_a_pod_that_bypassed_the_scheduler_gets_nothing_not_even_the_share_of_its_twin(cluster, node):
    honest = plain("honest")
    limits = honest["spec"]["containers"][0]["resources"]["limits"]
    intruder = manifests.pod("intruder", limits, labels={"hami.io/webhook": "ignore"}, nodeName=node.name)
    with allocate_held(node):
        await cluster.create(intruder)
        await bind(cluster, honest)

    assert "no scheduler granted it a share" in await outcome(node, intruder)
    await assert_all_served(node, [honest])


async def test_a_deleted_pod_that_the_agent_never_saw_gets_no_container_and_its_successor_runs(cluster, machine, node):
    successor = plain("web")
    await node.agent.process.kill()  # The inventory stays on the node, and Allocate waits for the agent.
    deleted = await cluster.create(plain("web"))
    await cluster.until_pod("web", "Bound")
    await cluster.delete_pods("web")
    await bind(cluster, successor)
    await node.agent.process.start()

    await assert_all_served(node, [successor])
    assert node.plugin.process.log().count("container 'main' of default/web has") == 2
    assert deleted["metadata"]["uid"] not in await machine.run("find", "/var/log/pods", "-name", "*.log")


async def test_a_container_whose_stored_reply_is_anothers_does_not_start_again(cluster, machine, node):
    await serve(node, plain("mixed-up"))
    checkpoint = machine.disk / "kubelet/device-plugins/kubelet_internal_checkpoint"
    uid, stored = (await cluster.pod("mixed-up"))["metadata"]["uid"], checkpoint.read_text()
    checkpoint.write_text(stored.replace(f'"PodUID":"{uid}"', '"PodUID":"another"'))
    container = (await cluster.pod("mixed-up"))["status"]["containerStatuses"][0]["containerID"]
    await machine.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container.partition("//")[2])

    async def is_refused():
        refusal = f"container another/main was handed the share of {uid}/main"
        return any(refusal in event["message"] for event in await cluster.events("mixed-up"))

    await cluster.until("the start to be refused", is_refused)
    assert (await cluster.pod("mixed-up"))["status"]["containerStatuses"][0]["restartCount"] == 0


async def test_a_container_that_is_not_root_can_use_the_limiter_whatever_the_plugins_umask(node):
    await serve(node, plain("humble", securityContext={"runAsUser": 1024}))
    script = """
        id -u
        touch "$CUDA_DEVICE_MEMORY_SHARED_CACHE" /tmp/vgpulock/lock
        grep -qx "CUDA_DEVICE_MEMORY_LIMIT_0=$CUDA_DEVICE_MEMORY_LIMIT_0" /overrideEnv
        cat "$CUDA_REDIRECT" >/dev/null
    """
    assert await inside(node, "humble", script) == "1024\n"


async def test_the_preload_file_names_the_mounted_library_when_usr_local_is_read_only(machine, node):
    await machine.run("test", "!", "-w", "/usr/local")
    await serve(node, plain("preloaded"))

    library = (machine.folder / "libvgpu.so").read_text()
    script = "cat /etc/ld.so.preload $(cat /etc/ld.so.preload)"
    assert await inside(node, "preloaded", script) == f"{LIB_PATH_ON_MACHINE}/libvgpu.so\n{library}"


async def test_a_container_cannot_rewrite_its_limits_or_the_limiter(node):
    await serve(node, plain("greedy"))
    for file in "/overrideEnv", "/etc/ld.so.preload", "$CUDA_REDIRECT":
        with pytest.raises(LabError, match="Read-only file system"):
            await inside(node, "greedy", f"echo >> {file}")
