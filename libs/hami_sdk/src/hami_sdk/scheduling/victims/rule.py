"""What a caller of the planner may require of the victims, besides their priority and their disruption budgets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

from hami_sdk.scheduling.victims.running_pods import RunningPod


class VictimRule(Protocol):
    """If it allows a set of victims, it should allow each part of that set too. Gangs come whole."""

    @property
    def spares_work(self) -> bool:
        """True if a victim costs more for the time that it has run, and not only for the GPU that it holds."""

    def allows(self, victims: Sequence[RunningPod]) -> bool: ...

    def after(self, victims: Sequence[RunningPod]) -> Self:
        """Returns the rule for the further victims of a plan that has those already."""


class OnlyNamespaces(NamedTuple):
    """Allows the pods of some namespaces."""

    includes: Callable[[str], bool]
    spares_work: bool = False

    def allows(self, victims: Sequence[RunningPod]) -> bool:
        return all(self.includes(victim.namespace) for victim in victims)

    def after(self, victims: Sequence[RunningPod]) -> Self:
        return self
