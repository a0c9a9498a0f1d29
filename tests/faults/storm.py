"""One history: pods come and go on a few cards, while everything that can fail does."""

import asyncio
from collections import Counter
from typing import NamedTuple

from hami_sdk.kube.api import ApiError
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.node import Node
from tests.faults.world import World, key_of
from tests.support import checker, virtual_time
from tests.support.api_server import Link
from tests.support.builders import gpu, sidecar

_SECONDS_TO_SETTLE = 480  # a node lock left by a killed binder lasts five minutes, and so may a gang's time out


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


class FaultyLink(Link):
    def __init__(self, world, actor):
        super().__init__(world.server)
        self._world, self._actor, self._cut_off_until, self._cut_off_from = world, actor, 0, ""

    def cut_off(self, seconds, paths):
        """Its watches stall, and its calls to those paths are lost. Its callers still reach it."""
        self._cut_off_until, self._cut_off_from = asyncio.get_running_loop().time() + seconds, paths

    def fate(self, method, path):
        world, rng, writes = self._world, self._world.rng, method != "GET" and "/events" not in path
        if not world.faulty:
            return 0.001, 0.002
        if self._is_cut_off() and self._cut_off_from in path:
            return None, None
        delay = rng.choice([0.001, 0.002, 0.02, 0.3])
        if writes and world.fault("crash before a write", 0.01):
            world.replace(self._actor)
            return rng.choice([None, delay, world.long_delay()]), None
        if world.fault("lost request", 0.02):
            return None, None
        if world.fault("lost reply", 0.03):
            return delay, None
        if writes and world.fault("late write", 0.25 if "/binding" in path else 0.02):
            if "/binding" in path and rng.random() < 0.5:  # the worst moment
                virtual_time.outside(rng.uniform(0, 1), world.upset_leader)
            return world.long_delay(), None
        return delay, delay + rng.choice([0.001, 0.001, 0.1])

    def applied(self, method, path):
        if method != "GET" and "/events" not in path and self._world.fault("crash after a write", 0.01):
            self._world.replace(self._actor)

    async def hiccup(self):
        if self._is_cut_off():
            await virtual_time.news_after(self._cut_off_until - asyncio.get_running_loop().time())
        if self._world.fault("stale watch", 0.03):
            await virtual_time.news_after(self._world.rng.choice([0.5, self._world.long_delay()]))
        if self._world.fault("dropped watch", 0.03):
            raise ApiError(0, "connection reset")

    def repeats(self):
        return self._world.fault("replayed watch event", 0.03)

    def _is_cut_off(self):
        return asyncio.get_running_loop().time() < self._cut_off_until


class Storm(World):
    def __init__(self, seed):
        self.plan, self.replicas = LONG if seed % ONE_LONG_IN == 0 else SHORT, 1 + seed % 3
        preemption = "evict" if seed % 4 > 1 else "report"
        super().__init__(seed, leader_elect=self.replicas > 1, preemption=preemption, **self.plan.flags)
        self.faulty, self.faults, self.nodes, self._last_echo = True, Counter(), [], 0
        self.intensity, self.tick = self.rng.choice([0.2, 1, 1, 2]), self.rng.choice(self.plan.ticks)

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
        self._last_echo = max(self._last_echo, asyncio.get_running_loop().time() + delay)
        return delay

    def replace(self, actor):
        if actor.alive:
            actor.kill()  # an agent starts its own successor
            for actors, start in ((self.filters, self.start_filter), (self.binders, self.start_binder)):
                if actor in actors:
                    virtual_time.outside(self.rng.uniform(0, 3), start)

    def serve(self, pod):
        """The nodes do."""

    async def play(self):
        """The violations."""
        rng, plan, clock = self.rng, self.plan, asyncio.get_running_loop().time
        for number in range(rng.randint(plan.nodes - 1, plan.nodes)):
            self.add_node(f"n{number}", cards=rng.randint(1, plan.most_cards), locked=rng.random() < 0.3)
            self.nodes.append(Node(self, f"n{number}"))
        self.set_quota("team", 9000)
        for _ in range(self.replicas):
            self.start_filter()
        self.start_binder(), self.start_binder()
        self.kube_scheduler = KubeScheduler(self)
        # A full cluster hides bugs, since even a stale ledger then refuses all. So some begin empty and stay roomy.
        submits = rng.choice([1, 3, 5])
        for _ in range(submits // 2):
            self._submit()
        upsets = [self.upset_leader, self.upset_leader, self._upset_anyone, self._upset_a_node, self._upset_the_cluster]
        moves = [self._submit] * submits + [self._end_pod] * 5 + [self._submit_gang] + upsets
        while clock() < plan.seconds:
            await asyncio.sleep(rng.expovariate(1))
            rng.choice(moves)()
        self.faulty = False
        await asyncio.sleep(max(self._last_echo - clock(), 3) + 0.5)
        deadline = clock() + _SECONDS_TO_SETTLE
        while (found := self._unsettled()) and clock() < deadline and not self.violations:  # noqa: ASYNC110
            await asyncio.sleep(4)
        return found

    def _unsettled(self):
        fitting = checker.waiting_though_they_fit(self.cards, self.server.pods, self.memory_quotas)
        stuck = [each for node in self.nodes for each in node.waiting()]
        return self.violations_once_quiet() + [f"{name} fits but waits" for name in fitting] + stuck

    def _share(self):
        count = self.rng.choice([1, 1, 1, self.plan.most_cards])
        return gpu(count, self.rng.choice([3000, 4000, 6000, 6000, 10000]), self.rng.choice([10, 30]))

    def _submit(self, **fields):
        rng = self.rng
        init = rng.choice([[]] * 4 + [[self._share()], [sidecar(gpu(1, 1000, 10))]])
        fields = {"namespace": rng.choice(["default", "default", "team"]), "priority": rng.choice([0, 0, 5]), **fields}
        self.add_pod(self._share(), init=init, **fields)

    def _submit_gang(self):
        gang = {checker.GANG: f"gang{self.server.version}"}
        for _ in range(2):
            self._submit(namespace="default", labels=gang, annotations={checker.GANG_SIZE: "2"})

    def _end_pod(self):
        if not (pods := self.server.pods):
            return
        pods += checker.holding(pods) * 2
        pod, how = self.rng.choice(pods), self.rng.choice(["delete", "recreate", "finish", "terminate"])
        if how in ("delete", "recreate") or not pod["spec"].get("nodeName"):
            self.server.delete("pods", key_of(pod))
            if how == "recreate":
                self._submit(name=pod["metadata"]["name"], namespace=pod["metadata"]["namespace"])
        elif how == "finish":
            self.server.patch("pods", key_of(pod), {"status": {"phase": "Succeeded"}})
        else:
            self.server.terminate(key_of(pod), self.long_delay())

    def upset_leader(self):
        for actor in self.filters:
            if self.faulty and actor.running and actor.replica.leadership.is_leader:
                self._upset_actor(actor)
                if self.rng.random() < 0.5:  # about when a successor begins
                    lease = self.plan.flags["leader_elect_lease_duration"]
                    virtual_time.outside(self._echo(lease + self.rng.uniform(0, 3)), self._submit_two)

    def _submit_two(self):
        self._submit(), self._submit()

    def _upset_anyone(self):
        if actors := [actor for actor in self.filters + self.binders if actor.running]:
            self._upset_actor(self.rng.choice(actors))

    def _upset_a_node(self):
        self.rng.choice(self.nodes).upset()

    def _upset_the_cluster(self):
        self.faults[what := self.rng.choice(["compaction", "scheduler restart", "quota raise"])] += 1
        if what == "compaction":
            self.server.compact()
        elif what == "quota raise":
            self.set_quota("team", self.memory_quotas["team"] + 3000)
        else:
            self.kube_scheduler.kill()
            self.kube_scheduler = KubeScheduler(self)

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
