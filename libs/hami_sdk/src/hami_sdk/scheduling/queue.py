"""The pods that wait for room, and the order in which they are tried again."""

import math
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakValueDictionary

from msgspec.structs import replace

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.fairness.policy import Fairness, Standing
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.vendors.pod_request import PodRequest

NEVER = -1  # This is lower than any generation.
_INITIAL_WAKE_BACKOFF = 10  # kube-scheduler's own back-off can keep a woken pod away this long.
_MAX_WAKE_BACKOFF = 300


class ReclaimDelay(Enum):
    """Why a pod that may reclaim has not done so yet. Time alone can end either."""

    MIN_RUNTIME = auto()  # Pods were spared for their age.
    TURNOVER = auto()  # Enough pods are ending by themselves.


@dataclass(slots=True, eq=False)
class QueuedPod:
    """A pod that found no room."""

    uid: str
    pod: Pod
    pod_request: PodRequest
    nodes: Sequence[str]  # kube-scheduler last offered these, or none. Pods with the same offer share one list.
    group: Hashable | None = None
    tried_at: int = NEVER  # This is the queue's generation when the pod was last tried.
    no_room_at: int = NEVER  # This is the generation at which it was last found not to fit.
    # kube-scheduler offers it no node, for a reason that no other pod's end would remove, such as a missing volume.
    lacks_more_than_room: bool = False
    # Room was reserved for it, and it gets no further turn until then, unless kube-scheduler asks about it.
    next_turn_at: float = -math.inf
    keeps_to_offer_until: float = -math.inf  # Until then, it gets turns only on the nodes that were offered.
    waiting_since: float = math.inf
    hold_retry_at: int = 0  # A hold is not tried for it again before the review with this number.
    preemption_tried_at: int = NEVER  # This is the generation of its last search for victims.
    preemption_backoff_until: float = -math.inf
    preemption_plan: PreemptionPlan | None = None
    evicts_nobody_until: float = -math.inf  # kube-scheduler is evicting for it, so a plan only waits for those pods.
    reclaim_tried_at: int = NEVER  # Only the first pod of a group tries to reclaim.
    reclaim_backoff_until: float = -math.inf
    reclaim_delay: ReclaimDelay | None = None
    wake_backoff: float = 0  # It doubles with each wake, until kube-scheduler calls the filter for the pod again.
    wake_backoff_until: float = -math.inf

    def is_nominee(self, now: float) -> bool:
        return now < self.evicts_nobody_until

    def note_wake(self, now: float) -> None:
        """If kube-scheduler itself refuses the pod, as for lack of CPU, we hear nothing, and more wakes do no good."""
        self.wake_backoff = min(2 * self.wake_backoff or _INITIAL_WAKE_BACKOFF, _MAX_WAKE_BACKOFF)
        self.wake_backoff_until = now + self.wake_backoff

    def reset_wake_backoff(self) -> None:
        self.wake_backoff, self.wake_backoff_until = 0, -math.inf


Rank = tuple[tuple[Standing, ...], int, float, str]  # The pod with the lowest goes first.


class _SharedNodeNames(list[str]):
    """A list that can be weakly referenced, so that thousands of pods share it for as long as one needs it."""


def group_of(pod: Pod, pod_request: PodRequest, constraints: Constraints) -> Hashable:
    """Pods of one group would fit in the same places. Their labels are left out, since each may have its own."""
    return pod_request, pod.spec.priority, constraints._replace(info=replace(constraints.info, labels=()))


def hash_of_nodes(nodes: Sequence[str]) -> int:
    """The hash ignores the order of the names, which differs from one filter call to the next."""
    return hash(frozenset(nodes))


class SchedulingQueue:
    """Keeps the pods that found no room, until they are placed or gone.

    Pods are added in a *group*, such as the replicas of one template or the members of a gang. Turns are offered only
    to the first of each group, so their cost does not grow with the number of replicas.
    """

    def __init__(self, ledger: Ledger, fairness: Fairness) -> None:
        self._ledger, self._fairness = ledger, fairness
        self.requests: Counter[PodRequest] = Counter()  # This counts the queued pods that make each request.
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
        """Records that the pod was tried just now. One already queued keeps its group and its back-offs."""
        nodes = self._shared(nodes)
        queued = self.by_uid.get(uid)
        if queued is None:
            queued = self.by_uid[uid] = QueuedPod(uid, pod, pod_request, nodes, group)
            if group is not None:
                self.groups.setdefault(group, deque()).append(queued)
        else:
            self._uncount(queued.pod_request)
        self.requests[pod_request] += 1
        queued.pod, queued.pod_request, queued.nodes = pod, pod_request, nodes
        queued.tried_at = queued.no_room_at = self.generation
        queued.lacks_more_than_room, queued.next_turn_at = False, -math.inf

    def remove(self, uid: str) -> None:
        """It is safe to call this for a pod that is not queued."""
        queued = self.by_uid.pop(uid, None)
        if queued is None:
            return
        self._uncount(queued.pod_request)
        if queued.group is not None:
            members = self.groups[queued.group]
            members.remove(queued)
            if not members:
                del self.groups[queued.group]

    def _uncount(self, pod_request: PodRequest) -> None:
        self.requests[pod_request] -= 1
        if not self.requests[pod_request]:
            del self.requests[pod_request]

    def note_preemption_plan(
        self, uids: Iterable[str], plan: PreemptionPlan | None, generation: int, backoff_until: float
    ) -> None:
        """Records a search for victims, whose result holds for all of those pods."""
        for queued in filter(None, map(self.by_uid.get, uids)):
            queued.preemption_plan, queued.preemption_tried_at = plan, generation
            queued.preemption_backoff_until = backoff_until

    def rank(self, pod: Pod, pod_request: PodRequest) -> Rank:
        """The queue that lacks most goes first. Then come priority, the namespace with the fewest cards, and age."""
        meta, held = pod.metadata, self._ledger.holdings.of(pod.metadata.namespace)
        return self._fairness.standings(pod_request), -pod.spec.priority, held, meta.creation_timestamp or ""

    def rank_of(self, queued: QueuedPod) -> Rank:
        return self.rank(queued.pod, queued.pod_request)

    def in_retry_order(self) -> list[QueuedPod]:
        """Of one priority, the pod that has gone longest without a try comes first, so that every pod gets one."""
        return sorted(self.by_uid.values(), key=lambda queued: (-queued.pod.spec.priority, queued.tried_at))

    def _shared(self, nodes: Sequence[str]) -> Sequence[str]:
        key = hash_of_nodes(nodes)
        shared = self._node_lists.get(key)
        if shared is None:
            shared = self._node_lists[key] = _SharedNodeNames(nodes)
        return shared
