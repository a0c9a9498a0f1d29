"""One history of moves: replicas are moved for large pods and for drains, while everything that can fail does."""

import asyncio

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import ApiError
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.lasting import NoFault
from tests.faults.replica_sets import ReplicaSets
from tests.faults.storm import SHORT, Storm
from tests.faults.world import key_of
from tests.support.builders import gpu

_CARD = 10_000
_SECONDS_OF_FAULTS = 25
_SECONDS_TO_SETTLE = 1500  # A move has ten minutes, and a pod whose plan has failed waits for ten more.


class Shuffle(Storm):
    """Each card starts with one replica. Other pods come to take whatever room is not held."""

    def __init__(self, seed):
        super().__init__(seed)
        self.plan, self.scene = SHORT, self.scene._replace(lasting=NoFault, preemption="report")
        self.filter_flags |= SHORT.flags | {
            "defrag": "move",
            "defrag_after": 0,
            "move_cooling_off": 0,
            "preemption": "report",
        }
        self.workloads, self._sizes = ReplicaSets(self), {}

    async def play(self):
        rng = self.rng
        self._set_the_scene()
        self._add_large_pod()
        upsets = [self.upset_leader, self.upset_leader, self._upset_anyone, self._upset_the_cluster]
        while loop_time() < _SECONDS_OF_FAULTS:
            await asyncio.sleep(rng.expovariate(0.7))
            rng.choice([*upsets, self._add_large_pod, self._add_small_pod, self._end_a_bare_pod, self._drain])()
        self.faulty = False
        await asyncio.sleep(max(self._last_echo - loop_time(), 3) + 0.5)
        deadline = loop_time() + _SECONDS_TO_SETTLE
        while (found := self._unsettled()) and loop_time() < deadline and not self.violations:  # noqa: ASYNC110
            await asyncio.sleep(4)
        self.faults["pods moved"] = len(self.workloads.evicted)
        return found

    def _set_the_scene(self):
        rng = self.rng
        for number in range(2):
            self.add_node(f"n{number}", rng.randint(2, 3), _CARD)
        cards = rng.sample(sorted(self.cards), len(self.cards))
        for name, own in {"web": cards[:2], "api": cards[2:]}.items():
            memory, self._sizes[name] = rng.choice([2000, 3000, 5000]), len(own)
            grants = [(card.partition("-")[0], f"{card},NVIDIA,{memory},0:;") for card in own]
            self.workloads.add(name, gpu(1, memory), grants, min_available=rng.choice([None, len(own) - 1]))
        self.workloads.seconds_to_start, self.workloads.seconds_to_replace = rng.choice([1, 4]), rng.choice([0.05, 4])
        self.server.on_eviction.append(self._note_eviction)
        for _ in range(self.scene.replicas):
            self.start_filter()
        self.start_binder(), self.start_binder()
        self.kube_scheduler = KubeScheduler(self)

    def _submit_two(self):
        self._add_small_pod()

    def _add_large_pod(self):
        self.add_pod(gpu(self.rng.randint(1, 2), _CARD))

    def _add_small_pod(self):
        self.add_pod(gpu(1, self.rng.choice([3000, 5000])))

    def _end_a_bare_pod(self):
        if bare := [pod for pod in self.server.pods if "ownerReferences" not in pod["metadata"]]:
            self.server.delete("pods", key_of(self.rng.choice(bare)))

    def _drain(self):
        """Only one card is ever cordoned, since a cordon may take a destination away."""
        node, card = "n0", "n0-0"
        if self.workloads.evicted and "hami.io/device-cordon" not in self.server.node(node)["metadata"]["annotations"]:
            return
        self.server.patch("nodes", ("", node), {"metadata": {"annotations": {"hami.io/device-cordon": card}}})

        async def ask(vacater):
            await asyncio.sleep(0.5)
            try:
                await vacater.drain(node, [card], apply=True)
            except ApiError:
                self.faults["drain refused"] += 1

        for actor in self.filters:
            if actor.running and actor.replica.leadership.is_placing():
                actor.keep_running(ask(actor.replica.vacater))

    def _note_eviction(self, victim, preemptor=None):
        if "ownerReferences" not in victim["metadata"]:
            self.violations.append(f"the bare pod {victim['metadata']['name']} was evicted")

    def _unsettled(self):
        found = [each for each in self.violations_once_quiet() if "remembers" not in each]
        for name, size in self._sizes.items():
            if (fewest := self.workloads.fewest_ready.get(name, size)) < size - 1:
                self.violations.append(f"{name} was down to {fewest} of {size} Ready replicas")
            if (ready := self.workloads.ready(name)) != size:
                found.append(f"{name} has lost its place: {ready} of {size} replicas are Ready")
        for actor in (each for each in self.filters if each.alive and each.replica.mover.tracker.by_pod):
            found.append(f"{actor.name} has moves that do not end")
        return found + self.violations
