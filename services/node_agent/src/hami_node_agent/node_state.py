"""This node and its pods, as the API server last showed them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from hami_sdk.engine.grants import read_slots
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node, Object, Pod
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.vendors.registry import Vendors

Pods = Mapping[str, Pod]  # by UID
_SECONDS_THE_KUBELET_MAY_LAG = 60
_SECONDS_TO_CATCH_UP = 0.2


def _is_news(item: Object, known: Object, watch: Watch[Any]) -> bool:
    """Our own writes reach us before the watch does. A list is always the truth, even of a restored cluster."""
    version, before = int(item.metadata.resource_version or 0), int(known.metadata.resource_version or 0)
    return version > before or (version < before and not watch.version)


class NodeState:
    """Watches this node and its pods."""

    def __init__(self, api: Api, name: str, vendors: Vendors) -> None:
        self.name, self._api, self._vendors = name, api, vendors
        self.node = Node()
        self._pods: dict[str, Pod] = {}
        self._departed: dict[str, tuple[float, Pod]] = {}  # each with when to forget it
        self._has_listed = False
        self._slots: dict[str, tuple[Pod, list[Tenant]]] = {}
        self._changed = asyncio.Event()
        self.watches = (
            Watch(api, path_of("pods"), Pod, self._put_pod, self._drop_pod, fieldSelector=f"spec.nodeName={name}"),
            Watch(api, path_of("nodes"), Node, self._put_node, self._drop_node, fieldSelector=f"metadata.name={name}"),
        )

    def why_not_ready(self) -> str | None:
        self._has_listed |= all(watch.synced.is_set() for watch in self.watches)
        if not self._has_listed:
            return "waiting for the API server"
        return None if self.node.metadata.name else f"there is no node {self.name}"

    # Change

    def announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def next_change(self) -> asyncio.Event:
        """Take it before looking, and wait on it afterwards, so that no change is missed."""
        return self._changed

    async def until(self, holds: Callable[[], object], seconds: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds():
                    await wait_for(self._changed, 0.25)  # it may also depend on time
                return True
        return False

    # The node

    async def annotate_node(self, annotations: Mapping[str, str | None], **preconditions: str) -> None:
        written = await self._api.annotate(path_of("nodes", name=self.name), annotations, **preconditions)
        self._put_node(msgspec.json.decode(written, type=Node))

    def _put_node(self, node: Node) -> None:
        if _is_news(node, self.node, self.watches[1]):
            self.node = node
            self.announce()

    def _drop_node(self, _: Ref) -> None:
        self.node = Node()

    # Pods

    def pods(self) -> Pods:
        """Not a copy. It includes our own writes, even if the watch is behind."""
        return self._pods

    def departed(self) -> Pods:
        """Pods that were deleted before the kubelet reported on them, oldest first. It may still come to admit them."""
        now = asyncio.get_running_loop().time()
        self._departed = {uid: entry for uid, entry in self._departed.items() if entry[0] > now}
        return {uid: pod for uid, (_, pod) in self._departed.items()}

    def forget(self, uid: str) -> None:
        self._departed.pop(uid, None)

    async def reread_pods(self) -> None:
        await self.watches[0].relist()

    async def catch_up(self, written: Pod) -> None:
        """Returns once the pods are known as they were at that write, or later."""
        watch, version = self.watches[0], int(written.metadata.resource_version)
        if not await self.until(lambda: int(watch.version or 0) >= version, _SECONDS_TO_CATCH_UP):
            await self.reread_pods()

    async def annotate_pod(self, pod: Pod, annotations: Mapping[str, str], labels: Mapping[str, str]) -> Pod:
        meta = pod.metadata
        path = path_of("pods", meta.namespace, meta.name)
        written = await self._api.annotate(path, annotations, uid=meta.uid, labels=labels)
        pod = msgspec.json.decode(written, type=Pod)
        if meta.uid in self._pods:
            self._put_pod(pod)
        return pod

    def _put_pod(self, pod: Pod) -> None:
        known = self._pods.get(pod.metadata.uid)
        if known is None or _is_news(pod, known, self.watches[0]):
            self._pods[pod.metadata.uid] = pod
        self.announce()  # even the echo of our own write, which shows how far the watch has come

    def _drop_pod(self, ref: Ref) -> None:
        if (pod := self._pods.pop(ref.uid, None)) and not pod.status.start_time:
            self.departed()  # so that they cannot pile up on a node with no calls
            self._departed[ref.uid] = asyncio.get_running_loop().time() + _SECONDS_THE_KUBELET_MAY_LAG, pod
        self.announce()

    def view(self) -> NodeView:
        live = {uid: pod for uid, pod in self._pods.items() if not pod.finished}
        grant_keys, known, self._slots = self._vendors.by_allocated_key.keys(), self._slots, {}
        for uid, pod in live.items():
            if uid in known and known[uid][0] is pod:
                self._slots[uid] = known[uid]
            elif not grant_keys.isdisjoint(pod.metadata.annotations):
                self._slots[uid] = pod, list(self._tenants(pod))
        holders = [pod for pod, _ in self._slots.values()]
        tenants = [tenant for _, own in self._slots.values() for tenant in own]
        system = self.node.status.node_info
        runtime = system.container_runtime_version if system else ""
        return NodeView(self.name, self.node.metadata.labels, frozenset(live), holders, tenants, runtime)

    def _tenants(self, pod: Pod) -> Iterator[Tenant]:
        for key in sorted(self._vendors.by_allocated_key.keys() & pod.metadata.annotations.keys()):
            vendor = self._vendors.by_allocated_key[key]
            with suppress(WireError):
                for position, shares in read_slots(pod, vendor).items():
                    if position < len(pod.containers):
                        yield Tenant(pod, vendor.word, position, shares)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
