"""The pods that wait for room, and the order in which they are tried again."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.vendors.pod_request import PodRequest

NEVER = -1  # This is lower than any generation.
_INITIAL_WAKE_BACKOFF = 10  # kube-scheduler's own back-off can keep a woken pod away this long.
_MAX_WAKE_BACKOFF = 300


@dataclass(slots=True, eq=False)
class QueuedPod:
    """A pod that found no room."""

    uid: str
    pod: Pod
    pod_request: PodRequest
    nodes: Sequence[str]  # kube-scheduler last offered these. Pods with the same offer share one list.
    group: Hashable | None = None
    tried_at: int = NEVER  # This is the queue's generation when the pod was last tried.
    preemption_tried_at: int = NEVER  # This is the generation of its last search for victims.
    preemption_backoff_until: float = -math.inf
    preemption_plan: PreemptionPlan | None = None
    wake_backoff: float = 0  # It doubles with each wake, until kube-scheduler calls the filter for the pod again.
    wake_backoff_until: float = -math.inf

    def note_wake(self, now: float) -> None:
        """If kube-scheduler itself refuses the pod, as for lack of CPU, we hear nothing, and more wakes do no good."""
        self.wake_backoff = min(2 * self.wake_backoff or _INITIAL_WAKE_BACKOFF, _MAX_WAKE_BACKOFF)
        self.wake_backoff_until = now + self.wake_backoff


# Like kube-scheduler's QueueSort plugin, this orders the queue. The pod with the lowest key goes first.
QueueSort = Callable[[QueuedPod], tuple[float, ...]]


def priority_sort(queued: QueuedPod) -> tuple[float, ...]:
    """The highest priority goes first, and then the pod that has gone longest without a try."""
    return -queued.pod.spec.priority, queued.tried_at


class _SharedNodeNames(list[str]):
    """A list that can be weakly referenced, so that thousands of pods share it for as long as one needs it."""


def hash_of_nodes(nodes: Sequence[str]) -> int:
    """The hash ignores the order of the names, which differs from one filter call to the next."""
    return sum(map(hash, nodes))


class SchedulingQueue:
    """Keeps the pods that found no room, until they are placed or gone.

    Pods may be added in a *group*, such as the replicas of one template. `retry_groups` then tries only the first of
    each group, so its cost does not grow with the number of replicas.
    """

    def __init__(self, ledger: Ledger, sort: QueueSort = priority_sort) -> None:
        self._ledger, self._sort = ledger, sort
        self.by_uid: dict[str, QueuedPod] = {}
        self.groups: dict[Hashable, deque[QueuedPod]] = {}  # Each group is in the order in which its pods were added.
        self._node_lists: WeakValueDictionary[int, _SharedNodeNames] = WeakValueDictionary()
        self._changes_outside_ledger = 0

    @property
    def generation(self) -> int:
        """It grows with whatever may let a waiting pod in, so a pod need not be tried twice at one generation."""
        return self._ledger.generation + self._changes_outside_ledger

    def advance_generation(self) -> None:
        """Call this for a change that the ledger does not hold, such as one to a gang or a disruption budget."""
        self._changes_outside_ledger += 1

    def add(
        self, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str], group: Hashable | None = None
    ) -> None:
        """Records that the pod was tried just now. One already queued keeps its group and preemption back-off."""
        nodes = self._shared(nodes)
        queued = self.by_uid.get(uid)
        if queued is None:
            queued = self.by_uid[uid] = QueuedPod(uid, pod, pod_request, nodes, group)
            if group is not None:
                self.groups.setdefault(group, deque()).append(queued)
        queued.pod, queued.pod_request, queued.nodes = pod, pod_request, nodes
        queued.tried_at = self.generation
        queued.wake_backoff, queued.wake_backoff_until = 0, -math.inf

    def remove(self, uid: str) -> None:
        """It is safe to call this for a pod that is not queued."""
        queued = self.by_uid.pop(uid, None)
        if queued is not None and queued.group is not None:
            members = self.groups[queued.group]
            members.remove(queued)
            if not members:
                del self.groups[queued.group]

    def note_preemption_plan(
        self, uids: Iterable[str], plan: PreemptionPlan | None, generation: int, backoff_until: float
    ) -> None:
        """Records a search for victims, whose result holds for all of those pods."""
        for queued in filter(None, map(self.by_uid.get, uids)):
            queued.preemption_plan, queued.preemption_tried_at = plan, generation
            queued.preemption_backoff_until = backoff_until

    def in_order(self) -> list[QueuedPod]:
        return sorted(self.by_uid.values(), key=self._sort)

    def retry_groups(self, try_to_place: Callable[[QueuedPod], bool]) -> None:
        """Offers the first pod of each group in order. A group gets further turns until one of them fails.

        `try_to_place` removes the pods that it places, and returns whether there were any.
        """
        turns = [self._turn_of(members[0]) for members in self.groups.values()]
        heapq.heapify(turns)
        while turns:
            _, _, first = heapq.heappop(turns)
            if try_to_place(first) and first.group in self.groups:
                heapq.heappush(turns, self._turn_of(self.groups[first.group][0]))

    def _turn_of(self, queued: QueuedPod) -> tuple[tuple[float, ...], str, QueuedPod]:
        return self._sort(queued), queued.uid, queued  # The UID breaks ties, because pods cannot be compared.

    def _shared(self, nodes: Sequence[str]) -> Sequence[str]:
        key = hash_of_nodes(nodes)
        shared = self._node_lists.get(key)
        if shared is None:
            shared = self._node_lists[key] = _SharedNodeNames(nodes)
        return shared
