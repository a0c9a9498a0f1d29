"""Takes the calls that only the leader may answer to the leader, whether that is this replica or another."""

import asyncio
from collections.abc import Sequence

import msgspec

from hami_scheduler_filter.api.extender import Extender, Result
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.ha.leadership import Leadership
from hami_sdk.model.objects import Pod
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.service.http import extender_fields
from hami_sdk.service.scheduler_client import SchedulerClient, SchedulerError, Unanswered

_FIND_LEADER_TIMEOUT = 8


class LeaderProxy:
    """Runs a call here if this replica is placing pods, and otherwise forwards it. No call is forwarded twice."""

    def __init__(self, scheduler: Scheduler, extender: Extender, leadership: Leadership) -> None:
        self._scheduler, self._extender, self._leadership = scheduler, extender, leadership

    async def filter(self, pod: Pod, names: Sequence[str], body: bytes) -> Result | msgspec.Raw:
        """Answers a call from kube-scheduler. `body` is the JSON that `pod` and `names` were decoded from."""
        try:
            if leader := await self._remote_leader(forwarded=False):
                # The leader may be of a newer release, which reads fields that our `Pod` lacks.
                original_pod = bytes(extender_fields(body)["pod"])
                reply = await leader.filter(pb.FilterRequest(pod=original_pod, nodes=names))
                return msgspec.Raw(reply.result)
        except SchedulerError as error:
            return Result(error=str(error))
        return self._extender.filter(pod, names)

    async def filter_forwarded(self, pod: Pod, names: Sequence[str]) -> Result:
        """Answers a call that a standby has forwarded."""
        try:
            await self._remote_leader(forwarded=True)
        except Unanswered as error:
            return Result(error=str(error))
        return self._extender.filter(pod, names)

    async def prepare_bind(self, request: pb.ClaimRequest) -> pb.ClaimReply:
        if leader := await self._remote_leader(forwarded=request.forwarded):
            request.forwarded = True
            return await leader.prepare_bind(request)
        return await self._scheduler.prepare_bind(request)

    async def abandon(self, request: pb.AbandonRequest) -> pb.AbandonReply:
        if leader := await self._remote_leader(forwarded=request.forwarded):
            request.forwarded = True
            return await leader.abandon(request)
        return await self._scheduler.abandon(request)

    async def _remote_leader(self, *, forwarded: bool) -> SchedulerClient | None:
        """Returns the leader's client, or None if this replica is placing. A forwarded call never gets a client.

        While no replica is placing, it waits for one. Raises Unanswered.
        """
        clock, leadership = asyncio.get_running_loop().time, self._leadership
        deadline = clock() + _FIND_LEADER_TIMEOUT
        while not leadership.is_placing():
            if leadership.is_leader and leadership.paused_reason:
                raise Unanswered(leadership.paused_reason)
            if leadership.leader:
                if forwarded:  # Two standbys with stale views of the Lease can each take the other for the leader.
                    raise Unanswered("this replica is not the leader")
                if leadership.leader.scheduler.is_connected():
                    return leadership.leader.scheduler
            if clock() >= deadline:
                raise Unanswered("the scheduler filter has no leader yet")
            await self._wait_for_change(deadline - clock())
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
