"""The pods for which kube-scheduler is about to evict. Its nomination holds CPU and memory, but no cards or quota."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.vendors.pod_request import PodRequest

_SECONDS_FOR_KUBE_SCHEDULER = 2  # By then the watch has shown the evictions that we agreed to.
_SECONDS_AS_NOMINEE = 60  # This is twice the default grace period of a victim.


class _Nominee(NamedTuple):
    queued: QueuedPod
    nodes: frozenset[str]
    until: float


class Nominees:
    """Keeps less important pods out of a nominee's room while that room is not reserved yet."""

    def __init__(self, state: SchedulingState) -> None:
        self._state = state
        self._by_uid: dict[str, _Nominee] = {}

    def add(self, pod: Pod, pod_request: PodRequest, nodes: list[str]) -> None:
        """Queues the pod for a plan that has no further victims."""
        state, uid, now = self._state, pod.metadata.uid, loop_time()
        state.queue.add(uid, pod, pod_request, nodes)
        state.queue.by_uid[uid].reset_wake_backoff()
        queued = state.queue.by_uid[uid]
        queued.preemption_tried_at, queued.preemption_backoff_until = NEVER, now
        queued.evicts_nobody_until = now + _SECONDS_FOR_KUBE_SCHEDULER
        self._by_uid[uid] = _Nominee(queued, frozenset(nodes), now + _SECONDS_AS_NOMINEE)

    def without_reservation(self) -> list[QueuedPod]:
        """Those whose evictions we have just agreed to, or whose cards are being searched for."""
        state, now = self._state, loop_time()
        self._by_uid = {
            uid: each for uid, each in self._by_uid.items() if now < each.until and uid in state.queue.by_uid
        }
        return [
            state.queue.by_uid[uid]
            for uid, nominee in self._by_uid.items()
            if (nominee.queued.is_nominee(now) or uid in state.searches) and uid not in state.reservations.by_uid
        ]

    def must_yield(self, pod: Pod, nodes: Sequence[str]) -> bool:
        """True if the pod could take the cards or the quota that a more important nominee counts on."""
        if not self._by_uid or pod.metadata.uid in self._state.reservations.by_uid:
            return False
        namespace = pod.metadata.namespace
        for queued in self.without_reservation():
            shares_quota = queued.pod.metadata.namespace == namespace and namespace in self._state.ledger.quotas.specs
            shares_node = not self._by_uid[queued.uid].nodes.isdisjoint(nodes)
            if queued.pod.spec.priority > pod.spec.priority and (shares_quota or shares_node):
                return True
        return False
