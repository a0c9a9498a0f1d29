"""Histories in which two Queues lend and reclaim, and large pods get holds, while everything that can fail does."""

import asyncio
import random

from hami_lab.queues import queue
from hami_scheduler_filter.control.clock import loop_time
from tests.faults.hard_rules import priority_of
from tests.faults.lasting import NoFault
from tests.faults.progress import Progress
from tests.faults.storm import SHORT, Storm
from tests.faults.world import key_of
from tests.soak.fleet import asked_by, gang_of
from tests.support import checker, virtual_time

_SECONDS_AT_REST = 40
_SECONDS_TO_COME_TO_REST = 900
_PLAN = SHORT._replace(most_cards=2, flags=SHORT.flags | {"hold_after": 2})


def namespace_of(pod):
    return pod["metadata"]["namespace"]


class QueueStorm(Storm):
    """One of the two namespaces has a guarantee, and either may have a limit. Half of the pods end by themselves."""

    def __init__(self, seed):
        super().__init__(seed)
        self.plan, self.filter_flags = _PLAN, self.filter_flags | _PLAN.flags
        self.scene = self.scene._replace(vendor="NVIDIA", lasting=NoFault)
        self.progress, self._last_eviction = _QueueProgress(self), 0
        rng = random.Random(f"queues {seed}")
        self.owner, self.guarantee = rng.choice(["default", "team"]), rng.choice([0.5, 1, 2])
        self.limits = {name: rng.choice([None, None, 2, 2.5]) for name in ("default", "team")}
        for name, limit in self.limits.items():
            rule = {"guarantee": self.guarantee * (name == self.owner), "limit": limit}
            spec = {"weight": rng.choice([1, 3]), "cards": [rule], "halfLife": rng.choice(["", "20s"])}
            self.server.create("queues", queue(name, minRuntime=rng.choice(["", "5s"]), **spec))
        self.server.observers.append(self._judge_limit)

    def add_pod(self, *containers, **fields):
        return super().add_pod(*containers, **fields, restartPolicy=self.rng.choice(["Always", "Never"]))

    def cards_held(self, pods, namespace):
        own = (pod for pod in checker.holding(pods) if namespace_of(pod) == namespace)
        return sum(checker.cards_counted(self.cards, pod) for pod in own)

    def _judge_limit(self, kind, old, new):
        if kind == "pods" and old and new and new["spec"].get("nodeName") and not old["spec"].get("nodeName"):
            held, limit = self.cards_held(self.server.pods, namespace_of(new)), self.limits[namespace_of(new)]
            if limit is not None and held > limit + 1e-9:
                self.violations.append(f"queue {namespace_of(new)} holds {held:g} cards, over its limit of {limit}")
            if new["spec"]["restartPolicy"] == "Never":
                virtual_time.outside(self.rng.uniform(5, 40), self._finish, new)

    def _finish(self, pod):
        current = self.server.objects["pods"].get(key_of(pod))
        if current and current["metadata"]["uid"] == pod["metadata"]["uid"] and current["spec"].get("nodeName"):
            if current["status"]["phase"] == "Running" and not self.server.is_down:
                self.server.patch("pods", key_of(pod), {"status": {"phase": "Succeeded"}})
            elif current["status"]["phase"] == "Pending" or self.server.is_down:
                virtual_time.outside(5, self._finish, pod)

    def _note_eviction(self, victim, preemptor=None):
        """Every victim is made again, so reclaim that went back and forth would never come to rest."""
        if not victim["metadata"].get("deletionTimestamp"):
            self._last_eviction = loop_time()
            virtual_time.outside(0.1, self.workload.replace, victim)

    async def play(self):
        found = await super().play()
        deadline = loop_time() + _SECONDS_TO_COME_TO_REST
        while not found and (rest := self._last_eviction + _SECONDS_AT_REST - loop_time()) > 0:
            if loop_time() > deadline:
                return ["evictions never stop"]
            await asyncio.sleep(rest)
        return found or self.violations


class _QueueProgress(Progress):
    def waiting_though_they_fit(self, is_excused):
        waiting = (pod for pod in self._world.server.pods if not pod["spec"].get("nodeName") and not gang_of(pod))
        stuck = [f"{pod['metadata']['name']} could reclaim but waits" for pod in waiting if self._could_reclaim(pod)]
        return super().waiting_though_they_fit(is_excused) + stuck

    def _cards_after(self, members):
        """This is an upper bound on what their queue would hold with them."""
        world, shares = self._world, (share for pod in members for share in asked_by(pod)[1])
        asked = sum(share.count * max(share.memory / 10000, share.cores / 100) for share in shares)
        return asked + world.cards_held(world.server.pods, namespace_of(members[0]))

    def _is_within_quota(self, members):
        limit = self._world.limits[namespace_of(members[0])]
        return super()._is_within_quota(members) and (limit is None or self._cards_after(members) <= limit)

    def _could_preempt(self, pod):
        def stays(other):
            return priority_of(other) >= priority_of(pod) or gang_of(other) or namespace_of(other) != namespace_of(pod)

        return super()._could_preempt(pod) and self._fits_beside(pod, stays)

    def _could_reclaim(self, pod):
        """It is within its guarantee, and the other queue, which has none, holds the cards that it lacks."""
        world = self._world
        if namespace_of(pod) != world.owner or self._cards_after([pod]) > world.guarantee:
            return False
        return self._is_within_quota([pod]) and self._fits_beside(pod, lambda other: namespace_of(other) == world.owner)

    def _fits_beside(self, pod, stays):
        staying = list(filter(stays, self._world.server.pods))
        nodes = (name for _, name in self._world.server.objects["nodes"])
        return any(self._allows(node, [pod]) and self._has_room(node, [pod], staying) for node in nodes)
