"""Takes the calls that only the leader may answer to the leader, whether that is this replica or another."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from hami_scheduler_filter.api.extender import Extender, Result
from hami_scheduler_filter.api.preempt_verb import Proposal, decode_proposal
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.ha.leadership import Leadership
from hami_sdk.model.objects import Pod
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.service.http import extender_fields
from hami_sdk.service.scheduler_client import SchedulerClient, SchedulerError, Unanswered

T = TypeVar("T")
# If a replica has had no leader to send calls to for longer than an election takes, the fault may be its own.
_MAX_SECONDS_WITHOUT_LEADER = 20
_BIND_WAIT = 8  # Binds run side by side, so each can wait for a leader for most of the binder's timeout.


class PreemptCall(NamedTuple):
    """A decoded call, with its original body for a standby to forward."""

    proposal: Proposal
    body: bytes


def decode_preempt_call(body: bytes) -> PreemptCall:
    return PreemptCall(decode_proposal(body), body)


class LeaderProxy:
    """Runs a call here if this replica is placing pods, and otherwise forwards it. No call is forwarded twice."""

    def __init__(
        self,
        scheduler: Scheduler,
        extender: Extender,
        answer_proposal: Callable[[Proposal], Awaitable[object]],
        leadership: Leadership,
        wait: float,
    ) -> None:
        """While there is no leader, a call from kube-scheduler waits for one for `wait` seconds."""
        self._scheduler, self._extender, self._answer_proposal = scheduler, extender, answer_proposal
        self._leadership, self._wait = leadership, wait
        self._leaderless_since = math.inf
        self.on_failed_bind: list[Callable[[str], None]] = []  # On the leader, these get the pod's UID.

    @property
    def callers_should_leave(self) -> bool:
        """True if a caller that keeps its connection would do better with another replica."""
        return self._leadership.is_cut_off or loop_time() - self._leaderless_since > _MAX_SECONDS_WITHOUT_LEADER

    async def filter(self, pod: Pod, names: Sequence[str], body: bytes) -> Result | msgspec.Raw:
        """Answers a call from kube-scheduler. `body` is the JSON that `pod` and `names` were decoded from."""

        async def forward(leader: SchedulerClient) -> msgspec.Raw:
            # The leader may be of a newer release, which reads fields that our `Pod` lacks.
            original_pod = bytes(extender_fields(body)["pod"])
            return msgspec.Raw((await leader.filter(pb.FilterRequest(pod=original_pod, nodes=names))).result)

        try:
            reply = await self._ask_leader(forward, self._wait)
        except SchedulerError as error:
            return Result(error=str(error))
        return self._extender.filter(pod, names) if reply is None else reply

    async def filter_forwarded(self, pod: Pod, names: Sequence[str]) -> Result:
        """Answers a call that a standby has forwarded."""
        try:
            await self._remote_leader(self._wait, forwarded=True)
        except Unanswered as error:
            return Result(error=str(error))
        return self._extender.filter(pod, names)

    async def preempt(self, call: PreemptCall) -> object:
        """Answers kube-scheduler's proposal of victims. Only the leader knows which cards are reserved."""
        request = pb.PreemptRequest(arguments=call.body)
        try:
            reply = await self._ask_leader(lambda leader: leader.preempt(request), self._wait)
        except SchedulerError as error:
            # kube-scheduler tries a pod again after an error, whereas "no node" would leave it unschedulable.
            raise web.HTTPServiceUnavailable(text=str(error)) from error
        return await self._answer_proposal(call.proposal) if reply is None else msgspec.Raw(reply.result)

    async def preempt_forwarded(self, proposal: Proposal) -> object:
        """Answers a proposal that a standby has forwarded. Raises Unanswered."""
        await self._remote_leader(self._wait, forwarded=True)
        return await self._answer_proposal(proposal)

    async def prepare_bind(self, request: pb.ClaimRequest) -> pb.ClaimReply:
        was_forwarded, request.forwarded = request.forwarded, True
        reply = await self._ask_leader(lambda leader: leader.prepare_bind(request), _BIND_WAIT, forwarded=was_forwarded)
        return await self._scheduler.prepare_bind(request) if reply is None else reply

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply:
        was_forwarded, request.forwarded = request.forwarded, True
        reply = await self._ask_leader(lambda leader: leader.abandon(request), _BIND_WAIT, forwarded=was_forwarded)
        if reply is None:
            reply = await self._scheduler.abandon(request)
            for listener in () if reply.bound_to else self.on_failed_bind:
                listener(request.pod.uid)
        return reply

    async def _ask_leader(
        self, call: Callable[[SchedulerClient], Awaitable[T]], wait: float, *, forwarded: bool = False
    ) -> T | None:
        """Returns another replica's answer, or None if this one is placing. Raises SchedulerError."""
        try:
            leader = await self._remote_leader(wait, forwarded=forwarded)
            reply = None if leader is None else await call(leader)
        except Unanswered:
            self._leaderless_since = min(self._leaderless_since, loop_time())
            raise
        self._leaderless_since = math.inf
        return reply

    async def _remote_leader(self, wait: float, *, forwarded: bool) -> SchedulerClient | None:
        """Returns the leader's client, or None if this replica is placing. A forwarded call never gets a client.

        While no replica is placing, it waits for one. Raises Unanswered.
        """
        leadership, deadline = self._leadership, loop_time() + wait
        while not leadership.is_placing():
            if leadership.is_leader and leadership.paused_reason:
                raise Unanswered(leadership.paused_reason)
            if leadership.leader:
                if forwarded:  # Two standbys with stale views of the Lease can each take the other for the leader.
                    raise Unanswered("this replica is not the leader")
                if leadership.leader.scheduler.is_connected():
                    return leadership.leader.scheduler
            if leadership.is_cut_off:
                raise Unanswered("this replica of the scheduler filter cannot reach the API server")
            if loop_time() >= deadline:
                why = "is reading the cluster again" if leadership.is_leader else "has no leader yet"
                raise Unanswered(f"the scheduler filter {why}")
            await self._wait_for_change(deadline - loop_time())
        return None

    async def _wait_for_change(self, timeout: float) -> None:
        """Waits until the leadership changes, or the connection to the leader does."""
        changes = [asyncio.create_task(self._leadership.changes.wait())]
        if leader := self._leadership.leader:
            changes.append(asyncio.create_task(leader.scheduler.wait_for_connection_change()))
        try:
            await asyncio.wait(changes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for change in changes:
                change.cancel()
