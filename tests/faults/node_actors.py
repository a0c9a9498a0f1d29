"""The real node agent as a simulated process, the plugin kit's real Allocate, and the calls between them."""

import asyncio
from bisect import bisect_right
from functools import cache, partial
from urllib.parse import parse_qs

import grpc
from prometheus_client import CollectorRegistry

from hami_node_agent.allocation.pod_resolver import KubeletSnapshot
from hami_node_agent.app import NodeAgent
from hami_node_agent.settings import AgentSettings
from hami_sdk.plugin.allocator import Allocator
from hami_sdk.plugin.driver import Allocation, Offer, Reply
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.service.measures import CallLatency
from tests.faults.actors import VENDORS, Actor
from tests.faults.node_kubelet import GPU
from tests.support.virtual_time import news_after, outside, settle

OFFER = Offer(GPU, "", (), "NVIDIA")
_TIMES = CallLatency(CollectorRegistry())


class Selection:
    """The API server as field selectors show it: one node and its pods."""

    def __init__(self, server, name):
        self._server, self._news = server, {"pods": asyncio.Event(), "nodes": asyncio.Event()}
        self.objects = {"pods": {}, "nodes": {name: server.node(name)}}
        self._history = {"pods": [], "nodes": []}

    def record(self, kind, key, old, new):
        version = self._server.version
        if new:
            self.objects[kind][key] = new
        else:
            del self.objects[kind][key]
        item = new or {**old, "metadata": {**old["metadata"], "resourceVersion": str(version)}}
        self._history[kind].append((version, {"type": "MODIFIED" if new else "DELETED", "object": item}))
        self._news[kind].set()
        self._news[kind] = asyncio.Event()

    def handle(self, method, url, body):
        if "fieldSelector" not in url:
            return self._server.handle(method, url, body)
        items = list(self.objects[_kind(url)].values())
        return {"metadata": {"resourceVersion": str(self._server.version)}, "items": items}

    async def watch(self, url):
        kind, version = _kind(url), int(parse_qs(url)["resourceVersion"][0])
        if version < self._server.oldest_watchable:
            yield {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
            return
        history = self._history[kind]
        seen = bisect_right(history, version, key=lambda entry: entry[0])
        while True:
            if seen == len(history):
                await self._news[kind].wait()
            yield history[seen][1]
            seen += 1


def _kind(url):
    return url.partition("?")[0].rpartition("/")[2]


@cache
def _settings(node):
    return AgentSettings(NODE_NAME=node)


def build_agent(actor, node, read_snapshot):
    """The agent as its service wires it, on the actor's simulated link to the API server."""
    parts = {"api": actor.link, "events": actor.events, "times": _TIMES, "read_snapshot": read_snapshot}
    return NodeAgent(_settings(node), VENDORS, **parts)


class Agent(Actor):
    """Without its publisher: the world keeps the inventory. After `kill` another takes its place."""

    def __init__(self, world, plugin):
        super().__init__(world, f"agent of {plugin.node}")
        self._plugin, self.link.server, self.tick = plugin, plugin.selection, 0
        agent = build_agent(self, plugin.node, self._read_snapshot)
        self.service = agent.plugin_service
        for work in agent.allocation_tasks():
            self.keep_running(work)
        agent.registry.update(plugin, plugin.report)

    async def _read_snapshot(self, resource, count):
        kubelet = self._plugin.kubelet
        return KubeletSnapshot(kubelet.pod_resources(), kubelet.checkpoint, resource, count)

    def kill(self):
        if self.alive:
            super().kill()
            self._plugin.has_agent.clear()
            outside(self.world.rng.choice([0.1, 1, 4, 22]), self._plugin.start_agent)


class Plugin:
    """Stands where the kit's `Allocator` has its driver, its stub and the servicer's context."""

    def __init__(self, world, node, selection, kubelet):
        self._world, self.node, self.selection, self.kubelet = world, node, selection, kubelet
        cards = world.server.node(node)["metadata"]["annotations"]["hami.io/node-nvidia-register"]
        self.report = wire.Report(inventories=[wire.Inventory(word=OFFER.word, cards=cards)])
        self.allocator, self.has_agent = Allocator(self, self._in_thread, self, 20), asyncio.Event()
        self.start_agent()

    def start_agent(self):
        self.agent = Agent(self._world, self)
        self.has_agent.set()

    def allocate(self, tenant, node):
        if self._world.fault("driver error", 0.01):
            raise OSError("no space left on device")
        shares = "".join(f"{s.card},NVIDIA,{s.memory},{s.cores}:" for s in tenant.shares)
        return Allocation(Reply(envs={"FOLDER": tenant.folder_name, "SHARES": shares}))

    async def _in_thread(self, method, *arguments):
        if self._world.fault("slow driver", 0.05):
            await asyncio.sleep(self._world.rng.choice([0.1, 2]))
        return method(*arguments)

    async def Grant(self, request, wait_for_ready=False, timeout=None):
        if wait_for_ready:
            await self.has_agent.wait()
        return await self._call(self.agent.service.Grant, request, timeout)

    async def Settle(self, request, metadata):
        return await self._call(self.agent.service.Settle, request, None)

    async def _call(self, method, request, timeout):
        agent, over = self.agent, news_after(timeout) if timeout else asyncio.Future()
        handler, wake = agent.spawn(method(request, self)), partial(settle, over)
        handler.add_done_callback(wake), agent.death.add_done_callback(wake)
        try:
            await over
            if handler.done() and agent.alive:
                return handler.result()
            raise _failure(grpc.StatusCode.DEADLINE_EXCEEDED if agent.alive else grpc.StatusCode.UNAVAILABLE)
        finally:
            agent.death.remove_done_callback(wake)
            handler.cancel()

    async def abort(self, code, details):
        raise _failure(code, details)

    def invocation_metadata(self):
        return ()


def _failure(code, details=""):
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)
