"""Notices when kube-scheduler is not scheduling our pods. Nothing else would, because it is the one that calls us."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.ha.lease import LEASE_GROUP, LeaseRecord
from hami_sdk.admission.config import scheduler_of
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys

_PATIENCE_SECONDS = 10  # This is kube-scheduler's longest back-off.
_CHECK_INTERVAL = 2
_EVENT_INTERVAL = 1800  # Kubernetes deletes an event after an hour.
_PODS_BETWEEN_YIELDS = 64


@dataclass(slots=True)
class _UnboundPod:
    fence: str
    seen_at: float
    was_tried: bool = False
    woken_at: float = math.inf  # The filter changed the pod at this time, and has not been asked about it since.
    reported_at: float = -math.inf


class KubeSchedulerMonitor:
    """Knows whether kube-scheduler holds its Lease, and which pods it has left untried."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        events: Events,
        *,
        scheduler_name: str,
        lease: str,
        is_placing: Callable[[], bool],
    ) -> None:
        """`lease` is NAMESPACE/NAME, or empty if kube-scheduler has none that we know of."""
        self._cache, self._events, self._is_placing = cache, events, is_placing
        self._scheduler_name, self._lease = scheduler_name or "default-scheduler", lease
        self._pods: dict[str, _UnboundPod] = {}  # The key is the UID.
        self._active_at = -math.inf  # This is when kube-scheduler last tried a pod.
        self._lease_ends = loop_time() if lease else math.inf
        self._lease_watches: list[Watch[LeaseRecord]] = []
        if lease:
            namespace, _, name = lease.partition("/")
            path, named = path_of("leases", namespace, group=LEASE_GROUP), f"metadata.name={name}"
            watch = Watch(api, path, LeaseRecord, self._put_lease, self._drop_lease, fieldSelector=named)
            self._lease_watches.append(watch)
        self.unattended_pods = 0  # This counts the pods that nobody is scheduling. It is 0 on a standby.
        cache.on_unbound.append(self._put_unbound_pod)
        cache.on_bound.append(self._put_bound_pod)
        cache.on_gone.append(self._drop_pod)

    def has_lost_lease(self) -> bool:
        """False too while the Lease has not been read, or if there is none to read."""
        return loop_time() >= self._lease_ends and all(watch.synced.is_set() for watch in self._lease_watches)

    def why_unattended(self, uid: str) -> str:
        """Says why nobody is scheduling that pod, or returns an empty string."""
        if (pod := self._pods.get(uid)) is None:
            return ""
        if self.has_lost_lease():
            return f"no kube-scheduler holds the Lease {self._lease}"
        is_reserved = uid in self._cache.ledger.charges
        # kube-scheduler holds a pod back in silence while one of its ResourceClaims is missing.
        has_claims = bool(self._cache.unbound[uid].spec.resource_claims)
        if not (pod.was_tried or is_reserved or has_claims) and self._is_quiet_since(pod.seen_at):
            return f"no kube-scheduler with the profile {self._scheduler_name} has tried it"
        return ""

    def why_not_retried(self, uid: str) -> str:
        """Like `why_unattended`, for a pod that fits now. Others may be refused again with no sign that we can see."""
        if why := self.why_unattended(uid):
            return why
        pod = self._pods.get(uid)
        if pod and uid not in self._cache.ledger.charges and self._is_quiet_since(pod.woken_at):
            return "kube-scheduler has not asked about it since room came free"
        return ""

    def note_attempt(self, uid: str) -> None:
        self._active_at = loop_time()
        if pod := self._pods.get(uid):
            pod.was_tried, pod.woken_at = True, math.inf

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._lease_watches:
                tasks.create_task(watch.run())
            while True:
                await asyncio.sleep(_CHECK_INTERVAL)
                may_have_any = self.has_lost_lease() or self._is_quiet_since(self._active_at)
                self.unattended_pods = await self._report_pods() if may_have_any and self._is_placing() else 0

    async def _report_pods(self) -> int:
        count = 0
        for number, uid in enumerate(list(self._pods), 1):
            if why := self.why_unattended(uid):
                count += 1
                self._warn(uid, why)
            if number % _PODS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return count

    def _warn(self, uid: str, why: str) -> None:
        pod, now = self._pods[uid], loop_time()
        # A Lease that changes hands is free for a moment, which is not worth an event on every pod.
        may_be_handover = 0 <= now - self._lease_ends < _PATIENCE_SECONDS
        if not may_be_handover and now - pod.reported_at >= _EVENT_INTERVAL:
            pod.reported_at = now
            message = f"nobody is scheduling this pod: {why}. See: kubectl hami status"
            self._events.warning(self._cache.unbound[uid].metadata, "SchedulerUnavailable", message)

    def _is_quiet_since(self, time: float) -> bool:
        """A pod may wait long behind a backlog, so it does not count while kube-scheduler is busy with others."""
        return loop_time() - max(time, self._active_at) >= _PATIENCE_SECONDS

    def _put_unbound_pod(self, pod: Pod) -> None:
        meta = pod.metadata
        if scheduler_of(pod) != self._scheduler_name or pod.spec.scheduling_gates:
            self._pods.pop(meta.uid, None)
            return
        fence = meta.annotations.get(keys.FENCE, "")
        known = self._pods.setdefault(meta.uid, _UnboundPod(fence, loop_time()))
        if fence != known.fence:
            known.fence, known.woken_at = fence, min(known.woken_at, loop_time())
        # kube-scheduler does not ask us about a pod that it refuses everywhere, but it writes that into the status.
        if not known.was_tried and _has_been_refused(pod):
            self.note_attempt(meta.uid)

    def _put_bound_pod(self, pod: Pod) -> None:
        if self._pods.pop(pod.metadata.uid, None):
            self._active_at = loop_time()

    def _drop_pod(self, pod: Ref) -> None:
        self._pods.pop(pod.uid, None)

    def _put_lease(self, lease: LeaseRecord) -> None:
        """As in client-go, no clocks are compared: a term runs from when we see its renewal."""
        self._lease_ends = loop_time() + (lease.spec.lease_duration_seconds if lease.spec.holder_identity else 0)

    def _drop_lease(self, _: Ref) -> None:
        """Deleting a Lease does not end its holder's term."""


def _has_been_refused(pod: Pod) -> bool:
    # The API server itself writes the reason SchedulingGated, and leaves it there when the gates are lifted.
    return any(each.type == "PodScheduled" and each.reason != "SchedulingGated" for each in pod.status.conditions)
