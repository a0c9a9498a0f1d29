"""The running pods as preemption sees them: how important each is, who goes with it, and who must be spared."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from hami_sdk.model.label_selectors import LabelSelector
from hami_sdk.model.objects import Model, Object, Pod
from hami_sdk.model.pod_group import gang_of

LEAVING, SPARED = -math.inf, math.inf  # levels beyond any priority
_KUEUE = "kueue.x-k8s.io/"
_SECONDS_UNTIL_STUCK = 60  # past a terminating pod's deadline, after which it counts as stuck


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

    scheduler_name: str = ""  # only its pods are evicted; empty for any
    namespaces: Collection[str] = ()
    priority_classes: Collection[str] = ()

    def spare(self, pod: Pod) -> bool:
        meta, spec = pod.metadata, pod.spec
        return (
            self.scheduler_name not in ("", spec.scheduler_name)
            or meta.namespace in self.namespaces
            or spec.priority_class_name in self.priority_classes
            or any(key.startswith(_KUEUE) for key in (*meta.labels, *meta.annotations))  # Kueue preempts for itself
        )


class Occupant(Struct, gc=False):
    """A bound pod, with what preemption needs to know about it."""

    namespace: str
    name: str
    uid: str
    node: str
    priority: int
    gang: str = ""
    spared: bool = False
    leaves_by: float | None = None  # Unix seconds, if it is terminating
    labels: dict[str, str] = {}

    @classmethod
    def of(cls, pod: Pod, exemptions: Exemptions) -> "Occupant":
        meta, spec = pod.metadata, pod.spec
        leaves_by = datetime.fromisoformat(meta.deletion_timestamp).timestamp() if meta.deletion_timestamp else None
        identity = (meta.namespace, meta.name, meta.uid, spec.node_name)
        return cls(*identity, spec.priority, gang_of(pod), exemptions.spare(pod), leaves_by, meta.labels)


class Occupants:
    """The bound pods that preemption may consider, with their gangs and disruption budgets."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Occupant] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # by namespace, then name
        self._gangs: dict[str, dict[str, Occupant]] = {}
        self._priorities: Counter[int] = Counter()

    def put(self, occupant: Occupant) -> None:
        self.drop(occupant.uid)
        self.by_uid[occupant.uid] = occupant
        self._priorities[occupant.priority] += 1
        if occupant.gang:
            self._gangs.setdefault(occupant.gang, {})[occupant.uid] = occupant

    def drop(self, uid: str) -> None:
        if occupant := self.by_uid.pop(uid, None):
            self._priorities[occupant.priority] -= 1
            if not self._priorities[occupant.priority]:
                del self._priorities[occupant.priority]
            if occupant.gang and self._gangs[occupant.gang].pop(uid) and not self._gangs[occupant.gang]:
                del self._gangs[occupant.gang]

    def any_below(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def going_with(self, uid: str) -> list[Occupant]:
        """The pod, and the rest of its gang."""
        occupant = self.by_uid[uid]
        return [o for o in self._gangs[occupant.gang].values() if o.leaves_by is None] if occupant.gang else [occupant]

    def levels(self, uids: Iterable[str], now: float) -> list[float]:
        """For each pod, the priority that a preemptor must exceed to be rid of it."""
        gangs: dict[str, float] = {}

        def level(uid: str) -> float:
            if (occupant := self.by_uid.get(uid)) is None:  # a reservation
                return SPARED
            if occupant.leaves_by is not None:
                return LEAVING if now < occupant.leaves_by + _SECONDS_UNTIL_STUCK else SPARED
            if not occupant.gang and occupant.namespace not in self.budgets:
                return SPARED if occupant.spared else occupant.priority
            if (key := occupant.gang or uid) not in gangs:
                together = self.going_with(uid)
                can_go = not any(each.spared for each in together) and self.within_budgets(together)
                gangs[key] = max(each.priority for each in together) if can_go else SPARED
            return gangs[key]

        return list(map(level, uids))

    def within_budgets(self, victims: Iterable[Occupant]) -> bool:
        spent: Counter[tuple[str, str]] = Counter()
        for victim in victims:
            budgets = self.budgets.get(victim.namespace, {}).values()
            covering = [b for b in budgets if b.spec.selector is not None and b.spec.selector.matches(victim.labels)]
            if len(covering) > 1:  # the Eviction API refuses such a pod
                return False
            for budget in covering:
                spent[key := (victim.namespace, budget.metadata.name)] += 1
                if spent[key] > budget.status.disruptions_allowed:
                    return False
        return True
