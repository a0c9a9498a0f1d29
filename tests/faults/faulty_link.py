"""The network between one of our processes and the API server, in a history."""

import asyncio
import math
from urllib.parse import parse_qs, urlsplit

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import ApiError
from tests.faults.actors import FilterActor
from tests.faults.lasting import BrokenWebhook
from tests.support import virtual_time
from tests.support.api_server import Link


class FaultyLink(Link):
    def __init__(self, world, actor):
        super().__init__(world.server)
        self._world, self._actor, self.cut_off_until, self._cut_off_from = world, actor, 0, ""
        self._stalls = {}  # The keys are what the stalled watches wait for.

    def cut_off(self, seconds, paths):
        """Its watches stall, and its calls to those paths are lost. Its callers still reach it."""
        if self.cut_off_until < math.inf:
            self.cut_off_until, self._cut_off_from = loop_time() + seconds, paths

    def reconnect(self):
        self.cut_off_until = 0
        for stall in self._stalls:
            virtual_time.settle(stall)

    def fate(self, method, path):
        world, rng, writes = self._world, self._world.rng, method != "GET" and "/events" not in path
        if method == "PATCH" and "/pods/" in path:
            namespace, _, name, *part = path.removeprefix("/api/v1/namespaces/").split("/")
            if isinstance(self._actor, FilterActor) and self._actor.replica.leadership.is_leader:
                world.progress.note_write(name)
            if world.webhook_hangs and "".join(part) in world.server.broken_webhooks.get(namespace, ()):
                return None, None
        if self._is_cut_off() and self._cut_off_from in path:
            return None, None
        if world.delays_next_binding and "/binding" in path:
            world.delays_next_binding = False
            return self._long_delay(path), None
        if not world.faulty:
            return 0.001, 0.002
        delay = rng.choice([0.001, 0.002, 0.02, 0.3])
        if writes and world.fault("crash before a write", 0.01):
            world.replace(self._actor)
            return rng.choice([None, delay, self._long_delay(path)]), None
        if world.fault("lost request", 0.02):
            return None, None
        if world.fault("lost reply", 0.03):
            return delay, None
        grants = "/binding" in path or ("/resourceclaims/" in path and "/status" in path)
        if writes and world.fault("late write", 0.25 if grants else 0.02):
            if grants and rng.random() < 0.5:  # the worst moment
                virtual_time.outside(rng.uniform(0, 1), world.upset_leader)
            return self._long_delay(path), None
        return delay, delay + rng.choice([0.001, 0.001, 0.1])

    def _long_delay(self, path):
        """A request may outlive its `timeout`, as if the network held it, unless its pod may take no write."""
        delay, timeout = self._world.long_delay(), parse_qs(urlsplit(path).query).get("timeout")
        if timeout and self._world.scene.lasting is BrokenWebhook and "/team/" in path:
            return min(delay, float(timeout[0].removesuffix("s")))
        return delay

    def applied(self, method, path):
        if method != "GET" and "/events" not in path and self._world.fault("crash after a write", 0.01):
            self._world.replace(self._actor)

    async def hiccup(self):
        if self._is_cut_off():
            if self._cut_off_from == "/pods?":
                raise ApiError(0, "connection reset")
            await self._stall(self.cut_off_until - loop_time())
        if self._world.fault("stale watch", 0.03):
            await self._stall(self._world.rng.choice([0.5, self._world.long_delay()]))
        if self._world.fault("dropped watch", 0.03):
            raise ApiError(0, "connection reset")

    async def before_reset(self):
        if self._world.fault("watch outlives its server", 0.3):
            await self._stall(self._world.long_delay())

    def repeats(self):
        return self._world.fault("replayed watch event", 0.03)

    async def _stall(self, seconds):
        stall = asyncio.Future() if seconds == math.inf else virtual_time.news_after(seconds)
        self._stalls[stall] = None
        try:
            await stall
        finally:
            del self._stalls[stall]

    def _is_cut_off(self):
        return loop_time() < self.cut_off_until
