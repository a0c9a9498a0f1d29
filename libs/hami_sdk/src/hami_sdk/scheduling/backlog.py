"""The pods that kube-scheduler has not tried yet, and placements for them that are made before it does."""

import heapq
import itertools

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import serve_pods_ahead_of

_Heap = list[tuple[int, int | str, str]]  # An entry has the negated priority, what breaks ties, and the UID.
_SECONDS_UNTIL_ITS_CALL = 15
_MAX_STALE_ENTRIES = 100


class Backlog:
    """Follows kube-scheduler's order, which is by priority and then by when it first saw each pod.

    That is the order of creation, but of names for the pods that it listed at its start. Its calls show which applies.
    """

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self._by_arrival: _Heap = []
        self._by_name: _Heap = []
        self._order, self._arrivals = self._by_arrival, itertools.count()

    def __len__(self) -> int:
        return len(self._pods)

    def put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if uid not in self._pods:
            heapq.heappush(self._by_arrival, (-pod.spec.priority, next(self._arrivals), uid))
            heapq.heappush(self._by_name, (-pod.spec.priority, pod.key, uid))
        self._pods[uid] = pod

    def drop(self, uid: str) -> None:
        if self._pods.pop(uid, None) is None:
            return
        for heap in self._by_arrival, self._by_name:
            if len(heap) > 2 * len(self._pods) + _MAX_STALE_ENTRIES:
                heap[:] = [entry for entry in heap if entry[2] in self._pods]
                heapq.heapify(heap)

    def note_call(self, uid: str) -> None:
        """kube-scheduler is trying that pod now."""
        if uid in self._pods and self._first(self._order) != uid:
            heaps = (heap for heap in (self._by_arrival, self._by_name) if self._first(heap) == uid)
            self._order = next(heaps, self._order)
        self.drop(uid)

    def take_first(self) -> Pod:
        """There must be one."""
        pod = self._pods[self._first(self._order)]
        self.drop(pod.metadata.uid)
        return pod

    def _first(self, heap: _Heap) -> str:
        while heap[0][2] not in self._pods:
            heapq.heappop(heap)
        return heap[0][2]


def reserve_before_its_call(state: SchedulingState, pod: Pod, min_nodes: int, now: float) -> Reservation | None:
    """Gives the pod the place that its filter call would, if at least `min_nodes` have room for it.

    Where fewer have, the order of pods matters, and is left to kube-scheduler. So are gangs, volumes and claims.
    """
    uid, ledger = pod.metadata.uid, state.ledger
    if gang_of(pod) or uid in ledger.charges or uid in state.queue.by_uid:
        return None
    try:
        pod_request, constraints = state.read_pod_request(pod), state.read_constraints(pod)
    except HamiError:
        return None
    if not pod_request.requests or constraints.claims or constraints.has_resource_claims:
        return None
    serve_pods_ahead_of(state, pod, pod_request, now)
    state.workload.expect(uid, pod_request)
    pending = state.pending_pod(uid, pod, pod_request, list(ledger.nodes))
    off_held_cards = state.holds.requests_to_try(uid, pod, pod_request)[0]
    cycle = state.placer.start_cycle(off_held_cards, pending.nodes, feasible(ledger, constraints))
    if len(cycle.candidates) < min_nodes or (placement := cycle.best(constraints)) is None:
        return None
    state.reservations.reserve_ahead(pending, placement, now)
    reservation = state.reservations.by_uid[uid]
    reservation.deadline = now + _SECONDS_UNTIL_ITS_CALL
    return reservation
