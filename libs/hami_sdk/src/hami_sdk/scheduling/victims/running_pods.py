"""The running pods as preemption sees them: what evicting each would cost, which go together, and which are exempt."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from hami_sdk.admission.config import scheduler_of
from hami_sdk.engine.ledger.holdings import CardModel
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.label_selectors import LabelSelector
from hami_sdk.model.objects import Model, Object, Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.victims.kueue import KueuePods

# A pod's *level* is the priority that a preemptor must exceed to evict it. These two lie beyond any priority.
LEAVING = -math.inf
EXEMPT = math.inf
Disruptions = Counter[tuple[str, str]]  # The key is the namespace and the name of a budget.
_SECONDS_UNTIL_STUCK = 30  # A terminating pod counts as stuck this long after its grace period.
_MAX_GRACE_SECONDS = 600  # Its owner chooses that period, so a preemptor waits for no more of it than this.


class _BudgetSpec(Model):
    selector: LabelSelector | None = None


class _BudgetStatus(Model):
    disruptions_allowed: int = 0


class DisruptionBudget(Object):
    """A PodDisruptionBudget."""

    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


class Exemptions(NamedTuple):
    """Which pods the operator's settings protect from eviction."""

    scheduler_name: str = ""  # Only this scheduler's pods are evicted. If it is empty, any may be.
    namespaces: Collection[str] = ()
    priority_classes: Collection[str] = ()

    def cover(self, pod: Pod) -> bool:
        return (
            self.scheduler_name not in ("", scheduler_of(pod))
            or pod.metadata.namespace in self.namespaces
            or pod.spec.priority_class_name in self.priority_classes
        )


class Cost(NamedTuple):
    """What is lost with some victims. Costs compare in the order of the fields."""

    gpu: float = 0  # The unit is a card. A share counts as the larger of its parts of the memory and the cores.
    pods: int = 0
    seconds_run: float = 0

    @staticmethod
    def rounded(gpu: float) -> float:
        """Rounding makes sums tie that differ only by floating-point error."""
        return round(float(gpu), 6)

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        gpu, pods, seconds_run = 0.0, 0, 0.0
        for cost in costs:
            gpu, pods, seconds_run = gpu + cost.gpu, pods + cost.pods, seconds_run + cost.seconds_run
        return cls(cls.rounded(gpu), pods, seconds_run)


class RunningPod(Struct, gc=False):
    """A bound pod, with what preemption needs to know about it."""

    namespace: str
    name: str
    uid: str
    node: str
    priority: int
    gang: str = ""
    is_exempt: bool = False
    leaves_by: float | None = None  # If it is terminating, this is its deadline in Unix seconds.
    labels: dict[str, str] = {}
    started: float = math.inf  # This is in Unix seconds too.
    gpu: float | None = None  # It is worked out when it is first needed, since the pod may be known before its node.
    # This is what it counts against its queue. It is worked out late too.
    parts: tuple[tuple[CardModel, int], ...] = ()
    first_seen: float = math.inf  # This is when we first saw it bound, in Unix seconds.
    grace_period: int | None = None  # It is set once the API server has shown the pod as terminating.

    @classmethod
    def of(cls, pod: Pod, exemptions: Exemptions) -> "RunningPod":
        meta, spec = pod.metadata, pod.spec
        leaves_by = None
        if meta.deletion_timestamp:
            not_waited_for = max((meta.deletion_grace_period_seconds or 0) - _MAX_GRACE_SECONDS, 0)
            leaves_by = _unix_seconds(meta.deletion_timestamp) - not_waited_for
        started = _unix_seconds(pod.status.start_time) if pod.status.start_time else math.inf
        identity = (meta.namespace, meta.name, meta.uid, spec.node_name)
        running = cls(*identity, spec.priority, gang_of(pod), exemptions.cover(pod), leaves_by, meta.labels, started)
        running.grace_period = meta.deletion_grace_period_seconds
        return running

    @property
    def running_since(self) -> float:
        return min(self.started, self.first_seen)

    def time_by_own_clock(self, earlier: "RunningPod", unix_now: float) -> None:
        """Counts the grace period from the moment that we saw it begin, since the API server's clock may differ."""
        if self.grace_period == earlier.grace_period and self.grace_period is not None:
            self.leaves_by = earlier.leaves_by
        elif self.grace_period is not None:
            self.leaves_by = unix_now + min(self.grace_period, _MAX_GRACE_SECONDS)

    def assume_terminating(self, unix_now: float) -> None:
        """Call this after an eviction, so that no other plan counts the pod as a victim before the watch reports it."""
        self.leaves_by = self.leaves_by or unix_now


def _unix_seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class RunningPods:
    """The bound pods that preemption may consider, with their gangs and disruption budgets."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.by_uid: dict[str, RunningPod] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # The keys are the namespace and then the name.
        self.kueue = KueuePods()
        self.terminating: set[str] = set()  # The API server has shown these UIDs so.
        self._gangs: dict[str, dict[str, RunningPod]] = {}
        self._priorities: Counter[int] = Counter()

    def put(self, pod: RunningPod) -> None:
        self.drop(pod.uid)
        self.by_uid[pod.uid] = pod
        self._priorities[pod.priority] += 1
        if pod.leaves_by is not None:
            self.terminating.add(pod.uid)
        if pod.gang:
            self._gangs.setdefault(pod.gang, {})[pod.uid] = pod

    def drop(self, uid: str) -> None:
        pod = self.by_uid.pop(uid, None)
        if pod is None:
            return
        self.terminating.discard(uid)
        self.kueue.drop_pod(pod.namespace, uid)
        self._priorities[pod.priority] -= 1
        if not self._priorities[pod.priority]:
            del self._priorities[pod.priority]
        if pod.gang:
            del self._gangs[pod.gang][uid]
            if not self._gangs[pod.gang]:
                del self._gangs[pod.gang]

    def put_budget(self, budget: DisruptionBudget) -> None:
        self.budgets.setdefault(budget.metadata.namespace, {})[budget.metadata.name] = budget

    def drop_budget(self, namespace: str, name: str) -> None:
        del self.budgets[namespace][name]
        if not self.budgets[namespace]:
            del self.budgets[namespace]

    # Who may go

    def any_below(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def priorities_below(self, priority: int) -> list[int]:
        return sorted(each for each in self._priorities if each < priority)

    def of_gang(self, gang: str) -> list[RunningPod]:
        """Returns its members that are not terminating."""
        return [member for member in self._gangs.get(gang, {}).values() if member.leaves_by is None]

    def evicted_with(self, uid: str) -> list[RunningPod]:
        """Returns the pod, or its whole gang."""
        pod = self.by_uid[uid]
        return self.of_gang(pod.gang) if pod.gang else [pod]

    def is_exempt(self, pod: RunningPod) -> bool:
        return pod.is_exempt or pod.uid in self.kueue.exempt_in(pod.namespace)

    def is_leaving(self, uid: str, unix_now: float) -> bool:
        """True if the pod is terminating, and is not stuck."""
        pod = self.by_uid.get(uid)
        return pod is not None and pod.leaves_by is not None and unix_now < pod.leaves_by + _SECONDS_UNTIL_STUCK

    def levels(self, uids: Iterable[str], unix_now: float) -> list[float]:
        """Returns each pod's level. A gang has the level of its most important member."""
        group_levels: dict[str, float] = {}

        def level(uid: str) -> float:
            if (pod := self.by_uid.get(uid)) is None:  # It is a reservation.
                return EXEMPT
            if pod.leaves_by is not None:
                return LEAVING if self.is_leaving(uid, unix_now) else EXEMPT
            if not pod.gang and pod.namespace not in self.budgets:
                return EXEMPT if self.is_exempt(pod) else pod.priority
            if (key := pod.gang or uid) not in group_levels:
                together = self.evicted_with(uid)
                can_go = not any(map(self.is_exempt, together)) and self.within_budgets(together)
                group_levels[key] = max(each.priority for each in together) if can_go else EXEMPT
            return group_levels[key]

        return list(map(level, uids))

    def disruptions(self, victims: Iterable[RunningPod]) -> Disruptions | None:
        """Counts the victims by budget. Returns None if one is under two budgets, which the Eviction API refuses."""
        counts: Disruptions = Counter()
        for victim in victims:
            budgets = self.budgets.get(victim.namespace, {}).values()
            covering = [b for b in budgets if b.spec.selector is not None and b.spec.selector.matches(victim.labels)]
            if len(covering) > 1:
                return None
            counts.update((victim.namespace, budget.metadata.name) for budget in covering)
        return counts

    def within_budgets(self, victims: Iterable[RunningPod], earlier: Disruptions | None = None) -> bool:
        """`earlier` are the disruptions that the same plan has counted already."""
        if not self.budgets:
            return True
        if (counts := self.disruptions(victims)) is None:
            return False
        earlier = earlier or Counter()
        return all(
            count + earlier[namespace, name] <= self.budgets[namespace][name].status.disruptions_allowed
            for (namespace, name), count in counts.items()
        )

    # What it costs

    def cost(self, victims: Iterable[RunningPod], unix_now: float) -> Cost:
        return Cost.total(Cost(self._gpu(pod), 1, max(unix_now - pod.started, 0)) for pod in victims)

    def gpu_lost_with(self, uids: Iterable[str]) -> list[float]:
        """Returns the GPU that each pod holds, or that its whole gang does."""
        of_gang: dict[str, float] = {}

        def gpu(uid: str) -> float:
            if (pod := self.by_uid.get(uid)) is None:
                return 0
            if not pod.gang:
                return self._gpu(pod)
            if pod.gang not in of_gang:
                of_gang[pod.gang] = sum(map(self._gpu, self.of_gang(pod.gang)))
            return of_gang[pod.gang]

        return list(map(gpu, uids))

    def parts(self, pod: RunningPod) -> tuple[tuple[CardModel, int], ...]:
        pod.parts = pod.parts or tuple(self.ledger.parts_held(pod.uid).items())
        return pod.parts

    def _gpu(self, pod: RunningPod) -> float:
        if pod.gpu is None:
            charge = self.ledger.charges.get(pod.uid)
            nodes = filter(None, map(self.ledger.nodes.get, charge.nodes if charge else ()))
            cards = (card for node in nodes for pool in node.cards.values() for card in pool)
            pod.gpu = sum(
                card.part_held(card.usage_by_owner[pod.uid]) for card in cards if pod.uid in card.usage_by_owner
            )
        return pod.gpu
