"""The running pods as preemption sees them: how important each is, which go together, and which are exempt."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from hami_sdk.model.label_selectors import LabelSelector
from hami_sdk.model.objects import Model, Object, Pod
from hami_sdk.model.pod_group import gang_of

# A pod's *level* is the priority that a preemptor must exceed to evict it. These two lie beyond any priority.
LEAVING = -math.inf
EXEMPT = math.inf
_KUEUE = "kueue.x-k8s.io/"
_SECONDS_UNTIL_STUCK = 60  # A terminating pod counts as stuck this long after its deadline.


class _BudgetSpec(Model):
    selector: LabelSelector | None = None


class _BudgetStatus(Model):
    disruptions_allowed: int = 0


class DisruptionBudget(Object):
    """A PodDisruptionBudget."""

    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


class Exemptions(NamedTuple):
    """Which pods are never evicted."""

    scheduler_name: str = ""  # Only this scheduler's pods are evicted. If it is empty, any may be.
    namespaces: Collection[str] = ()
    priority_classes: Collection[str] = ()

    def cover(self, pod: Pod) -> bool:
        meta, spec = pod.metadata, pod.spec
        return (
            self.scheduler_name not in ("", spec.scheduler_name)
            or meta.namespace in self.namespaces
            or spec.priority_class_name in self.priority_classes
            # Kueue preempts its own pods.
            or any(key.startswith(_KUEUE) for key in (*meta.labels, *meta.annotations))
        )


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

    @classmethod
    def of(cls, pod: Pod, exemptions: Exemptions) -> "RunningPod":
        meta, spec = pod.metadata, pod.spec
        leaves_by = datetime.fromisoformat(meta.deletion_timestamp).timestamp() if meta.deletion_timestamp else None
        identity = (meta.namespace, meta.name, meta.uid, spec.node_name)
        return cls(*identity, spec.priority, gang_of(pod), exemptions.cover(pod), leaves_by, meta.labels)

    def assume_terminating(self, unix_now: float) -> None:
        """Call this after an eviction, so that no other plan counts the pod as a victim before the watch reports it."""
        self.leaves_by = self.leaves_by or unix_now


class RunningPods:
    """The bound pods that preemption may consider, with their gangs and disruption budgets."""

    def __init__(self) -> None:
        self.by_uid: dict[str, RunningPod] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # The keys are the namespace and then the name.
        self._gangs: dict[str, dict[str, RunningPod]] = {}
        self._priorities: Counter[int] = Counter()

    def put(self, pod: RunningPod) -> None:
        self.drop(pod.uid)
        self.by_uid[pod.uid] = pod
        self._priorities[pod.priority] += 1
        if pod.gang:
            self._gangs.setdefault(pod.gang, {})[pod.uid] = pod

    def drop(self, uid: str) -> None:
        pod = self.by_uid.pop(uid, None)
        if pod is None:
            return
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

    def any_below(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def evicted_with(self, uid: str) -> list[RunningPod]:
        """Returns the pod, or all members of its gang that are not terminating."""
        pod = self.by_uid[uid]
        if not pod.gang:
            return [pod]
        return [member for member in self._gangs[pod.gang].values() if member.leaves_by is None]

    def levels(self, uids: Iterable[str], unix_now: float) -> list[float]:
        """Returns each pod's level. A gang has the level of its most important member."""
        group_levels: dict[str, float] = {}

        def level(uid: str) -> float:
            if (pod := self.by_uid.get(uid)) is None:  # It is a reservation.
                return EXEMPT
            if pod.leaves_by is not None:
                return LEAVING if unix_now < pod.leaves_by + _SECONDS_UNTIL_STUCK else EXEMPT
            if not pod.gang and pod.namespace not in self.budgets:
                return EXEMPT if pod.is_exempt else pod.priority
            if (key := pod.gang or uid) not in group_levels:
                together = self.evicted_with(uid)
                can_go = not any(each.is_exempt for each in together) and self.within_budgets(together)
                group_levels[key] = max(each.priority for each in together) if can_go else EXEMPT
            return group_levels[key]

        return list(map(level, uids))

    def within_budgets(self, victims: Iterable[RunningPod]) -> bool:
        disruptions: Counter[tuple[str, str]] = Counter()
        for victim in victims:
            budgets = self.budgets.get(victim.namespace, {}).values()
            covering = [b for b in budgets if b.spec.selector is not None and b.spec.selector.matches(victim.labels)]
            if len(covering) > 1:  # The Eviction API refuses such a pod.
                return False
            for budget in covering:
                key = victim.namespace, budget.metadata.name
                disruptions[key] += 1
                if disruptions[key] > budget.status.disruptions_allowed:
                    return False
        return True
