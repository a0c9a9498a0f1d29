"""Histories without faults, in which many plans for the same cards overlap: reclaim, preemption and moves.

Nothing fails, so for each plan that has evicted, a replica of the waiting pod's workload must start.
"""

import asyncio
from collections import Counter

from hami_lab.queues import queue
from hami_scheduler_filter.control.clock import loop_time
from tests.faults.hard_rules import HOST, allows, neighbours_of
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.replica_sets import ReplicaSets
from tests.faults.world import World, key_of
from tests.support import checker
from tests.support.builders import gpu, with_fields

_CARD = 10_000
_TEAMS = "a", "b", "c"
_SECONDS_AT_REST = 40
_SECONDS_TO_COME_TO_REST = 900
_EVENTS_OF_A_PLAN = "Reclaiming", "Preempting", "Defragmenting"


def _workload_of(name):
    return name.partition("-")[0]


class Crowd(World):
    """Teams deploy more slices than fit, and each pod takes its own time to end."""

    reports_lack_of_cpu = True

    def __init__(self, seed):
        super().__init__(seed)
        rng, self.faults = self.rng, Counter()
        self.filter_flags = {"preemption": "evict", "defrag": rng.choice(["report", "move"]), "defrag_after": 0}
        self.has_hard_rules, self._is_slow, self._cpu_time = rng.random() < 0.4, rng.random() < 0.3, 0.0
        self.workloads, self._last_eviction = ReplicaSets(self), 0
        self._started, self._started_after_an_eviction = set(), set()  # These are the pods' names.
        self.server.seconds_to_end = lambda: rng.uniform(0.1, 8)
        self.server.on_eviction.append(self._note_eviction)

    def cpu_time(self):
        """In some histories the processor is so slow that most searches go on between calls."""
        self._cpu_time += 0.005 * self._is_slow
        return self._cpu_time

    def serve(self, pod):
        self._started.add(name := pod["metadata"]["name"])
        if self.faults["evictions"]:
            self._started_after_an_eviction.add(name)
        super().serve(pod)

    def _note_eviction(self, _):
        self._last_eviction = loop_time()
        self.faults["evictions"] += 1

    async def play(self):
        rng = self.rng
        self._set_the_scene()
        for number in range(rng.randint(3, 5)):
            self._deploy(f"w{number}", rng.choice(_TEAMS), rng.choice([0, number]))
            await asyncio.sleep(rng.choice([0.1, 2, 10]))
        self._last_eviction = loop_time()
        while (rest := self._last_eviction + _SECONDS_AT_REST - loop_time()) > 0:
            if loop_time() > _SECONDS_TO_COME_TO_REST:
                return ["evictions never stop"]
            await asyncio.sleep(rest)
        return [*self.violations, *self._evictions_in_vain(), *self._waiting_though_they_fit()]

    def _set_the_scene(self):
        rng = self.rng
        for name in (f"n{number}" for number in range(rng.randint(1, 3))):
            self.add_node(name, cards := rng.randint(1, 3), _CARD)
            room = {"cpu": str(4 * cards), "memory": "64Gi", "pods": "110"}
            changes = {"metadata": {"labels": {HOST: name}}, "status": {"capacity": room, "allocatable": room}}
            self.server.patch("nodes", ("", name), changes)
        for team in _TEAMS if rng.random() < 0.7 else ():
            cards = [{"guarantee": rng.choice([0, 0, 1]) * len(self.cards) / len(_TEAMS)}]
            self.server.create("queues", queue(team, weight=rng.choice([1, 3]), cards=cards))
        self.start_filter(), self.start_binder()
        self.kube_scheduler = KubeScheduler(self)

    def _deploy(self, name, team, priority):
        rng = self.rng
        container = gpu(rng.choice([1, 1, 1, 2]), rng.choice([1500, 2500, 2500, 4000, 5000, _CARD]))
        if self.has_hard_rules:
            limits = {key: str(amount) for key, amount in container.items()}
            container = with_fields({}, resources={"limits": limits, "requests": {"cpu": rng.choice("112")}})
        replicas, gang = rng.randint(2, 3 * len(self.cards)), {}
        if rng.random() < 0.2:
            replicas = rng.randint(2, 3)
            gang = {"labels": {checker.GANG: name}, "annotations": {checker.GANG_SIZE: str(replicas)}}
        self.workloads.add(name, container, [], namespace=team, priority=priority, **gang)
        self.workloads.scale_up(name, replicas)

    def _evictions_in_vain(self):
        plans = Counter()  # The key is the pod's name.
        for event in self.server.objects["events"].values():
            if event["reason"] in _EVENTS_OF_A_PLAN:
                plans[event["involvedObject"]["name"]] += event["count"]
            elif event["reason"] == "MoveFailed":  # Another plan has evicted a replica that this one counted on.
                plans[event["involvedObject"]["name"]] -= event["count"]
        # A replica that had no plan may have started in another's place.
        spare_starts = Counter(_workload_of(name) for name in self._started_after_an_eviction if name not in plans)
        for name, count in (+plans).items():
            spare_starts[_workload_of(name)] -= count - (name in self._started)
            if spare_starts[_workload_of(name)] < 0:
                yield f"pods were evicted in vain for {name}, which had {count} plans"

    def _waiting_though_they_fit(self):
        pods, used = self.server.pods, Counter()
        for pod in checker.holding(pods):
            for card, peak in checker.peaks(pod).items():
                used[card] += peak.memory
        for pod in (each for each in pods if not self.node_of(each) and checker.GANG not in each["metadata"]["labels"]):
            limits = pod["spec"]["containers"][0]["resources"]["limits"]
            count, memory = int(limits["nvidia.com/gpu"]), int(limits["nvidia.com/gpumem"])
            with_room = Counter(card.partition("-")[0] for card in self.cards if used[card] + memory <= _CARD)
            for node, cards in with_room.items():
                if cards >= count and allows(self.server.node(node), pod, neighbours_of(pod, node, pods)):
                    yield f"{'/'.join(key_of(pod))} fits on {node}, but waits"
