"""The release on a node with NVIDIA's real runtime, and ways to look into its containers."""

import json
from contextlib import asynccontextmanager

from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.machine.images import archive
from hami_lab.machine.pod_network import open_networked_machine
from hami_lab.machine.service_images import cuda_image
from hami_lab.nodes import INVENTORY
from hami_lab.nvidia.driver import card_uuid
from hami_lab.nvidia.runtimes import why_no_nvidia_runtime
from tests.deploy.release import NAMESPACE, build_images, install_release, why_no_release

IMAGE = "localhost/cuda:lab"
RAISED = {
    "CUDA_DEVICE_MEMORY_LIMIT_0": "80000m",
    "CUDA_DEVICE_SM_LIMIT_0": "100",
    "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/own.cache",
    "CUDA_REDIRECT": "/nowhere.so",
    "GPU_CORE_UTILIZATION_POLICY": "disable",
}
ALL_CARDS = {"NVIDIA_VISIBLE_DEVICES": "all"}
SHOW_CARDS = "ls /dev | grep -x 'nvidia[0-9]*'; echo end"


def why_no_nvidia_node():
    return why_no_release() or why_no_nvidia_runtime()


@asynccontextmanager
async def open_nvidia_node(runtime, labels, *helm_flags):
    """The chart has its default values, but for those flags. The tenants' image has every limit raised."""
    images = await build_images()
    async with open_networked_machine(labels, runtime) as machine:
        await machine.import_image(archive(cuda_image(IMAGE, RAISED)))
        literals = [f"--from-literal={name}={value}" for name, value in (RAISED | ALL_CARDS).items()]
        await machine.cluster.kubectl("create", "configmap", "raised", *literals)
        runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
        await machine.cluster.kubectl("create", "--filename=-", stdin=json.dumps(runtime_class | {"handler": "nvidia"}))
        release = await install_release(machine, images, *helm_flags, values={})
        del images  # The archive is large, and containerd has it now.
        yield release


def container(name, limits=None, then="exec sleep inf", **fields):
    """It prints the cards' device nodes that it has."""
    return manifests.container(name, limits, f"{SHOW_CARDS}; {then}", image=IMAGE, **fields)


def on_card(minor):
    return {"nvidia.com/use-gpuuuid": card_uuid(minor)}


async def run_pod(release, name, containers, **fields):
    await release.cluster.create(manifests.pod(name, containers=containers, hostNetwork=False, **fields))
    try:
        await release.cluster.until_pod(name, "Running", seconds=120)
    except LabError as error:
        raise LabError(f"{error}\n{await release.describe()}") from None


async def cards_seen(release, pod, name="main"):
    async def printed():
        lines = (await release.machine.logs(pod, name)).split()
        return lines if "end" in lines else None

    return (await release.cluster.until(f"{pod}/{name} to list its cards", printed))[:-1]


async def inside(release, pod, script, name="main"):
    return await release.cluster.kubectl("exec", pod, f"--container={name}", "--", "sh", "-c", script)


async def doctor(release):
    """What `hami doctor` finds in the node agent's pod, as lines."""
    (agent,) = await release.pods("node-agent")
    command = [
        "exec",
        f"--namespace={NAMESPACE}",
        agent["metadata"]["name"],
        "--",
        "sh",
        "-c",
        "hami doctor --json; true",
    ]
    findings = json.loads(await release.cluster.kubectl(*command))["findings"]
    return [f"{each['level']} {each['check']}: {each['message']}" for each in findings]


async def until_the_node_refuses(release, cause):
    """Waits until the node offers no cards, and its event and `hami doctor` name the cause."""
    cluster, name = release.cluster, release.machine.name

    async def is_refusing():
        node, events = await cluster.node(name), await cluster.events(name)
        is_closed = (
            INVENTORY not in node["metadata"]["annotations"] and node["status"]["allocatable"]["nvidia.com/gpu"] == "0"
        )
        return is_closed and any(
            each["reason"] == "RuntimeMisconfigured" and cause in each["message"] for each in events
        )

    await cluster.until(f"the node to say `{cause}`", is_refusing, 120)
    assert any(line.startswith("fail runtime") and cause in line for line in await doctor(release))
