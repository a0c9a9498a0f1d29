"""Cambricon's lock is a bare time, so nothing in it says whose it is."""

import asyncio

from hami_binder.locks import LockContention, NodeLocks
from hami_sdk.kube.watch import Ref
from tests.support.api_server import ApiServer, Link
from tests.support.builders import node_json
from tests.support.virtual_time import simulated, wall_clock

LOCK = "cambricon.com/dsmlu.lock"


class Bind:
    """In a binder of its own."""

    def __init__(self, server, pod):
        self.locks = NodeLocks(Link(server), wall_clock, expiry=300, timeout=28)
        self.pod, self.held = Ref("default", pod, pod), {}

    async def takes(self):
        try:
            async with self.locks.queue_for("n1", self.pod) as deadline:
                await self.locks.take("n1", self.pod, [LOCK], self.held, deadline)
        except LockContention:
            return False
        return True

    async def fails(self):
        await self.locks.release("n1", self.held)


def server_with(annotations):
    (server := ApiServer()).create("nodes", node_json("n1", {}, annotations))
    return server


@simulated
async def test_of_two_binds_at_one_moment_only_one_sets_it_and_only_that_one_removes_it():
    server = server_with({})
    winner, loser = Bind(server, "a"), Bind(server, "b")
    assert await asyncio.gather(winner.takes(), loser.takes()) == [True, False]
    await loser.fails()
    assert LOCK in server.node("n1")["metadata"]["annotations"]
    await winner.fails()
    assert LOCK not in server.node("n1")["metadata"]["annotations"]


@simulated
async def test_a_bind_that_fails_after_its_lock_expired_leaves_its_successors_alone():
    server = server_with({})
    slow, successor = Bind(server, "a"), Bind(server, "b")
    assert await slow.takes()
    await asyncio.sleep(121)
    assert await successor.takes()
    await slow.fails()
    assert server.node("n1")["metadata"]["annotations"] == successor.held


@simulated
async def test_an_unreadable_one_counts_as_expired():
    assert await Bind(server_with({LOCK: "garbage"}), "a").takes()
