"""A node with simulated NVIDIA cards, served by our node agent and device plugin."""

from collections.abc import Sequence
from dataclasses import dataclass

from hami_lab.claims import DRIVER
from hami_lab.cluster import Cluster
from hami_lab.machine.machine import Machine
from hami_lab.manifests import Json
from hami_lab.services import Service, start_service
from hami_lab.simulated.kubelet import SimulatedKubelet, add_simulated_kubelet
from hami_sdk.kube.api import path_of
from hami_sdk.model.claims import DRA_API
from hami_sdk.model.objects import Object
from hami_sdk.wire.slices import slice_name

INVENTORY = "hami.io/node-nvidia-register"
LIB_PATH_ON_MACHINE = "/var/lib/hami/vgpu"  # its /usr/local is read-only


def cards(count: int, model: str = "NVIDIA A100-SXM4-40GB", memory: int = 40960) -> list[Json]:
    """Entries of the plugin's `--simulated-cards` file."""
    return [{"count": count, "model": model, "memory": memory}]


@dataclass
class NvidiaNode:
    """A node, with the processes of its agent and its NVIDIA plugin."""

    cluster: Cluster
    host: Machine | SimulatedKubelet
    agent: Service
    plugin: Service
    usage_address: str  # The agent serves NodeUsage here.

    @property
    def name(self) -> str:
        return self.host.name

    async def is_open(self) -> bool:
        """Whether the scheduler can see cards there."""
        node = await self.cluster.node(self.name)
        counted = node["status"]["allocatable"].get("nvidia.com/gpu", "0") != "0"
        return counted and INVENTORY in node["metadata"].get("annotations", {})

    async def ready(self) -> None:
        await self.agent.ready()
        await self.plugin.ready()
        await self.cluster.until(f"node {self.name} to offer its cards", self.is_open)

    async def until_it_serves_claims(self) -> None:
        path = path_of("resourceslices", name=slice_name(self.name, DRIVER), group=DRA_API)
        await self.cluster.until(f"node {self.name} to list its cards", lambda: self.cluster.api.get(path, Object))

    async def environment(self, pod: Json, container: str = "main") -> dict[str, str]:
        """What the container printed, or on a simulated kubelet, what it would have started with."""
        if isinstance(self.host, Machine):
            return await self.host.environment(pod, container)
        return self.host.environment(pod, container)


async def add_nvidia_node(
    cluster: Cluster,
    where: Machine | str,
    simulated_cards: Sequence[Json],
    *,
    agent_flags: Sequence[str] = (),
    plugin_flags: Sequence[str] = (),
) -> NvidiaNode:
    """On that machine, or on a new node of that name with a simulated kubelet. Returns when it takes pods."""
    host = where if isinstance(where, Machine) else await add_simulated_kubelet(cluster, where)
    node = await start_nvidia_services(cluster, host, simulated_cards, agent_flags, plugin_flags)
    await node.ready()
    return node


async def start_nvidia_services(
    cluster: Cluster,
    host: Machine | SimulatedKubelet,
    simulated_cards: Sequence[Json],
    agent_flags: Sequence[str],
    plugin_flags: Sequence[str],
) -> NvidiaNode:
    """Returns at once. With no simulated cards, the plugin uses the real driver."""
    name, folder, own = host.name, cluster.folder / host.name, []
    if simulated_cards:
        listing = cluster.write(f"{name}/cards.yaml", {"cards": simulated_cards})
        limiter = cluster.write(f"{name}/libvgpu.so", "A stand-in: without cards there is nothing to limit.\n")
        own = [f"--simulated-cards={listing}", f"--limiter-source={limiter}"]
    if isinstance(host, Machine):
        paths, through = [f"--lib-path={LIB_PATH_ON_MACHINE}"], host.enter
    else:  # several may share this machine
        paths = [f"--kubelet-root={host.root}", f"--agent-socket={folder}/agent.sock", f"--hook-path={folder}"]
        own, through = [*own, f"--lock-path={folder}/vgpulock", f"--cdi-folder={host.cdi_folder}"], []
    env = {"NODE_NAME": name, "KUBECONFIG": str(cluster.write_kubeconfig(f"{name}/hami.kubeconfig"))}

    async def start(service: str, *flags: str) -> Service:
        return await start_service(cluster, service, *paths, *flags, name=f"{name}-{service}", env=env, through=through)

    usage_address = cluster.address()
    agent = await start("node-agent", f"--usage-bind={usage_address}", *agent_flags)
    plugin = await start("device-plugin-nvidia", *own, *plugin_flags)
    return NvidiaNode(cluster, host, agent, plugin, usage_address)
