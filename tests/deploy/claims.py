"""The chart with `dra.enabled` on the real kubelet and containerd 2: `python -m tests.deploy.claims`. It needs root."""

import asyncio
import sys

from hami_lab.claims import as_template, claim, exactly, pod_with
from hami_lab.machine.pod_network import open_networked_machine
from hami_lab.nvidia.runtimes import Containerd2
from tests.deploy.release import build_images, install_release, why_no_release
from tests.deploy.upgrade import say
from tests.dra import lab


async def main():
    images = await build_images()
    say("the images are built")
    async with open_networked_machine({"gpu": "on"}, Containerd2()) as machine:
        release, cluster = await install_release(machine, images, "--set=dra.enabled=true"), machine.cluster
        say("the chart is installed")
        template, shared = as_template(claim("own", exactly("3Gi", 30))), claim("shared", exactly("2Gi", 10))
        pods = [pod_with("alone", template), pod_with("first", shared), pod_with("second", shared)]
        await lab.create_all(cluster, template, shared, *pods)
        await release.run_pod()
        for name, memory in {"alone": "3072m", "first": "2048m", "second": "2048m"}.items():
            try:
                pod = await cluster.until_pod(name, "Running", seconds=120)
            except Exception:
                print(await release.describe())
                raise
            assert (await machine.environment(pod))["CUDA_DEVICE_MEMORY_LIMIT_0"] == memory
        say("a pod with limits, a claim from a template and a shared claim run with their shares")
        await lab.remove_pods_and_claims(cluster)
        assert "forbidden" not in (await release.logs()).lower()
        say("the claims are gone, and no service was refused a right")


if __name__ == "__main__":
    if why_not := why_no_release():
        sys.exit(why_not)
    asyncio.run(main())
