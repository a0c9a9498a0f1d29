"""The umbrella chart installed on the lab's real kubelet, and a stream of device pods to disturb."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from hami_lab import manifests
from hami_lab.binaries import KUBERNETES
from hami_lab.builder.buildah import why_no_builder
from hami_lab.builder.builder import open_builder
from hami_lab.errors import LabError
from hami_lab.machine import service_images
from hami_lab.machine.images import archive
from hami_lab.machine.pod_network import open_networked_machine, why_no_pod_network
from hami_lab.nodes import INVENTORY, LIB_PATH_ON_MACHINE
from hami_sdk.kube.api import path_of

NAMESPACE, CHART = "hami-system", "deploy/charts/hami"
SERVICES = ("certifier", "webhook", "scheduler-filter", "binder", "node-agent", "device-plugin-nvidia")
CARDS = {"cards": [{"model": "NVIDIA A10", "memory": 24576, "count": 8}]}
# Everything else is the charts' default.
VALUES = {
    "devicePlugin": {"libPath": LIB_PATH_ON_MACHINE, "simulatedCards": json.dumps(CARDS)},
    "certificates": {"overlap": "15s"},  # the lab's kubelet delivers Secrets within seconds
}


class Release:
    """The chart as it is installed on a machine. Every upgrade starts from the same values."""

    def __init__(self, machine, values=VALUES, chart=CHART):
        self.values, self.chart = values, chart
        self.machine, self.cluster, self._numbers = machine, machine.cluster, itertools.count()

    async def helm(self, *flags):
        values = self.cluster.write("values.json", self.values)
        chart = ("hami", self.chart, f"--namespace={NAMESPACE}", f"--values={values}")
        await self.cluster.helm("upgrade", "--install", "--create-namespace", *chart, *flags)

    async def pods(self, service=""):
        pods = (await self.cluster.pods(NAMESPACE)).values()
        return [pod for pod in pods if pod["metadata"]["name"].startswith(f"hami-{service}")]

    async def settled(self):
        """Every pod is up to date and ready, none is stopping, and the node offers its cards."""

        async def is_settled():
            for kind, counts in (
                ("deployments", ("replicas", "updatedReplicas", "readyReplicas")),
                ("daemonsets", ("updatedNumberScheduled", "numberReady")),
            ):
                for each in (await self.cluster.read(path_of(kind, NAMESPACE, group="/apis/apps/v1")))["items"]:
                    wanted = dict.fromkeys(counts, each["spec"].get("replicas", 1))
                    if (
                        not each["status"].items()
                        >= (wanted | {"observedGeneration": each["metadata"]["generation"]}).items()
                    ):
                        return await asyncio.sleep(0.3)
            node = await self.cluster.node(self.machine.name)
            is_open = (
                INVENTORY in node["metadata"]["annotations"] and node["status"]["allocatable"]["nvidia.com/gpu"] != "0"
            )
            return is_open and not any("deletionTimestamp" in pod["metadata"] for pod in await self.pods())

        try:
            await self.cluster.until("the release to settle", is_settled, 180)
        except LabError as error:
            raise LabError(f"{error}\n{await self.describe()}") from None

    async def logs(self, lines="+1"):
        return await self.machine.run("sh", "-c", f"tail -n {lines} /var/log/pods/{NAMESPACE}_*/*/*.log || true")

    async def describe(self):
        events = await self.cluster.kubectl("get", "events", "-A", "--field-selector=type=Warning,reason!=Unhealthy")
        return "\n".join([await self.cluster.kubectl("get", "pods", "-A"), events, await self.logs(12)])

    async def leader(self, service="scheduler-filter", lease="hami-scheduler-filter"):
        record = await self.cluster.read(path_of("leases", NAMESPACE, lease, group="/apis/coordination.k8s.io/v1"))
        holder = record["spec"]["holderIdentity"].partition("_")[0]
        return next(pod for pod in await self.pods(service) if pod["metadata"]["name"] == holder)

    async def kill(self, pod):
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        await self.machine.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)

    async def run_pod(self, memory=1000):
        """Returns its name once it has shown that it got its share."""
        await self.cluster.create(manifests.pod(name := f"job-{next(self._numbers)}", manifests.nvidia(1, memory)))
        try:
            pod = await self.cluster.until_pod(name, "Running", seconds=180)
        except LabError as error:
            raise LabError(f"{error}\n{await self.describe()}") from None
        assert (await self.machine.environment(pod))["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{memory}m"
        return name

    @asynccontextmanager
    async def creating_pods(self):
        """Device pods are created all through the block, which gets their names. Each must run with its share."""
        done, sizes, served = asyncio.Event(), itertools.count(1001), []

        async def run_pods():
            while not done.is_set():
                served.append(name := await self.run_pod(next(sizes)))
                await self.cluster.delete_pods(name)

        async def try_admission():  # which goes on while those pods wait
            while not done.is_set():
                pod = await self.cluster.create(manifests.pod("dry", manifests.nvidia(1, 1000)), "?dryRun=All")
                assert pod["spec"]["schedulerName"] == "hami-scheduler"
                await asyncio.sleep(0.1)

        async with asyncio.TaskGroup() as tasks:
            for work in (run_pods, run_pods, try_admission):
                tasks.create_task(work())
            yield served
            done.set()


def why_no_release():
    """What keeps the release from being built and run here, if anything does."""
    return why_no_pod_network() or why_no_builder()


async def build_images(services=SERVICES):
    """Returns an archive of the services' images. Call it before opening a machine, whose network has no way out."""
    async with open_builder() as builder:
        return await builder.archive(services)


async def install_release(machine, images, *helm_flags, values=VALUES, chart=CHART):
    """Imports what `build_images` returned, installs the chart, and returns the release once it has settled."""
    stand_ins = archive(
        service_images.kube_scheduler_image(f"registry.k8s.io/kube-scheduler:v{KUBERNETES}", machine.cluster.binaries),
        service_images.limiter_image("docker.io/projecthami/hami:v2.10.0"),
    )
    await machine.import_image(stand_ins)
    await machine.import_image(images)
    release = Release(machine, values, chart)
    await release.helm(*helm_flags)
    await release.settled()
    return release


@asynccontextmanager
async def open_release(*helm_flags):
    images = await build_images()
    async with open_networked_machine({"gpu": "on"}) as machine:
        release = await install_release(machine, images, *helm_flags)
        del images  # The archive is large, and containerd has it now.
        yield release
