"""Kills, pauses and restarts. Those of different programs may overlap."""

import asyncio
import itertools
import signal
from collections import Counter, defaultdict

from tests.soak.deployment import LEASE_SECONDS, ROLES

KILL, RESTART, PAUSE, LONG_PAUSE = "kill", "restart", "pause", "pause past the lease"
# A run takes so many from the top, round and round, and shuffles them. So a short one gets the gravest.
_DECK = [
    ("filter-survivor", LONG_PAUSE),
    ("filter-mortal", KILL),
    ("binder-mortal", KILL),
    ("kube-apiserver", KILL),
    ("kube-scheduler", KILL),
    ("webhook-mortal", KILL),
    ("binder-survivor", LONG_PAUSE),
    ("filter-mortal", RESTART),
    ("plugin-mortal", KILL),
    ("agent-mortal", KILL),
    ("kube-apiserver", LONG_PAUSE),
    ("filter-survivor", LONG_PAUSE),
    ("filter-mortal", LONG_PAUSE),
    ("kube-scheduler", LONG_PAUSE),
    ("binder-mortal", RESTART),
    ("filter-survivor", PAUSE),
    ("filter-mortal", KILL),
    ("binder-mortal", KILL),
    ("kube-apiserver", RESTART),
    ("kube-scheduler", RESTART),
    ("webhook-survivor", PAUSE),
    ("webhook-mortal", RESTART),
    ("agent-survivor", PAUSE),
    ("plugin-survivor", PAUSE),
    ("plugin-mortal", RESTART),
    ("agent-mortal", RESTART),
]
_SECONDS_TO_TAKE_UP_WORK = 0.7


def _program_of(target):
    return target.removesuffix("-survivor").removesuffix("-mortal")


PROGRAMS = sorted({_program_of(target) for target, _ in _DECK})


class Upsets:
    def __init__(self, cluster, deployment, judge, rng, count, programs, note):
        self._cluster, self._deployment, self._judge, self._rng, self._note = cluster, deployment, judge, rng, note
        deck = [(target, kind) for target, kind in _DECK if _program_of(target) in programs]
        self.left = rng.sample(list(itertools.islice(itertools.cycle(deck), count)), count)
        self.done = Counter()  # by target and kind
        self.in_progress = {}  # The key is the target, and the value the kind of upset.
        self._busy = defaultdict(asyncio.Lock)  # by program: one replica of each stays well

    async def begin_next(self):
        target, kind = self.left.pop()
        program = _program_of(target)
        await self._busy[program].acquire()
        self._cluster.spawn(self._upset(program, target, kind))

    @property
    def are_over(self):
        return not any(lock.locked() for lock in self._busy.values())

    async def _upset(self, program, target, kind):
        service, relays = self._deployment.services.get(target), self._deployment.relays.get(program, [])
        process = service.process if service else self._cluster.processes[target]
        other = next(name for role in ROLES if (name := f"{program}-{role}") != target)
        for relay in relays:
            relay.steer_to(target)
        await asyncio.sleep(_SECONDS_TO_TAKE_UP_WORK)
        role = ("leading " if self._judge.leader == target else "standby ") if program == "filter" else ""
        self._note(f"{kind}: {role}{target}")
        self.in_progress[target] = kind
        if kind in (PAUSE, LONG_PAUSE):
            process.send(signal.SIGSTOP)
            await asyncio.sleep(self._rng.uniform(0.5, 2))
            if kind == LONG_PAUSE:
                # Callers that stay get their answers, stale by then, when it wakes.
                for relay in (relay for relay in relays if self._rng.random() < 0.6):
                    relay.steer_to(other)
                await asyncio.sleep(LEASE_SECONDS + 1.5)
            process.send(signal.SIGCONT)
        else:
            await (process.kill() if kind == KILL else process.stop())
            for relay in relays:
                relay.steer_to(other)
            await process.start()
            if service:
                await service.ready()
            elif target == "kube-apiserver":
                await self._cluster.api_server_ready()
        self._note(f"{target} is back")
        self.done[role + program, kind] += 1
        await asyncio.sleep(_SECONDS_TO_TAKE_UP_WORK)
        for relay in relays:  # so that the survivors do most of the work
            relay.steer_to(f"{program}-survivor")
        del self.in_progress[target]
        self._busy[program].release()
