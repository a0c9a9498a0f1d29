"""Spares kube-scheduler its search, while it works through a backlog on a large cluster.

It tests every node for every pod, which is most of a pod's time there. But it tries a pod's `nominatedNodeName` first,
and no other node if that one passes. So the next pods get their reservations early, and are nominated for those nodes.
kube-scheduler stays the judge: if it refuses the node, it goes on to the others as usual.
"""

import asyncio
import logging
import math
from collections.abc import Callable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.nomination import nominate
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.notifier import Notifier
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.backlog import Backlog, reserve_before_its_call
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState

log = logging.getLogger(__name__)
_MIN_BACKLOG = 8  # kube-scheduler would reach fewer pods before their nominations do.
_MAX_NOMINATED = 128
_NODES_FOR_EACH_NOMINATED_POD = 16
_MAX_WRITES = 16
_SECONDS_AFTER_A_CALL = 1  # Without a call for this long, kube-scheduler is not at work.
_SECONDS_AFTER_A_FAILED_WRITE = 60
_SECONDS_BETWEEN_PODS = 0.001  # Calls that wait are answered in this pause.


class Nominator:
    """Nominates pods a little ahead of kube-scheduler. It does nothing on a cluster of fewer than `min_nodes`."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        min_nodes: int,
        is_ours: Callable[[Pod], bool],
        may_reserve: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._state = api, cache, state
        self._min_nodes, self._is_ours, self._may_reserve = min_nodes, is_ours, may_reserve
        self._backlog = Backlog()
        self._seen: set[str] = set()  # These unbound pods have left the backlog.
        self._nominated: dict[str, tuple[int, Reservation]] = {}  # Each has its priority. The key is the UID.
        self._refusing_until: dict[str, float] = {}  # The key is a namespace whose pods take no writes.
        self._last_call, self._writes, self._changes = -math.inf, 0, Notifier()
        cache.on_unbound.append(self._put_pod)
        cache.on_bound.append(lambda pod: self._forget(pod.metadata.uid))
        cache.on_gone.append(lambda pod: self._forget(pod.uid))
        state.reservations.on_released.append(self._note_release)

    def note_call(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        self._backlog.note_call(uid)
        self._nominated.pop(uid, None)
        if uid in self._cache.unbound:
            self._seen.add(uid)
        self._last_call = loop_time()
        if self._has_work():
            self._changes.notify()

    def note_no_room(self, pod: Pod) -> None:
        """Less important pods would have come after this one, so they give up what they were given early."""
        for uid, (priority, _) in list(self._nominated.items()):
            if priority < pod.spec.priority:
                self._release(uid)

    def _put_pod(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.is_unschedulable:
            self._backlog.drop(uid)
            self._release(uid)
        elif uid not in self._seen and not pod.spec.scheduling_gates and self._is_ours(pod):
            self._backlog.put(pod)

    def _forget(self, uid: str) -> None:
        self._backlog.drop(uid)
        self._nominated.pop(uid, None)
        self._seen.discard(uid)

    def _note_release(self, reservation: Reservation) -> None:
        self._nominated.pop(reservation.uid, None)

    def _release(self, uid: str) -> None:
        reservations = self._state.reservations
        if (entry := self._nominated.pop(uid, None)) and reservations.planned.get(uid) is entry[1]:
            reservations.release(uid)

    @property
    def _most_nominated(self) -> int:
        return min(len(self._state.ledger.nodes) // _NODES_FOR_EACH_NOMINATED_POD + 1, _MAX_NOMINATED)

    def _has_work(self) -> bool:
        return (
            len(self._state.ledger.nodes) >= self._min_nodes
            and len(self._backlog) >= (1 if self._nominated else _MIN_BACKLOG)
            and len(self._nominated) < self._most_nominated
            and self._writes < _MAX_WRITES
            and loop_time() < self._last_call + _SECONDS_AFTER_A_CALL
            and self._may_reserve()
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while await self._changes.wait_for(self._has_work):
                pod = self._backlog.take_first()
                self._seen.add(pod.metadata.uid)
                if reservation := self._reserve(pod):
                    self._nominated[reservation.uid] = pod.spec.priority, reservation
                    self._writes += 1
                    tasks.create_task(self._write(pod, reservation.placement.node))
                await asyncio.sleep(_SECONDS_BETWEEN_PODS)

    def _reserve(self, pod: Pod) -> Reservation | None:
        now = loop_time()
        self._refusing_until = {name: until for name, until in self._refusing_until.items() if until > now}
        if pod.metadata.namespace in self._refusing_until:
            return None
        return reserve_before_its_call(self._state, pod, self._most_nominated, now)

    async def _write(self, pod: Pod, node: str) -> None:
        try:
            await nominate(self._api, Ref.of(pod), pod.metadata.resource_version, node)
        except ApiError as error:
            # The pod has changed or gone, or else its namespace takes no writes. Its call can still use its cards.
            if error.status not in (404, 409):
                log.warning("nominating %s: %s", pod.key, error)
                self._refusing_until[pod.metadata.namespace] = loop_time() + _SECONDS_AFTER_A_FAILED_WRITE
        finally:
            self._writes -= 1
            self._changes.notify()
