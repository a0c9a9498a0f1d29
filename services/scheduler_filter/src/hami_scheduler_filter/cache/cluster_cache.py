"""Keeps the ledger in step with the cluster's nodes, pods and quotas, and with DRA on, its claims."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.charge import Booking, Charge
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref, Watch, running
from hami_sdk.model.claims import ResourceClaim
from hami_sdk.model.objects import Model, Node, Object, Pod, ResourceQuota
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.vendors.registry import Vendors

if TYPE_CHECKING:
    from hami_sdk.dra.claims import Claims

T = TypeVar("T")
log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKS_OF_UNCONFIRMED_PODS = 4
_MAX_ENDED_PODS = 10_000  # kube-scheduler is never this many deletions behind our watch for long.


class _NodeName(Model):
    node_name: str = ""


class _SkippedPod(Object):
    spec: _NodeName = msgspec.field(default_factory=_NodeName)


class ClusterCache:
    """Watches nodes, pods and quotas, books them in the ledger, and then tells its listeners."""

    def __init__(self, api: Api, vendors: Vendors, node_selector: str = "", *, dra: bool = False) -> None:
        self._api, self.vendors, self.ledger = api, vendors, Ledger(vendors)
        self.claims: Claims | None = None  # This and the next are None while DRA is off.
        self.claim_watch: Watch[ResourceClaim] | None = None
        watches_for_dra = self._follow_claims() if dra else []
        self.workload = WorkloadStats(self.ledger, self.vendors)
        self.unbound: dict[str, Pod] = {}  # The key is the UID.
        self.bound: dict[str, str] = {}  # Each bound pod's UID maps to its node.
        self._unconfirmed_pods: dict[str, Ref] = {}  # Callers have named these UIDs, and the watch has not.
        self._ended_pods: OrderedDict[str, None] = OrderedDict()  # The watch has shown the end of these UIDs.
        # This is the highest resourceVersion of a pod creation or bind seen here. A new leader's watch must reach it.
        self.last_create_or_bind_version = 0
        self.resource_quotas: dict[str, dict[str, ResourceQuota]] = {}  # The keys are the namespace and the name.

        # Each listener is called after the ledger has changed.
        self.on_node: list[Callable[[Node], None]] = []
        self.on_quota_spec: list[Callable[[ResourceQuota], None]] = []  # These hear of no change to a status.
        self.on_unbound: list[Callable[[Pod], None]] = []
        self.on_bound: list[Callable[[Pod], None]] = []  # These hear of every change to a bound pod.
        self.on_gone: list[Callable[[Ref], None]] = []  # These hear of pods that have ended, perhaps more than once.
        self.on_current: list[Callable[[], None]] = []  # These run whenever `is_current` turns True.

        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Watch(api, path_of("pods"), Pod, self._put_pod, self._end_pod, fieldSelector=unfinished)
        self.nodes = Watch(api, path_of("nodes"), Node, self._put_node, self._drop_node, labelSelector=node_selector)
        self.quotas = Watch(api, path_of("resourcequotas"), ResourceQuota, self._put_quota, self._drop_quota)
        self._watches: list[Watch[Any]] = [self.nodes, self.pods, self.quotas, *watches_for_dra]
        self.synced = asyncio.Event()  # It is set once everything has been listed.
        self.also_read: list[Callable[[], Awaitable[None]]] = []  # `synced` waits for each of these too.
        for watch in self._watches:
            watch.on_listed.append(self._note_list)
        self.pods.on_skipped.append(self._close_node_of)

    def _follow_claims(self) -> list[Watch[Any]]:
        # These modules load the CEL library, which a filter without DRA has no use for.
        from hami_scheduler_filter.cache.claim_watches import watch_claims, watch_what_claims_name
        from hami_sdk.dra.claims import Claims

        self.claims = claims = Claims(self.ledger, self.vendors)
        self.vendors, self.claim_watch = claims.vendors, watch_claims(self._api, claims)
        claims.on_recharged.append(self._note_bound)
        return [self.claim_watch, *watch_what_claims_name(self._api, claims)]

    @property
    def is_current(self) -> bool:
        """False from the failure of a watch until it has listed again, since etcd may have been restored meanwhile."""
        has_claims = self.claim_watch is None or self.claim_watch.version
        return bool(self.pods.version and self.nodes.version and self.quotas.version and has_claims)

    @property
    def failing_since(self) -> float:
        """The event loop's time since which one of the kinds cannot be listed, or infinity."""
        return min(watch.failing_since for watch in self._watches)

    async def run(self) -> None:
        async with running(self._watches):
            for wait in self.also_read:
                await wait()
            self.synced.set()
            log.info("read %d nodes and %d pods with devices", len(self.ledger.nodes), len(self.ledger.charges))
            await self._check_unconfirmed_pods_forever()

    def track(self, pod: Pod) -> None:
        """Remembers a pod that a caller names. If it was deleted just before, no watch event will ever drop it."""
        ref = Ref.of(pod)
        if ref.uid not in self.unbound and ref.uid not in self.bound:
            self._unconfirmed_pods.setdefault(ref.uid, ref)
            self._note_version(pod)

    def is_unconfirmed(self, uid: str) -> bool:
        """True if a caller has named the pod, and the watch has not yet."""
        return uid in self._unconfirmed_pods

    def has_ended(self, uid: str) -> bool:
        """True if the watch has lately shown the pod's end, and no restore has brought the pod back."""
        return uid in self._ended_pods and uid not in self.unbound and uid not in self.bound

    def _note_version(self, pod: Pod) -> None:
        if (version := pod.metadata.resource_version).isdecimal() and len(version) <= 20:
            self.last_create_or_bind_version = max(self.last_create_or_bind_version, int(version))

    async def _check_unconfirmed_pods_forever(self) -> None:
        """Drops those that are gone. One that exists, while the watch brings nothing, shows that the watch is dead."""
        while True:
            pods, version = list(self._unconfirmed_pods.values()), self.pods.version
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS_OF_UNCONFIRMED_PODS)
            for pod in pods:
                with suppress(ApiError):  # The next round asks again.
                    await self._check_unconfirmed_pod(pod, version)

    async def _check_unconfirmed_pod(self, pod: Ref, earlier_version: str) -> None:
        if pod.uid not in self._unconfirmed_pods:
            return
        is_gone = await self._is_gone(pod)
        if pod.uid not in self._unconfirmed_pods:
            return
        if is_gone:
            self._drop_pod(pod)
        elif earlier_version and self.pods.version == earlier_version:
            log.warning("the watch has not shown %s/%s, so everything is listed again", pod.namespace, pod.name)
            self.restart()

    async def _is_gone(self, pod: Ref) -> bool:
        """Raises ApiError."""
        if not (pod.namespace and pod.name and pod.uid):
            return True
        try:
            current = await self._api.get(path_of("pods", pod.namespace, pod.name), Pod)
        except msgspec.DecodeError:  # The watch skips such a pod too.
            return True
        except ApiError as error:
            if error.status == 400:  # No pod can have such a name.
                return True
            raise
        return current is None or Ref.of(current) != pod or current.has_ended

    def restart(self) -> None:
        """Drops the watches' connections, and lists everything again."""
        for watch in self._watches:
            watch.restart()

    async def relist(self) -> None:
        await asyncio.gather(*(watch.relist() for watch in self._watches))

    def _note_list(self) -> None:
        if self.is_current:
            # A version from before a restore would never be reached.
            self.last_create_or_bind_version = min(self.last_create_or_bind_version, int(self.pods.version))
            for listener in self.on_current:
                listener()

    def _put_pod(self, pod: Pod) -> None:
        if pod.has_ended:
            self._end_pod(Ref.of(pod))
            return
        uid = pod.metadata.uid
        self._unconfirmed_pods.pop(uid, None)
        if self.bound.get(uid, pod.spec.node_name) != pod.spec.node_name:  # A restore has undone its Binding.
            self._drop_pod(Ref.of(pod))
        known = self.bound if pod.spec.node_name else self.unbound
        if uid not in known:  # The pod has just been created or bound.
            self._note_version(pod)
        if self.claims and pod.spec.resource_claims:
            self.claims.put_pod(pod)
        if not pod.spec.node_name:
            self.unbound[uid] = pod
            _tell(self.on_unbound, pod)
            return
        self.unbound.pop(uid, None)
        self.bound[uid] = pod.spec.node_name
        book_bound_pod(self.ledger, pod, self.vendors)
        self._note_bound(pod)

    def _note_bound(self, pod: Pod) -> None:
        self.workload.observe(pod)
        _tell(self.on_bound, pod)

    def _close_node_of(self, content: msgspec.Raw) -> None:
        """A bound pod that could not be booked may hold any card of its node, like one with an unreadable grant."""
        pod = msgspec.json.decode(content, type=_SkippedPod)
        meta, node = pod.metadata, pod.spec.node_name
        grant_keys = sorted(self.vendors.by_allocated_key.keys() & meta.annotations.keys())
        if node and grant_keys:
            self._drop_pod(Ref.of(pod))
            unreadable = tuple((self.vendors.by_allocated_key[key], "the pod cannot be read") for key in grant_keys)
            charge = Charge(meta.name, QuotaScope.of(Pod(meta)), node, (), unreadable)
            self.bound[meta.uid] = node
            self.ledger.book(meta.uid, Booking(node, charge=charge))

    def _end_pod(self, pod: Ref) -> None:
        self._ended_pods[pod.uid] = None
        if len(self._ended_pods) > _MAX_ENDED_PODS:
            self._ended_pods.popitem(last=False)
        self._drop_pod(pod)

    def _drop_pod(self, pod: Ref) -> None:
        self._unconfirmed_pods.pop(pod.uid, None)
        self.unbound.pop(pod.uid, None)
        self.bound.pop(pod.uid, None)
        self.ledger.release(pod.uid)
        if self.claims:
            self.claims.drop_pod(pod.uid)
        self.workload.forget(pod.uid)
        _tell(self.on_gone, pod)

    def _put_node(self, node: Node) -> None:
        self.ledger.put_node(node)
        _tell(self.on_node, node)

    def _drop_node(self, node: Ref) -> None:
        self.ledger.drop_node(node.name)

    def _put_quota(self, quota: ResourceQuota) -> None:
        self.ledger.quotas.put(quota)
        in_namespace = self.resource_quotas.setdefault(quota.metadata.namespace, {})
        before, in_namespace[quota.metadata.name] = in_namespace.get(quota.metadata.name), quota
        if before is None or before.spec != quota.spec:
            for listener in self.on_quota_spec:
                listener(quota)

    def _drop_quota(self, quota: Ref) -> None:
        self.ledger.quotas.drop(quota.namespace, quota.name)
        del self.resource_quotas[quota.namespace][quota.name]
        if not self.resource_quotas[quota.namespace]:
            del self.resource_quotas[quota.namespace]


def _tell(listeners: list[Callable[[T], None]], change: T) -> None:
    """A listener that raises does not keep the change from the others."""
    for listener in listeners:
        try:
            listener(change)
        except Exception:
            log.exception("a listener of the cluster cache failed")
