"""Holds: the cards that are kept for a waiting pod or gang, which fits only once several other pods have ended.

Without one, smaller pods would take each piece of room as it came free. A hold books nothing and evicts nobody. It only
keeps new pods off its cards, so it must not wait for pods that do not end.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import dropwhile
from operator import is_not
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.hosts import HostResources, total
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod, SchedulingQueue
from hami_sdk.scheduling.victims.planner import PreemptionPlan, VictimPlanner
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest

DEFAULT_HOLD_AFTER = 120
# The first hold may cover this part of all cards, or one node's, and more once its claimant is starving.
_MAX_PART_FOR_THE_FIRST = 0.5
_MAX_PART_FOR_ALL = 0.1  # Further holds must keep the total within this part.
# A hold on every card lapses after the first time without progress. A smaller one idles less, and may wait longer.
_MIN_PATIENCE, _MAX_PATIENCE = 600, 4 * 3600
_MAX_TRIALS = 100
_MAX_NEW_CLAIMANTS = 4  # This limit is for one review.


def hold_key(uid: str, pod: Pod) -> str:
    """A gang has one hold for all its members."""
    return gang_of(pod) or uid


class Claimant(NamedTuple):
    """A waiting pod, or a waiting gang."""

    key: str  # This is its `hold_key`.
    members: Sequence[PendingPod]
    needed: int
    priority: int
    waiting_since: float


@dataclass(slots=True)
class Hold:
    """The cards that are kept for one claimant."""

    namespace: str
    priority: int
    cards: frozenset[int]  # These are their keys.
    nodes: list[str]
    awaited: frozenset[str]  # These are the UIDs of the pods that must end.
    least_gpu_left: float  # The awaited pods have never held less than this.
    progress_at: float
    refuses_equals: bool = False
    is_for_guarantee: bool = False  # With the claimant, its queue would stay within a guarantee.
    seconds_left: float = 0  # This is the time until the last deadline that an awaited pod has.

    def refuses(self, pod: Pod, fairness: Fairness) -> bool:
        deadline = pod.spec.active_deadline_seconds
        if deadline is not None and deadline <= self.seconds_left:  # It will be gone before the claimant can start.
            return False
        namespace = pod.metadata.namespace
        if fairness.queue_of(namespace) != fairness.queue_of(self.namespace):  # Priority counts only within a queue.
            if fairness.is_below_guarantee(namespace) != self.is_for_guarantee:
                return self.is_for_guarantee
            return self.refuses_equals
        return pod.spec.priority < self.priority or (pod.spec.priority == self.priority and self.refuses_equals)


class Holds:
    """Chooses the cards that are nearest to free for each claimant, and says which pods must keep off them."""

    def __init__(self, fairness: Fairness, hold_after: float) -> None:
        ledger = fairness.ledger
        self._ledger, self._fairness, self._hold_after = ledger, fairness, hold_after
        self.by_key: dict[str, Hold] = {}
        self._reviews, self._reviewed_at = 0, -math.inf
        self._opened: set[str] = set()
        # The planner finds the least GPU that must end. To it, all these pods have one priority and no gang.
        self._ending = RunningPods(ledger)
        self._planner = VictimPlanner(self._ending, _MAX_TRIALS)
        self._deadlines: dict[str, float] = {}  # These are in Unix seconds, by UID.
        self._bound_after: dict[str, float] = {}  # This is the time of the last review before each pod was bound.
        self._too_slow: set[str] = set()  # A hold has lapsed behind these pods.
        self._resting_until: dict[str, float] = {}

    # Running pods

    def put_bound_pod(self, pod: Pod) -> None:
        spec, uid = pod.spec, pod.metadata.uid
        if spec.restart_policy != "Always" or spec.active_deadline_seconds is not None:
            deadline = None
            if spec.active_deadline_seconds is not None and pod.status.start_time:
                deadline = datetime.fromisoformat(pod.status.start_time).timestamp() + spec.active_deadline_seconds
            self.put_ending_pod(uid, spec.node_name, deadline)

    def put_ending_pod(self, uid: str, node: str, deadline: float | None = None) -> None:
        """Records a pod that will end by itself. The ledger must have its charge already."""
        if uid in self._ledger.charges and uid not in self._too_slow:
            self._ending.put(RunningPod("", "", uid, node, priority=0))
            self._bound_after.setdefault(uid, self._reviewed_at)
            if deadline is not None:
                self._deadlines[uid] = deadline

    def drop_pod(self, uid: str) -> None:
        self._ending.drop(uid)
        self._deadlines.pop(uid, None)
        self._bound_after.pop(uid, None)
        self._too_slow.discard(uid)

    # Who must keep off

    def cards_refused_to(self, uid: str, pod: Pod) -> frozenset[int]:
        return self._cards_of(hold for hold in self._of_others(uid, pod) if hold.refuses(pod, self._fairness))

    def requests_to_try(self, uid: str, pod: Pod, pod_request: PodRequest) -> list[PodRequest]:
        """A pod that may use held cards does so only if nothing else fits. The last request allows all that it may."""
        if not self.by_key:
            return [pod_request]
        kept_off = dict.fromkeys([self._cards_of(self._of_others(uid, pod)), self.cards_refused_to(uid, pod)])
        return [replace(pod_request, held_cards=cards) for cards in kept_off]

    def _of_others(self, uid: str, pod: Pod) -> list[Hold]:
        return [hold for key, hold in self.by_key.items() if key != hold_key(uid, pod)]

    @staticmethod
    def _cards_of(holds: Iterable[Hold]) -> frozenset[int]:
        return frozenset[int]().union(*(hold.cards for hold in holds))

    # Making, moving and ending holds

    @property
    def has_pods_to_wait_for(self) -> bool:
        return bool(self._ending.by_uid)

    def release(self, key: str) -> None:
        if hold := self.by_key.pop(key, None):
            self._opened.update(hold.nodes)

    def take_opened_nodes(self) -> list[str]:
        """Returns, once, the nodes on which cards have stopped being held."""
        opened, self._opened = sorted(self._opened), set()
        return opened

    def to_review(self, firsts: Sequence[QueuedPod], queue: SchedulingQueue) -> list[QueuedPod]:
        """Takes the first pod of each group in order. Returns the pods that have a hold, and a few that have none.

        Nodes take long to empty, so a pod may have a hold once those before it in its group have theirs.
        """
        chosen, new = [], 0
        for first in firsts:
            behind = () if gang_of(first.pod) else dropwhile(partial(is_not, first), queue.groups.get(first.group, ()))
            for queued in behind or [first]:
                key = hold_key(queued.uid, queued.pod)
                if key in self.by_key:
                    chosen.append(queued)
                    continue
                is_due = queued.hold_retry_at <= self._reviews and key not in self._resting_until
                if is_due and self.has_pods_to_wait_for and new < _MAX_NEW_CLAIMANTS:
                    chosen.append(queued)
                    new += 1
                    queued.hold_retry_at = self._reviews + len(firsts) // _MAX_NEW_CLAIMANTS  # The others come first.
                break
        return chosen

    def review(self, claimants: Sequence[Claimant], now: float, unix_now: float) -> Steps[None]:
        """Plans a hold for each claimant in order, and ends all others."""
        self._reviews, self._reviewed_at = self._reviews + 1, now
        self._resting_until = {key: until for key, until in self._resting_until.items() if until > now}
        for key in self.by_key.keys() - {claimant.key for claimant in claimants}:
            self.release(key)
        held = frozenset[int]()
        for claimant in claimants:
            members = [m._replace(pod_request=replace(m.pod_request, held_cards=held)) for m in claimant.members]
            with Draft(self._ledger) as draft:
                plan = yield from self._planner.plan(draft, members, claimant.needed, priority=1, unix_now=unix_now)
                yield from draft.discard()
            cards = self._cards_to_hold(plan) - held if plan else frozenset()
            if (
                plan
                and self._is_worth_holding(claimant, plan, cards, held)
                and self._update(claimant, plan, cards, now, unix_now)
            ):
                held |= cards
            else:
                self.release(claimant.key)

    def _cards_to_hold(self, plan: PreemptionPlan) -> frozenset[int]:
        """Where the claimant lacks CPU or memory too, a new pod on any card would take those, so all are held."""
        ledger, keys, hosts_by_node = self._ledger, set[int](), dict[str, list[HostResources]]()
        for member in plan.preemptors:
            placement = plan.placements[member.uid]
            keys.update(card.key for card in placement.cards)
            hosts_by_node.setdefault(placement.node, []).append(member.constraints.host)
        for name, hosts in hosts_by_node.items():
            if (node := ledger.nodes.get(name)) and not ledger.hosts.fitting(total(hosts), node.row):
                keys.update(card.key for cards in node.cards.values() for card in cards)
        return frozenset(keys)

    def _is_worth_holding(
        self, claimant: Claimant, plan: PreemptionPlan, wanted: frozenset[int], held: frozenset[int]
    ) -> bool:
        # The room of a single pod comes free all at once, and then goes to whoever's turn it is.
        if len(plan.victims) < 2 and claimant.key not in self.by_key:
            return False
        all_cards = self._ledger.card_count
        if held:
            return len(held) + len(wanted) <= _MAX_PART_FOR_ALL * all_cards
        is_small = len(_nodes(plan)) == 1 or len(wanted) <= _MAX_PART_FOR_THE_FIRST * all_cards
        return is_small or self._is_starving(claimant, plan)

    def _is_starving(self, claimant: Claimant, plan: PreemptionPlan) -> bool:
        """True if all the pods in its way have overtaken it. That also shows that the pods on those cards do end."""
        return all(self._bound_after.get(victim.uid, math.inf) >= claimant.waiting_since for victim in plan.victims)

    def _update(
        self, claimant: Claimant, plan: PreemptionPlan, cards: frozenset[int], now: float, unix_now: float
    ) -> bool:
        """Makes or moves the hold. Returns False if it has lapsed."""
        gpu_left, pod_request = self._ending.cost(plan.victims, unix_now).gpu, claimant.members[0].pod_request
        new = Hold(pod_request.scope.namespace, claimant.priority, cards, [], plan.awaited, gpu_left, now)
        hold = self.by_key.setdefault(claimant.key, new)
        if not hold.cards <= cards:
            self._opened.update(hold.nodes)
        hold.cards, hold.nodes, hold.awaited = cards, _nodes(plan), plan.awaited
        hold.is_for_guarantee = self._fairness.stays_within_guarantee(pod_request, claimant.needed)
        deadlines = [self._deadlines[uid] for uid in plan.awaited if uid in self._deadlines]
        hold.seconds_left = max([unix_now, *deadlines]) - unix_now
        refuses_equals = now - claimant.waiting_since >= self._hold_after
        # Until equals are refused, they may refill the cards, so progress is measured afresh from then on.
        if gpu_left < hold.least_gpu_left or refuses_equals != hold.refuses_equals:
            hold.least_gpu_left, hold.progress_at, hold.refuses_equals = gpu_left, now, refuses_equals
        patience = min(_MIN_PATIENCE * self._ledger.card_count / len(cards), _MAX_PATIENCE)
        if now - hold.progress_at < patience:
            return True
        for uid in plan.awaited & self._ending.by_uid.keys():
            self._ending.drop(uid)
            self._too_slow.add(uid)
        self._resting_until[claimant.key] = now + _MIN_PATIENCE
        return False


def _nodes(plan: PreemptionPlan) -> list[str]:
    return sorted({placement.node for placement in plan.placements.values()})
