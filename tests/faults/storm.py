"""One history: pods come and go on a few cards, while everything that can fail does."""

import asyncio
import math
import random
from collections import Counter
from typing import NamedTuple

from hami_scheduler_filter.control.clock import loop_time
from tests.faults.actors import FilterClient
from tests.faults.faulty_link import FaultyLink
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.lasting import BrokenWebhook, DeadKubelet, NoFault, Partition, RefusingPlugin
from tests.faults.node import Node
from tests.faults.progress import Progress
from tests.faults.workload import OTHER_VENDORS, Workload
from tests.faults.world import World, key_of
from tests.support import backends, checker, virtual_time

# A node lock left by a killed binder lasts five minutes. A preemptor leaves out a node that failed it for ten.
_SECONDS_TO_SETTLE = 700


class Plan(NamedTuple):
    seconds: int  # of faults
    nodes: int
    most_cards: int
    longest_delay: int  # of a late write or a stale watch
    ticks: tuple  # of the services' timers
    flags: dict


# A race needs only two pods and one card, so many short histories find more than a few long ones.
SHORT = Plan(12, 2, 1, 25, (0.25, 0.5, 0.5), {"reservation_timeout": 8, "leader_elect_lease_duration": 4})
LONG = Plan(90, 3, 2, 120, (0,), {"leader_elect_lease_duration": 12})
ONE_LONG_IN = 100


class Scene(NamedTuple):
    """What a history has besides the faults that pass. It follows from the seed, so a test can pick its seeds."""

    replicas: int
    preemption: str
    vendor: str
    has_hard_rules: bool
    has_restore: bool
    lasting: type

    @classmethod
    def of(cls, seed):
        rng, replicas, preemption = random.Random(f"scene {seed}"), 1 + seed % 3, "evict" if seed % 4 > 1 else "report"
        vendor = rng.choice(OTHER_VENDORS) if rng.random() < 0.25 else "NVIDIA"
        kinds = [BrokenWebhook, RefusingPlugin, Partition if replicas > 1 else NoFault]
        kinds.append(DeadKubelet if preemption == "evict" else NoFault)
        lasting = rng.choice(kinds) if rng.random() < 0.3 else NoFault
        return cls(replicas, preemption, vendor, rng.random() < 0.3, rng.random() < 0.12, lasting)


class Storm(World):
    def __init__(self, seed):
        self.plan, self.scene = LONG if seed % ONE_LONG_IN == 0 else SHORT, Scene.of(seed)
        self._cpu_time, self._is_slow = 0.0, seed % 5 == 4
        super().__init__(
            seed, leader_elect=self.scene.replicas > 1, preemption=self.scene.preemption, **self.plan.flags
        )
        self.faulty, self.faults, self.nodes, self._last_echo = True, Counter(), [], 0
        self.progress = Progress(self)
        self.webhook_hangs = self.delays_next_binding = False
        self.intensity, self.tick = self.rng.choice([0.2, 1, 1, 2]), self.rng.choice(self.plan.ticks)

    def cpu_time(self):
        """In some histories the processor is so slow that most searches go on between calls."""
        self._cpu_time += 0.005 * self._is_slow
        return self._cpu_time

    def link_for(self, actor):
        return FaultyLink(self, actor)

    def fault(self, name, chance):
        happens = self.faulty and self.rng.random() < chance * self.intensity
        if happens:
            self.faults[name] += 1
        return happens

    def long_delay(self):
        return self._echo(self.rng.uniform(3, self.rng.choice([12, self.plan.longest_delay])))

    def _echo(self, delay):
        """The history does not end before it has passed."""
        self._last_echo = max(self._last_echo, loop_time() + delay)
        return delay

    def replace(self, actor):
        if actor.alive:
            actor.kill()  # an agent starts its own successor
            for actors, start in ((self.filters, self.start_filter), (self.binders, self.start_binder)):
                if actor in actors:
                    virtual_time.outside(self.rng.uniform(0, 3), start)

    def serve(self, pod):
        self.progress.note_start(pod)
        if not self.nodes:  # Otherwise their agents and kubelets do.
            super().serve(pod)

    def start_filter(self):
        actor = super().start_filter()
        proxy = actor.replica.leader_proxy
        answer = proxy._answer_proposal

        def answer_if_leading(proposal):
            if not actor.replica.leadership.is_placing():
                self.violations.append(f"{actor.name} judged victims without the leader's reservations")
            return answer(proposal)

        proxy._answer_proposal = answer_if_leading
        return actor

    async def filter(self, pod, nodes=None):
        self.progress.note_filter_call(pod)
        return await super().filter(pod, nodes)

    async def play(self):
        """The violations."""
        lasting = self._set_the_scene()
        rng, plan, workload = self.rng, self.plan, self.workload
        # A full cluster hides bugs, since even a stale ledger then refuses all. So some begin empty and stay roomy.
        submits = rng.choice([1, 3, 5])
        for _ in range(submits // 2):
            workload.submit()
        virtual_time.outside(rng.uniform(0, plan.seconds), lasting.begin)
        restore = asyncio.create_task(self._back_up_and_restore() if self.scene.has_restore else asyncio.sleep(0))
        upsets = [self.upset_leader, self.upset_leader, self._upset_anyone, self._upset_a_node, self._upset_the_cluster]
        moves = [workload.submit] * submits + [workload.end_pod] * 5 + [workload.submit_gang] + upsets
        while loop_time() < plan.seconds or not restore.done():
            await asyncio.sleep(rng.expovariate(1))
            rng.choice(moves)()
        restore.result()
        self.faulty = False
        await asyncio.sleep(max(self._last_echo - loop_time(), 3) + 0.5)
        self.progress.start_counting()
        if self.has_hard_rules and self.scene.preemption == "evict":
            rng.choice([workload.submit, workload.submit_gang])(priority=5)
            await asyncio.sleep(2)
        await lasting.provoke()
        found = await self._settle(lasting)
        if found or not lasting.name:
            return [f"with {lasting.name}: {each}" for each in found] if lasting.name else found
        lasting.mend()
        return await self._settle(lasting)

    def new_workload(self):
        return Workload(self, self.scene.vendor)

    def has_agents(self):
        """The model of the kubelet knows only NVIDIA's cards, and neither of these faults."""
        scene = self.scene
        return scene.vendor == "NVIDIA" and not scene.has_restore and scene.lasting is not BrokenWebhook

    def _set_the_scene(self):
        """Returns the fault that will last."""
        rng, plan, scene = self.rng, self.plan, self.scene
        self.workload, self.has_hard_rules = self.new_workload(), scene.has_hard_rules
        lasting = scene.lasting(self)
        self.faults.update([lasting.name] if lasting.name else [])
        if scene.vendor != "NVIDIA":
            self.vendors = backends.VENDORS
        for number in range(plan.nodes if lasting.name else rng.randint(plan.nodes - 1, plan.nodes)):
            self.workload.add_node(f"n{number}", cards=rng.randint(1, plan.most_cards))
            self.nodes += [Node(self, f"n{number}")] if self.has_agents() else []
        if scene.vendor == "NVIDIA":
            self.set_quota("team", 9000)
        self.server.on_eviction.append(self._note_eviction)
        # Real callers keep their connections. A replica that is picked anew for each call brings more races.
        self.keeps_connections = bool(lasting.name) or rng.random() < 0.5
        self.scheduler = FilterClient(self, keeps_connection=self.keeps_connections)
        for _ in range(scene.replicas):
            self.start_filter()
        self.start_binder(), self.start_binder()
        self.kube_scheduler = KubeScheduler(self)
        return lasting

    def preempt(self, victim, preemptor):
        self._note_eviction(victim, preemptor)
        super().preempt(victim, preemptor)

    def _note_eviction(self, victim, preemptor=None):
        if not victim["metadata"].get("deletionTimestamp"):
            self.progress.note_eviction(victim, preemptor)
            if self.has_hard_rules:
                virtual_time.outside(0.1, self.workload.replace, victim)

    async def _settle(self, lasting):
        deadline = loop_time() + _SECONDS_TO_SETTLE
        while (found := self._unsettled(lasting)) and loop_time() < deadline and not self.violations:  # noqa: ASYNC110
            await asyncio.sleep(4)
        return found

    def _unsettled(self, lasting):
        connected = [actor for actor in self.filters if actor.link.cut_off_until < math.inf]
        return [
            *self.violations_once_quiet(connected),
            *lasting.violations(),
            *self.progress.waiting_though_they_fit(lasting.excuses),
            *self.progress.evictions_in_vain(),
            *(each for node in self.nodes for each in node.waiting()),
        ]

    async def _back_up_and_restore(self):
        rng, server = self.rng, self.server
        await asyncio.sleep(rng.uniform(1, self.plan.seconds / 2))
        snapshot = server.snapshot()
        if rng.random() < 0.5:  # The restore will revive them.
            self.workload.delete(checker.holding(server.pods))
        await asyncio.sleep(rng.uniform(1, self.plan.seconds / 3))
        self.faults["restore"] += 1
        self.kube_scheduler.kill()
        await self.restore(snapshot, later_writes=rng.choice([0, 0, 5, 1000]))
        self._restart_kube_scheduler()
        for pod in checker.holding(server.pods):  # The kubelets find their work undone.
            World.serve(self, pod)
            if pod["metadata"].get("deletionTimestamp"):
                server.terminate(key_of(pod), 3)
        self._submit_two()

    def _restart_kube_scheduler(self):
        self.kube_scheduler.kill()
        self.kube_scheduler, self.scheduler.connected_to = KubeScheduler(self), None

    def upset_leader(self):
        for actor in self.filters:
            if self.faulty and actor.running and actor.replica.leadership.is_leader:
                self._upset_actor(actor)
                if self.rng.random() < 0.5:  # about when a successor begins
                    lease = self.plan.flags["leader_elect_lease_duration"]
                    virtual_time.outside(self._echo(lease + self.rng.uniform(0, 3)), self._submit_two)

    def _submit_two(self):
        self.workload.submit(), self.workload.submit()

    def _upset_anyone(self):
        if actors := [actor for actor in self.filters + self.binders if actor.running]:
            self._upset_actor(self.rng.choice(actors))

    def _upset_a_node(self):
        if self.nodes:
            self.rng.choice(self.nodes).upset()

    def _upset_the_cluster(self):
        self.faults[what := self.rng.choice(["compaction", "scheduler restart", "quota raise"])] += 1
        if what == "compaction":
            self.server.compact()
        elif what == "quota raise" and "team" in self.memory_quotas:
            self.set_quota("team", self.memory_quotas["team"] + 3000)
        elif not self.server.is_down:
            self._restart_kube_scheduler()

    def _upset_actor(self, actor):
        self.faults[
            what := self.rng.choice(["kill", "kill", "stop", "pause", "partition", "partition", "clock jump"])
        ] += 1
        if what == "pause":
            actor.pause()
            virtual_time.outside(self.long_delay(), actor.resume)
        elif what == "partition":
            actor.link.cut_off(self.long_delay(), self.rng.choice(["/", "/leases", "/leases"]))
        elif what == "clock jump":  # HAMi's lock compares clocks, so only the filter's may be far off
            actor.clock_offset = self.rng.uniform(-1, 1) * (3600 if actor in self.filters else 20)
        elif what == "stop" and actor in self.filters and not actor.stopping:
            actor.stopping = True
            resigning = actor.spawn(actor.replica.leadership.resign())
            resigning.add_done_callback(lambda _: self.replace(actor))
        else:
            self.replace(actor)
