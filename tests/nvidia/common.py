"""What must hold in both of the runtime's modes. Each mode's test module supplies the `release` fixture."""

from hami_lab.manifests import nvidia
from hami_lab.nvidia.driver import card_uuid
from hami_lab.nvidia.runtimes import DRIVER_VERSION
from tests.nvidia.node import cards_seen, container, inside, on_card, run_pod

MIB = 2**20
ENV_FROM = [{"configMapRef": {"name": "raised"}}]
# The first memory limit and core limit, in the region that the limiter would open.
READ_LIMITS = """
    region=${CUDA_DEVICE_MEMORY_SHARED_CACHE:-/tmp/cudevshr.cache}
    for offset in 1600 1728; do od -An -tu4 -j $offset -N 4 $region; done
"""


async def limits_in(release, pod, prefix=""):
    memory, cores = (await inside(release, pod, f"{prefix} /bin/busybox sh -c '{READ_LIMITS}'")).split()
    return int(memory) // MIB, int(cores)


class InEitherMode:
    """The tests that each mode's module inherits."""

    async def test_a_slice_sees_its_own_card_and_its_helpers_and_a_pod_without_devices_see_none(self, release):
        helpers = [container("init", then="true"), container("sidecar", restartPolicy="Always")]
        main = container("main", nvidia(1, 3000, 30))
        await run_pod(release, "slice", [main], initContainers=helpers, annotations=on_card(2))
        await run_pod(release, "plain", [container("main")])

        assert await cards_seen(release, "slice") == ["nvidia2"]
        assert (await inside(release, "slice", "nvidia-smi")).split() == [DRIVER_VERSION, card_uuid(2)]
        for pod, name in ("slice", "init"), ("slice", "sidecar"), ("plain", "main"):
            assert await cards_seen(release, pod, name) == []
        assert await inside(release, "plain", "ls /dev /usr/bin 2>&1 | grep nvidia; true") == ""

    async def test_neither_env_from_nor_the_image_reveals_a_card_or_raises_a_limit(self, release):
        containers = [container("main", nvidia(1, 3000, 30), envFrom=ENV_FROM), container("other", envFrom=ENV_FROM)]
        # NVIDIA's runtime acts on the variable, so the pod asks for that runtime even where it is not the default.
        await run_pod(release, "greedy", containers, annotations=on_card(1), runtimeClassName="nvidia")

        assert await cards_seen(release, "greedy") == ["nvidia1"]
        assert await cards_seen(release, "greedy", "other") == []
        variables = 'echo "$CUDA_DEVICE_MEMORY_LIMIT_0 $GPU_CORE_UTILIZATION_POLICY $CUDA_REDIRECT"'
        assert (await inside(release, "greedy", variables)).split() == [
            "3000m",
            "default",
            "/usr/local/vgpu/libvgpu.so",
        ]
        assert await limits_in(release, "greedy") == await limits_in(release, "greedy", "env -i") == (3000, 30)

    async def test_limits_that_a_container_overwrites_are_put_back(self, release):
        await run_pod(release, "writer", [container("main", nvidia(1, 2000, 10), securityContext={"runAsUser": 1024})])
        overwrite = "dd if=/dev/zero of=/tmp/cudevshr.cache bs=1 seek=1600 count=256 conv=notrunc"
        await inside(release, "writer", f'{overwrite} && ! rm "$CUDA_DEVICE_MEMORY_SHARED_CACHE"')

        async def are_back():
            return await limits_in(release, "writer") == (2000, 10)

        await release.cluster.until("the limits to be put back", are_back)
