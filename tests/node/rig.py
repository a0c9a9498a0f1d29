"""An agent and an NVIDIA plugin beside a simulated kubelet, and pods that are bound as a scheduler would bind them."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

from hami_lab import manifests
from hami_lab.cluster import Cluster
from hami_lab.nodes import INVENTORY, start_nvidia_services
from hami_lab.services import Service
from hami_lab.simulated.kubelet import SimulatedKubelet, add_simulated_kubelet

ALLOCATED, PENDING = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
PHASE = "hami.io/bind-phase"


@dataclass
class Rig:
    cluster: Cluster
    name: str
    kubelet: SimulatedKubelet
    agent: Service
    plugin: Service
    lib: Path
    usage_address: str

    async def annotations(self):
        return (await self.cluster.node(self.name))["metadata"].get("annotations", {})

    async def cards(self, holds=bool):
        """The published inventory, once that holds for it."""

        async def published():
            cards = json.loads((await self.annotations()).get(INVENTORY, "[]"))
            return cards if cards and holds(cards) else None

        return await self.cluster.until("the inventory", published)

    async def until_annotation_is_gone(self, key=INVENTORY):
        async def gone():
            return key not in await self.annotations()

        await self.cluster.until(f"{key} to be gone", gone)

    async def event(self, reason, about="", saying=""):
        async def recorded():
            events = await self.cluster.events(about or self.name)
            return next((e["message"] for e in events if e["reason"] == reason and saying in e["message"]), None)

        return await self.cluster.until(f"a {reason} event", recorded)

    def set_cards(self, *cards, driver=True):
        draft = self.cluster.write(f"{self.name}-draft", {"cards": cards, "driver": driver})
        draft.replace(self.cluster.folder / self.name / "cards.yaml")

    async def bind(self, name, limits, slots, annotations=None, **spec):
        grant = {"hami.io/vgpu-node": self.name, PHASE: "allocating", ALLOCATED: slots, PENDING: slots}
        annotations = (grant if slots else {}) | (annotations or {})
        return await self.cluster.create(
            manifests.pod(name, limits, annotations=annotations, nodeName=self.name, **spec)
        )

    async def run(self, name, limits, slots, annotations=None, **spec):
        await self.bind(name, limits, slots, annotations, **spec)
        return await self.cluster.until_pod(name, "Running")

    async def refusal(self, name, limits, slots, annotations=None):
        await self.bind(name, limits, slots, annotations)
        return (await self.cluster.until_pod(name, "Failed"))["status"]["message"]


def share(card, memory, cores=0):
    return f"{card['id']},NVIDIA,{memory},{cores}:"


async def start_rig(cluster, name, *flags, cards=({"count": 2},), labels=None):
    """With no `cards`, the plugin uses the real driver."""
    kubelet = await add_simulated_kubelet(cluster, name, labels)
    quick = ["--feedback-interval=200ms", "--drain-quiet=300ms", "--close-after-failures=2s"]
    node = await start_nvidia_services(cluster, kubelet, cards, quick, ["--scan-interval=100ms", *flags])
    await asyncio.gather(node.agent.ready(), node.plugin.ready())
    return Rig(cluster, name, kubelet, node.agent, node.plugin, cluster.folder / name / "vgpu", node.usage_address)
