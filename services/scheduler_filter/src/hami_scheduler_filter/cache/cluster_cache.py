"""Keeps the ledger in step with the cluster's nodes, pods and quotas."""

import asyncio
import logging
from collections.abc import Callable

from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.engine.score.preferences import NodePreferences
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref, Watch, running
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.vendors.registry import Vendors

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS_FOR_STRANGERS = 20


class ClusterCache:
    """Watches nodes, pods and quotas, books them in the ledger, and then tells its listeners."""

    def __init__(self, api: Api, vendors: Vendors, node_selector: str = "") -> None:
        self._api, self.vendors, self.ledger = api, vendors, Ledger(vendors)
        self.workload = WorkloadStats(self.ledger, vendors)
        self.unbound: dict[str, Pod] = {}  # by UID
        self.bound: dict[str, str] = {}  # each bound pod's node, by UID
        self._unconfirmed_pods: dict[str, Ref] = {}  # by UID: pods that callers have named and the watch has not
        # This is the highest resourceVersion of a pod creation or bind seen here. A new leader's watch must reach it.
        self.last_news_version = 0
        self.preferences = NodePreferences(self.ledger)

        # Listeners, each called after the ledger has changed.
        self.on_node: list[Callable[[Node], None]] = []
        self.on_unbound: list[Callable[[Pod], None]] = []
        self.on_bound: list[Callable[[Pod], None]] = []  # at every change to a bound pod
        self.on_gone: list[Callable[[Ref], None]] = []  # deleted or finished

        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Watch(api, path_of("pods"), Pod, self._put_pod, self._drop_pod, fieldSelector=unfinished)
        self.nodes = Watch(api, path_of("nodes"), Node, self._put_node, self._drop_node, labelSelector=node_selector)
        self.quotas = Watch(api, path_of("resourcequotas"), ResourceQuota, self._put_quota, self._drop_quota)
        self._watches = (self.nodes, self.pods, self.quotas)
        self.synced = asyncio.Event()  # everything has been listed once

    async def run(self) -> None:
        async with running(self._watches):
            self.synced.set()
            log.info("read %d nodes and %d pods with devices", len(self.ledger.nodes), len(self.ledger.charges))
            await self._drop_strangers_forever()

    def track(self, pod: Pod) -> None:
        """For a pod that a caller names. If it was deleted just before, the watch will never speak of it again."""
        ref = Ref.of(pod)
        if ref.uid not in self.unbound and ref.uid not in self.bound:
            self._unconfirmed_pods.setdefault(ref.uid, ref)
            self._note_version(pod)

    def _note_version(self, pod: Pod) -> None:
        if (version := pod.metadata.resource_version).isdecimal() and len(version) <= 20:
            self.last_news_version = max(self.last_news_version, int(version))

    async def _drop_strangers_forever(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_FOR_STRANGERS)
            for pod in list(self._unconfirmed_pods.values()):
                try:
                    current = await self._api.get(path_of("pods", pod.namespace, pod.name), Pod) if all(pod) else None
                except ApiError as error:
                    if error.status != 400:  # which is the answer to a name that no pod can have
                        continue
                    current = None
                if (
                    current is None or Ref.of(current) != pod or current.finished
                ) and pod.uid in self._unconfirmed_pods:
                    self._drop_pod(pod)

    async def relist(self) -> None:
        await asyncio.gather(*(watch.relist() for watch in self._watches))

    def _put_pod(self, pod: Pod) -> None:
        self._unconfirmed_pods.pop(uid := pod.metadata.uid, None)
        if uid not in (self.bound if pod.spec.node_name else self.unbound):
            self._note_version(pod)
        if not pod.spec.node_name:
            self.unbound[uid] = pod
            for listener in self.on_unbound:
                listener(pod)
            return
        self.unbound.pop(uid, None)
        self.bound[uid] = pod.spec.node_name
        book_bound_pod(self.ledger, pod, self.vendors)
        self.workload.observe(pod)
        for listener in self.on_bound:
            listener(pod)

    def _drop_pod(self, pod: Ref) -> None:
        self._unconfirmed_pods.pop(pod.uid, None)
        self.unbound.pop(pod.uid, None)
        self.bound.pop(pod.uid, None)
        self.ledger.release(pod.uid)
        self.workload.forget(pod.uid)
        for listener in self.on_gone:
            listener(pod)

    def _put_node(self, node: Node) -> None:
        self.ledger.put_node(node)
        self.preferences.put_node(node)

        for listener in self.on_node:
            listener(node)

    def _drop_node(self, node: Ref) -> None:
        self.ledger.drop_node(node.name)
        self.preferences.drop_node(node.name)

    def _put_quota(self, quota: ResourceQuota) -> None:
        self.ledger.quotas.put(quota)

    def _drop_quota(self, quota: Ref) -> None:
        self.ledger.quotas.drop(quota.namespace, quota.name)
