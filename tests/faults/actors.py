"""The real filter and binder as simulated processes, and the calls between them."""

import asyncio
import copy
from functools import cache, partial

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry

from hami_binder.binder import Binder
from hami_binder.locks import NodeLocks
from hami_scheduler_filter.api.extender import Result
from hami_scheduler_filter.api.filter_verb import decode_filter_call
from hami_scheduler_filter.api.leader_proxy import decode_preempt_call
from hami_scheduler_filter.api.preempt_verb import decode_proposal
from hami_scheduler_filter.replica import Replica
from hami_scheduler_filter.settings import FilterSettings
from hami_sdk.config.sections import DeviceConfig, NvidiaSection
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.model.errors import HamiError
from hami_sdk.proto.scheduler_pb2 import FilterReply, PreemptReply
from hami_sdk.service.http import decode_pod
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import Refused, Unanswered
from hami_sdk.vendors.registry import Vendors
from tests.support.virtual_time import Process, news_after, outside, settle

VENDORS = Vendors(DeviceConfig(nvidia=NvidiaSection()))
_TIMES = CallLatency(CollectorRegistry())


@cache
def _settings(**flags):
    return FilterSettings(**flags)


class Actor(Process):
    def __init__(self, world, name):
        super().__init__(name)
        self.world, self.clock_offset, self.tick = world, 0, world.tick
        self.link, self.outbox = world.link_for(self), Outbox()
        self.events = Events(self.link, self.outbox, "hami-scheduler", self.now)
        self.keep_running(self.outbox.run())

    def now(self):
        return self.world.now() + self.clock_offset

    def keep_running(self, work):
        self.spawn(work).add_done_callback(self.world.note_crash)


class FilterActor(Actor):
    def __init__(self, world, name, **flags):
        super().__init__(world, name)
        settings = _settings(**flags).model_copy(update={"pod_name": name, "advertise_address": name})
        parts = {"api": self.link, "outbox": self.outbox, "events": self.events, "times": _TIMES, "now": self.now}
        self.replica = Replica(settings, world.vendors, connect=partial(Peer, world), cpu_time=world.cpu_time, **parts)
        self.stopping = False
        for work in self.replica.background_tasks():
            self.keep_running(work)

    @property
    def ready(self):
        return self.alive and not self.stopping and self.replica.why_not_ready() is None

    async def stop_gracefully(self):
        self.stopping = True
        await self.spawn(self.replica.leadership.resign())
        self.kill()


class BinderActor(Actor):
    def __init__(self, world, name):
        super().__init__(world, name)
        locks = NodeLocks(self.link, self.now, expiry=300, timeout=28)
        client = FilterClient(world, keeps_connection=world.keeps_connections)
        self.binder = Binder(self.link, client, locks, self.outbox, self.events)


def _serve(world, actor, work):
    task = actor.spawn(work)
    task.add_done_callback(
        lambda done: done.cancelled() or isinstance(done.exception(), HamiError) or world.note_crash(done)
    )
    return task


async def remote_call(world, actor, work, seconds):
    """As over gRPC or HTTP: the caller may give up while the callee goes on, and an answer can be lost."""
    task, over = _serve(world, actor, work), news_after(seconds)
    wake = partial(settle, over)
    task.add_done_callback(wake), actor.death.add_done_callback(wake)
    await over
    actor.death.remove_done_callback(wake)
    if not task.done() or not actor.alive or world.fault("lost answer", 0.03):
        if world.rng.random() < 0.5:  # gRPC cancels its handlers; aiohttp does not
            task.cancel()
        raise Unanswered(f"no answer from {actor.name}")
    try:
        return task.result()
    except Refused:
        raise
    except HamiError as error:
        raise Unanswered(str(error)) from error


class FilterClient:
    """To one replica, or like a Service to any that is ready. A connection that is kept outlasts readiness."""

    def __init__(self, world, address=None, *, keeps_connection=False):
        self._world, self._address, self._keeps_connection = world, address, keeps_connection
        self.connected_to = None

    def _reachable(self):
        filters = self._world.filters
        return [f for f in filters if (f.alive and f.name == self._address) or (f.ready and self._address is None)]

    def is_connected(self):
        return bool(self._reachable())

    async def wait_for_connection_change(self):
        await news_after(0.1)  # A real channel tries to connect this often.

    async def _connect(self):
        if self._keeps_connection and self.connected_to and self.connected_to.alive:
            return self.connected_to
        for _ in range(20):
            if reachable := self._reachable():
                self.connected_to = self._world.rng.choice(reachable)
                return self.connected_to
            await asyncio.sleep(0.5)
        raise Unanswered("no filter is ready")

    async def _call(self, method, request, seconds=10):
        actor = await self._connect()
        try:
            return await remote_call(self._world, actor, method(actor.replica, request), seconds)
        except Unanswered:
            self.connected_to = None
            raise

    async def _post(self, answer):
        """Returns the JSON of a reply over HTTP, or None for a status of failure."""

        async def serve(replica, _):
            try:
                reply = msgspec.json.encode(await answer(replica))
            except web.HTTPException:
                reply = None
            return reply, replica.leader_proxy.callers_should_leave

        reply, closes_connection = await self._call(serve, None, 30)
        if closes_connection:
            self.connected_to = None
        return reply

    async def prepare_bind(self, request):
        if self._world.fault("repeated call", 0.03):  # an earlier attempt that is still on its way
            outside(self._world.long_delay(), self._echo, "prepare_bind", copy.copy(request))
        return await self._call(lambda replica, r: replica.leader_proxy.prepare_bind(r), copy.copy(request))

    async def abandon(self, request):
        if self._world.fault("repeated call", 0.1):
            outside(self._world.long_delay(), self._echo, "abandon", copy.copy(request))
        return await self._call(lambda replica, r: replica.leader_proxy.abandon(r), copy.copy(request))

    def _echo(self, method, request):
        for actor in self._reachable()[:1]:
            _serve(self._world, actor, getattr(actor.replica.leader_proxy, method)(request))

    async def filter(self, request):
        def forwarded(replica, request):
            return replica.leader_proxy.filter_forwarded(decode_pod(request.pod), list(request.nodes))

        return FilterReply(result=msgspec.json.encode(await self._call(forwarded, request)))

    async def preempt(self, request):
        def forwarded(replica, request):
            return replica.leader_proxy.preempt_forwarded(decode_proposal(request.arguments))

        return PreemptReply(result=msgspec.json.encode(await self._call(forwarded, request)))

    async def post_filter(self, pod, nodes):
        call = decode_filter_call(msgspec.json.encode({"Pod": pod, "NodeNames": nodes}))
        return msgspec.json.decode(await self._post(lambda replica: replica.filter_verb.answer(call)), type=Result)

    async def post_preempt(self, pod, victims):
        """Takes and returns the UIDs of the victims on each node."""
        proposed = {node: {"Pods": [{"UID": uid} for uid in uids]} for node, uids in victims.items()}
        call = decode_preempt_call(msgspec.json.encode({"Pod": pod, "NodeNameToMetaVictims": proposed}))
        if (reply := await self._post(lambda replica: replica.leader_proxy.preempt(call))) is None:
            raise Unanswered("the extender answered with a status of failure")
        answer = msgspec.json.decode(reply)["NodeNameToMetaVictims"]
        return {node: [victim["UID"] for victim in each["Pods"]] for node, each in answer.items()}


class Peer:
    def __init__(self, world, address):
        self.address, self.scheduler = address, FilterClient(world, address)

    async def close(self):
        pass
