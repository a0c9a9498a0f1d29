"""This node and its pods, as the API server last showed them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from hami_sdk.engine.grants import read_slots
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.claims import claim_name
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node, Object, Pod
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.claims import claim_folder, read_claim_uses

PodsByUid = Mapping[str, Pod]
_MAX_KUBELET_LAG_SECONDS = 60
_CATCH_UP_TIMEOUT = 0.2
_RECHECK_INTERVAL = 0.25


class _DeletedPod(NamedTuple):
    pod: Pod
    expires_at: float


class _DecodedGrants(NamedTuple):
    pod: Pod
    tenants: list[Tenant]


class NodeCache:
    """Watches this node and its pods, and wakes the components that wait for a change."""

    def __init__(self, api: Api, node_name: str, vendors: Vendors) -> None:
        self.node_name, self._api, self._vendors = node_name, api, vendors
        self._grant_keys = {*vendors.by_allocated_key, keys.CLAIM_SHARES}
        self.node = Node()
        self._pods: dict[str, Pod] = {}
        self._deleted: dict[str, _DeletedPod] = {}
        self._decoded: dict[str, _DecodedGrants] = {}
        self._has_synced = False
        self._changed = asyncio.Event()
        self.pod_watch = Watch(
            api, path_of("pods"), Pod, self._put_pod, self._drop_pod, fieldSelector=f"spec.nodeName={node_name}"
        )
        self.node_watch = Watch(
            api, path_of("nodes"), Node, self._put_node, self._drop_node, fieldSelector=f"metadata.name={node_name}"
        )

    def why_not_ready(self) -> str | None:
        if self.pod_watch.synced.is_set() and self.node_watch.synced.is_set():
            self._has_synced = True
        if not self._has_synced:
            return "waiting for the API server"
        return None if self.node.metadata.name else f"there is no node {self.node_name}"

    # Waiting for changes

    def notify(self) -> None:
        """Wakes all who wait. Other components call it too, when their own state changes."""
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def next_change(self) -> asyncio.Event:
        """Take this event before reading the cache, and wait on it afterwards, so that no change is missed."""
        return self._changed

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits for the condition to hold. Returns False if it does not within `seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await wait_at_most(self._changed, _RECHECK_INTERVAL)  # A condition may also depend on the time.
                return True
        return False

    # The node

    async def annotate_node(self, annotations: Mapping[str, str | None], **preconditions: str) -> None:
        written = await self._api.annotate(path_of("nodes", name=self.node_name), annotations, **preconditions)
        self.node_watch.invalidate(self.node_name)  # A restore may undo this write before the watch has seen it.
        self._put_node(msgspec.json.decode(written, type=Node))

    def _put_node(self, node: Node) -> None:
        if _supersedes(node, self.node, self.node_watch):
            self.node = node
            self.notify()

    def _drop_node(self, _: Ref) -> None:
        self.node = Node()

    # Pods

    def pods(self) -> PodsByUid:
        """The result is not a copy. It includes our own writes, even if the watch is behind."""
        return self._pods

    def deleted_pods(self) -> PodsByUid:
        """Returns the pods that were deleted before they started, oldest first. The kubelet may still ask for them."""
        self._expire_deleted_pods()
        return {uid: deleted.pod for uid, deleted in self._deleted.items()}

    def forget_deleted_pod(self, uid: str) -> None:
        self._deleted.pop(uid, None)

    async def relist_pods(self) -> None:
        await self.pod_watch.relist()

    async def catch_up(self, written: Pod) -> None:
        """Returns once the pods are known as they were at that write, or later."""
        version = int(written.metadata.resource_version)
        if not await self.until(lambda: int(self.pod_watch.version or 0) >= version, _CATCH_UP_TIMEOUT):
            await self.relist_pods()

    async def annotate_pod(self, pod: Pod, annotations: Mapping[str, str], labels: Mapping[str, str]) -> Pod:
        """Returns the pod as written. Its UID is a precondition, so a new pod of the same name is left alone."""
        meta = pod.metadata
        path = path_of("pods", meta.namespace, meta.name)
        reply = await self._api.annotate(path, annotations, uid=meta.uid, labels=labels)
        written = msgspec.json.decode(reply, type=Pod)
        if meta.uid in self._pods:
            self.pod_watch.invalidate(written.key)  # A restore may undo this write before the watch has seen it.
            self._put_pod(written)
        return written

    def _put_pod(self, pod: Pod) -> None:
        self._deleted.pop(pod.metadata.uid, None)  # A restore can bring a pod back.
        cached = self._pods.get(pod.metadata.uid)
        if cached is None or _supersedes(pod, cached, self.pod_watch):
            self._pods[pod.metadata.uid] = pod
        self.notify()  # Even the event of our own write matters, because it shows how far the watch has come.

    def _drop_pod(self, ref: Ref) -> None:
        pod = self._pods.pop(ref.uid, None)
        if pod and not pod.status.start_time:
            self._expire_deleted_pods()  # Otherwise they would pile up on a node that gets no Allocate calls.
            self._deleted[ref.uid] = _DeletedPod(pod, asyncio.get_running_loop().time() + _MAX_KUBELET_LAG_SECONDS)
        self.notify()

    def _expire_deleted_pods(self) -> None:
        now = asyncio.get_running_loop().time()
        self._deleted = {uid: deleted for uid, deleted in self._deleted.items() if deleted.expires_at > now}

    # What the device plugins are shown

    def view(self) -> NodeView:
        live = {uid: pod for uid, pod in self._pods.items() if not pod.finished}
        self._decode_changed_pods(live)
        node_info = self.node.status.node_info
        return NodeView(
            name=self.node_name,
            labels=self.node.metadata.labels,
            live=frozenset(live),
            pods=[decoded.pod for decoded in self._decoded.values()],
            tenants=[tenant for decoded in self._decoded.values() for tenant in decoded.tenants],
            container_runtime=node_info.container_runtime_version if node_info else "",
            claims=frozenset(
                f"{pod.metadata.namespace}/{claim_name(pod, entry)}"
                for pod in live.values()
                for entry in pod.spec.resource_claims
            ),
        )

    def _decode_changed_pods(self, live: PodsByUid) -> None:
        previous, self._decoded = self._decoded, {}
        for uid, pod in live.items():
            if uid in previous and previous[uid].pod is pod:
                self._decoded[uid] = previous[uid]
            elif not self._grant_keys.isdisjoint(pod.metadata.annotations):
                self._decoded[uid] = _DecodedGrants(pod, list(self._tenants(pod)))

    def _tenants(self, pod: Pod) -> Iterator[Tenant]:
        for key in sorted(self._vendors.by_allocated_key.keys() & pod.metadata.annotations.keys()):
            vendor = self._vendors.by_allocated_key[key]
            with suppress(WireError):
                for position, shares in read_slots(pod, vendor).items():
                    if position < len(pod.containers):
                        yield Tenant(pod, vendor.word, position, shares)
        with suppress(WireError):
            for use in read_claim_uses(pod) if pod.spec.resource_claims else ():
                folder = claim_folder(use.claim, use.group, use.shares)
                positions = (position for position in use.containers if position < len(pod.containers))
                yield from (Tenant(pod, use.word, position, use.shares, folder) for position in positions)


def _supersedes(item: Object, cached: Object, watch: Watch[Any]) -> bool:
    """The replies to our own writes overtake the watch, so an older version from the watch is ignored.

    Any version from a list counts, because the cluster may have been restored from a backup.
    """
    version = int(item.metadata.resource_version or 0)
    cached_version = int(cached.metadata.resource_version or 0)
    is_from_list = not watch.version
    return version > cached_version or is_from_list


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
