"""Upgrades the last release to this tree while pods are being created. `scripts/check_upgrade` runs it.

Each side has its own chart, and images built from its own Dockerfile and sources.
"""

import asyncio
import sys
import time
from pathlib import Path

from hami_cli.insight.commands import Target
from hami_cli.status.checkup import examine
from hami_lab import manifests
from hami_lab.builder.builder import open_builder
from hami_lab.machine.pod_network import open_networked_machine
from hami_lab.queues import queue
from hami_sdk.kube.api import path_of
from tests.deploy.release import CHART, NAMESPACE, SERVICES, build_images, install_release, why_no_release

RELEASED_TAG = "released"
_began = time.monotonic()


def say(text):
    print(f"{time.monotonic() - _began:4.0f} s: {text}", flush=True)


async def certifiers_secrets(cluster):
    path = f"{path_of('secrets', NAMESPACE)}?labelSelector=app.kubernetes.io/managed-by=hami-certifier"
    secrets = (await cluster.read(path))["items"]
    return {secret["metadata"]["name"]: (secret["metadata"]["uid"], secret["data"]) for secret in secrets}


async def released_pods(release):
    return [pod for pod in await release.pods() if pod["spec"]["containers"][0]["image"].endswith(f":{RELEASED_TAG}")]


async def container_status(cluster, name):
    return (await cluster.pod(name))["status"]["containerStatuses"][0]


async def upgrade(release):
    cluster = release.cluster
    secrets, running = await certifiers_secrets(cluster), await release.run_pod(3000)
    assert len(secrets) == 7 and len(await released_pods(release)) == 9
    await cluster.create(manifests.pod("blocker", manifests.nvidia(1, 24576)))
    await cluster.until_pod("blocker", "Running")
    card = (await cluster.pod("blocker"))["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"].split(",")[0]
    waiting = manifests.pod("waiting", manifests.nvidia(1, 2000), annotations={"nvidia.com/use-gpuuuid": card})
    await cluster.create(waiting)
    await cluster.until_pod("waiting", "Unschedulable")
    say("the release runs")

    async with release.creating_pods() as served:
        release.chart = CHART
        await release.helm()
        await release.settled()
    say(f"it is upgraded, and all {len(served)} pods created meanwhile ran with their shares")

    assert served and await released_pods(release) == []
    secrets_now = await certifiers_secrets(cluster)
    assert [name for name in secrets if secrets_now.get(name) != secrets[name]] == [], "a Secret was replaced"
    assert secrets_now.keys() - secrets.keys() == {"hami-node-agent-tls"}
    status = await container_status(cluster, running)
    assert (status["ready"], status["restartCount"]) == (True, 0), "a running container was disturbed"

    assert not (await cluster.pod("waiting"))["spec"].get("nodeName"), "a card that the release booked was booked again"
    await cluster.delete_pods("blocker")
    await cluster.until_pod("waiting", "Running")

    async def has_restarted():
        status = await container_status(cluster, running)
        return status["restartCount"] and status["ready"]

    await release.kill(await cluster.pod(running))
    await cluster.until("a container that the release served to restart", has_restarted)
    assert (await release.machine.environment(await cluster.pod(running)))["CUDA_DEVICE_MEMORY_LIMIT_0"] == "3000m"

    await cluster.create(queue("default"))
    await cluster.kubectl("wait", "--for=condition=Valid", "queue/default")

    result = await examine(Target(str(cluster.kubeconfig)), "")
    assert result["healthy"], result
    say("the Secrets are kept, earlier pods keep their shares, Queues work, and `hami status` finds nothing wrong")


async def main(released_checkout):
    async with open_builder(released_checkout) as builder:
        released_images = await builder.archive(SERVICES, RELEASED_TAG)
    images = await build_images()
    say("the images are built")
    async with open_networked_machine({"gpu": "on"}) as machine:
        await machine.import_image(images)
        tag, chart = f"--set=images.tag={RELEASED_TAG}", released_checkout / CHART
        await upgrade(await install_release(machine, released_images, tag, chart=chart))


if __name__ == "__main__":
    if why_not := why_no_release():
        sys.exit(why_not)
    asyncio.run(main(Path(sys.argv[1])))
