"""A node on simulated time: the real agent and Allocate beside a model of the kubelet, and a judge of what they do.

The judge reads pods as JSON, with none of the agent's code.
"""

import asyncio

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin import start_check
from hami_sdk.plugin.driver import Reply
from tests.faults.node_actors import OFFER, Plugin, Selection
from tests.faults.node_kubelet import Kubelet, containers_of, has_ended, key_of
from tests.support import checker
from tests.support.virtual_time import outside

GRANT = "hami.io/vgpu-devices-allocated"


def _own_share(pod, container):
    """What a container must start with: its folder on the host, and its slot of the grant."""
    slots = pod["metadata"]["annotations"].get(GRANT, ";" * 9).split(";")
    folder = f"{pod['metadata']['uid']}_{container['name']}"
    return {"FOLDER": folder, "SHARES": slots[containers_of(pod).index(container)]}


class Node:
    """Make it once the API server has the node, and before any pod is bound there."""

    def __init__(self, world, name):
        self._world, self.name = world, name
        self._selection = Selection(world.server, name)
        self.pods = self._selection.objects["pods"]  # by UID, as the API server has them
        self.kubelet = Kubelet(world, self)
        self.plugin = Plugin(world, name, self._selection, self.kubelet)
        self._running, self._last_named = set(), {}
        world.server.observers.append(self._observe)

    def waiting(self):
        """For when all is quiet."""
        return [f"{uid} is still Pending" for uid, pod in self.pods.items() if pod["status"]["phase"] == "Pending"]

    def upset(self):
        rng, agent = self._world.rng, self.plugin.agent
        what = rng.choice(["agent killed", "agent paused", "kubelet restarted"])
        self._world.faults[what] += 1
        if what == "agent killed":
            agent.kill()
        elif what == "agent paused":
            agent.pause()
            outside(rng.choice([0.5, 5, 22]), agent.resume)
        else:
            self.kubelet.restart(rng.choice([0.1, 2, 10]))

    def _observe(self, kind, old, new):
        item = new or old
        if kind == "nodes" and item["metadata"]["name"] == self.name:
            self._selection.record(kind, self.name, old, new)
        elif kind == "pods" and item["spec"].get("nodeName") == self.name:
            is_news = not new or has_ended(new) or item["metadata"]["uid"] not in self.pods
            self._selection.record(kind, item["metadata"]["uid"], old, new)
            if is_news:
                self._last_named[key_of(item)] = item["metadata"]["uid"]
                self.kubelet.hear()

    # What the kubelet does, and the judge

    async def allocate(self, count):
        """Raises HamiError."""
        allocator = self.plugin.allocator
        if self._world.rng.random() < 0.2:  # a real kubelet nearly always asks first, but that changes little
            await allocator.granted_cards(OFFER, count)
        return await allocator.allocate(OFFER, [""] * count)

    def start(self, pod, container, stored):
        """Returns whether the plugin lets the container start. No fault excuses a start with another's share."""
        uid = pod["metadata"]["uid"]
        try:
            start_check.check_start(self.kubelet.checkpoint.values(), OFFER.resource, stored.ids_by_numa_node["-1"])
        except HamiError as error:
            # This check is the last resort. Allocate can be misled only after a fault, about a deleted or an early pod.
            had_faults = self._world.faulty or self._world.faults.total()
            if not had_faults or (self._lives(uid) and uid not in self.kubelet.early_pods):
                self._accuse(pod, f"was given another's share, and cannot start: {error}")
            return False
        if (given := dict(Reply.FromString(stored.reply).envs)) != (own := _own_share(pod, container)):
            self._accuse(pod, f"started with another's share: {given}, not {own}")
        return True

    def admitted(self, pod):
        self._running = {uid for uid in (*self._running, pod["metadata"]["uid"]) if self._lives(uid)}
        for found in checker.card_violations(self._world.cards, [self.pods[uid] for uid in sorted(self._running)]):
            self._accuse(pod, f"was let in, and now {found}")

    def rejected(self, pod, cause):
        self._running.discard(uid := pod["metadata"]["uid"])
        for other in self.kubelet.listed_without_devices():
            if other is not pod and self._last_named[key_of(other)] != other["metadata"]["uid"]:
                self._world.faults["a listed name has been reused"] = 1  # nothing shows which pod it means
        if self._lives(uid) and not self._world.faults.total():
            self._accuse(pod, f"failed with no fault: {cause}")

    def _lives(self, uid):
        return uid in self.pods and not has_ended(self.pods[uid])

    def _accuse(self, pod, what):
        now, uid = asyncio.get_running_loop().time(), pod["metadata"]["uid"]
        which = f"the early {uid}" if uid in self.kubelet.early_pods else uid
        which = which if self._lives(uid) else f"the late {uid}"
        self._world.violations.append(f"at {now:.3f} on {self.name}, {which} {what}")
