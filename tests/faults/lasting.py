"""Faults that outlast all the others of a history. Progress is judged while they hold, and again once they end."""

import asyncio
import math

from tests.faults.hard_rules import priority_of
from tests.soak.fleet import gang_of
from tests.support import checker


class NoFault:
    """The base of the lasting faults. Each begins at some moment among the faults that pass."""

    name = ""

    def __init__(self, world):
        self._world, self._workload = world, world.workload

    def begin(self):
        pass

    async def provoke(self):
        """Once all else is calm, this brings about the situation in which the fault does most harm."""

    def excuses(self, pod):
        """True if the fault itself keeps this pod waiting."""
        return False

    def violations(self):
        return []

    def mend(self):
        pass


class Partition(NoFault):
    """The leader loses its way to the API server, or only to the Lease or the pods. Its callers still reach it."""

    name = "lasting partition"
    _actor = None

    def begin(self):
        leaders = [actor for actor in self._world.filters if actor.alive and actor.replica.leadership.is_leader]
        if leaders and not (self._actor and self._actor.alive):
            self._actor, self._paths = leaders[0], self._world.rng.choice(["/", "/", "/leases", "/pods?"])
            self._actor.link.cut_off(math.inf, self._paths)

    async def provoke(self):
        self.begin()
        if self._actor and self._actor.alive:
            self._world.scheduler.connected_to = self._actor
        self._workload.delete(checker.holding(self._world.server.pods))
        self._workload.submit(large=True, namespace="default")

    def violations(self):
        actor = self._actor
        if actor and actor.alive and self._paths != "/pods?" and (actor.ready or actor.replica.leadership.is_leader):
            return [f"{actor.name} is cut off, and says that it is ready or leads"]
        return []

    def mend(self):
        if self._actor:
            self._actor.link.reconnect()
        self._actor = None


class BrokenWebhook(NoFault):
    """The namespace `team` has a webhook that is down, and refuses or never answers writes to its pods."""

    name = "broken webhook"

    def begin(self):
        world = self._world
        world.server.broken_webhooks["team"] = world.rng.choice([("",), ("", "status")])
        world.webhook_hangs = world.rng.random() < 0.5

    async def provoke(self):
        """The leader dies while pods of that namespace wait, and perhaps while one has a Binding on its way."""
        world = self._world
        self._workload.delete(world.server.pods)
        await asyncio.sleep(1)
        world.delays_next_binding = world.rng.random() < 0.5
        for _ in range(3):
            self._workload.submit(large=True, namespace="team", priority=0)
        await asyncio.sleep(2)
        world.delays_next_binding = False
        for actor in world.filters:
            if actor.replica.leadership.is_leader:
                world.replace(actor)
        self._workload.delete(checker.holding(world.server.pods))
        for _ in world.cards:
            self._workload.submit(large=True, namespace="default", priority=0)
        await asyncio.sleep(10)

    def excuses(self, pod):
        return pod["metadata"]["namespace"] in self._world.server.broken_webhooks

    def mend(self):
        self._world.server.broken_webhooks.clear()


class DeadKubelet(NoFault):
    """No pod of one node ever ends, so a preemptor must give up on its victims there."""

    name = "victims that never end"

    def begin(self):
        self._world.server.dead_nodes.add("n0")

    async def provoke(self):
        self._workload.delete(self._world.server.pods)
        for _ in range(2 * len(self._world.cards)):
            self._workload.submit(large=True, namespace="default", priority=0)
        await asyncio.sleep(3)
        self._workload.submit(large=True, namespace="default", priority=5)

    def mend(self):
        server = self._world.server
        server.dead_nodes.clear()
        self._workload.delete(pod for pod in server.pods if pod["metadata"].get("deletionTimestamp"))


class RefusingPlugin(NoFault):
    """kube-scheduler itself begins to refuse pods that waited for cards, in a cluster that never stops changing."""

    name = "pods refused by kube-scheduler"

    async def provoke(self):
        world = self._world
        for _ in range(len(world.cards) + 1):
            self._workload.submit(large=True, namespace="default", priority=0)
        await asyncio.sleep(2)
        waiting = [pod for pod in world.server.pods if not pod["spec"].get("nodeName")]
        world.kube_scheduler.refused |= {p["metadata"]["uid"] for p in waiting if not (gang_of(p) or priority_of(p))}
        self._workload.delete(checker.holding(world.server.pods))
        for second in range(12):
            world.set_quota("busy", second)
            await asyncio.sleep(1)

    def excuses(self, pod):
        return pod["metadata"]["uid"] in self._world.kube_scheduler.refused

    def mend(self):
        self._world.kube_scheduler.refused.clear()
        self._world.kube_scheduler.requeue_all()
