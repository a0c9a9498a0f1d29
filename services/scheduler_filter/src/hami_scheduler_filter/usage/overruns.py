"""Tells those concerned about memory that is taken without a booking, and evicts a pod that takes a neighbour's."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.usage.assessment import Overrun
from hami_scheduler_filter.usage.device_pods import DevicePod, DevicePods
from hami_scheduler_filter.usage.tracker import MIN_SECONDS_BETWEEN_REPORTS, AssessedCard, UsageTracker
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref

Mode = Literal["report", "evict"]
log = logging.getLogger(__name__)
_SECONDS_BETWEEN_REPEATS = 1800  # Kubernetes deletes an event after an hour.
_SECONDS_AFTER_A_REFUSAL = 30
_SECONDS_OF_A_SHORTFALL = MIN_SECONDS_BETWEEN_REPORTS - 1  # So no single report has a pod evicted.


@dataclass(slots=True)
class CardTrouble:
    """What has been wrong on one card, in each report since the given times."""

    over_since: dict[str, float] = field(default_factory=dict)  # The key is an overrun's owner.
    overruns: list[Overrun] = field(default_factory=list)  # These have lasted.
    shortfall: int = 0
    short_since: float = 0
    told_at: dict[tuple[str, str], float] = field(default_factory=dict)  # The key is an event's reason and a UID.
    refused_at: dict[str, float] = field(default_factory=dict)  # The API server has refused to evict these pods.


class OverrunGuard:
    """Acts only when a report comes, so nobody is ever evicted on old figures."""

    def __init__(
        self,
        tracker: UsageTracker,
        pods: DevicePods,
        *,
        executor: Executor,
        events: Events,
        mode: Mode,
        overrun_after: float,
        is_placing: Callable[[], bool],
    ) -> None:
        self._pods, self._executor, self._events = pods, executor, events
        self._mode, self._overrun_after, self._is_placing = mode, overrun_after, is_placing
        self.troubles: dict[str, dict[str, CardTrouble]] = {}  # The keys are the node and then the card's id.
        self.evictions: Counter[str] = Counter()  # The key is the namespace.
        self._due: asyncio.Queue[tuple[DevicePod, CardTrouble, str]] = asyncio.Queue()
        tracker.on_report.append(self._review_node)
        tracker.on_stale.append(self._forget_node)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._evict(*await self._due.get()))

    def _forget_node(self, node: str) -> None:
        self.troubles.pop(node, None)

    def _review_node(self, node: str, cards: list[AssessedCard]) -> bool:
        before = self.troubles.pop(node, {})
        for assessed in cards:
            if assessed.assessment.unbooked:
                trouble = before.get(assessed.card.id) or CardTrouble()
                self.troubles.setdefault(node, {})[assessed.card.id] = trouble
                self._update(trouble, assessed)
                if self._is_placing():
                    self._tell(node, trouble, assessed)
                    self._choose_victim(node, trouble, assessed)
        return node in self.troubles

    def _update(self, trouble: CardTrouble, assessed: AssessedCard) -> None:
        now, assessment = loop_time(), assessed.assessment
        overruns = [each for each in assessment.overruns if self._pods.find(each.uid)]
        trouble.over_since = {each.owner: trouble.over_since.get(each.owner, now) for each in overruns}
        trouble.overruns = [each for each in overruns if now - trouble.over_since[each.owner] >= self._overrun_after]
        trouble.short_since = trouble.short_since if trouble.shortfall else now
        trouble.shortfall = assessment.shortfall
        trouble.told_at = {key: at for key, at in trouble.told_at.items() if now - at < _SECONDS_BETWEEN_REPEATS}
        trouble.refused_at = {uid: at for uid, at in trouble.refused_at.items() if now - at < _SECONDS_AFTER_A_REFUSAL}

    def _warn(self, trouble: CardTrouble, about: Ref, reason: str, message: str) -> None:
        if (reason, about.uid) not in trouble.told_at:
            trouble.told_at[reason, about.uid] = loop_time()
            self._events.warning(about, reason, message)

    def _tell(self, node: str, trouble: CardTrouble, assessed: AssessedCard) -> None:
        """A pod's events name no other pod, because its owner reads them."""
        card = _named(node, assessed)
        for overrun in trouble.overruns:
            for pod in self._pods_of(overrun.owner, assessed):
                self._warn(trouble, pod.ref, "MemoryOverShare", f"{_uses(overrun)} {card}")
        claims = {claim.uid for claim in assessed.assessment.shared_claims}
        if outside := [each for each in assessed.assessment.unbooked if not each.owner or each.owner in claims]:
            names = ", ".join(
                each.process or f"{each.namespace}/{each.name}".strip("/") or "unknown" for each in outside
            )
            message = f"{sum(each.memory for each in outside):,} MiB of {card} are in use without a share, by {names}"
            self._warn(trouble, Ref("", node, node), "UnbookedMemory", f"{message}. That memory is not handed out.")
        if trouble.shortfall and loop_time() - trouble.short_since >= self._overrun_after:
            message = f"others use more of {card} than they have booked, so this pod may not get all of its share"
            for owner in assessed.assessment.unused:
                for pod in self._pods_of(owner, assessed):
                    self._warn(trouble, pod.ref, "ShareAtRisk", message)

    def _pods_of(self, owner: str, assessed: AssessedCard) -> Iterator[DevicePod]:
        return filter(None, map(self._pods.find, sorted(assessed.assessment.pods_of(owner))))

    def _choose_victim(self, node: str, trouble: CardTrouble, assessed: AssessedCard) -> None:
        if not trouble.shortfall or loop_time() - trouble.short_since < _SECONDS_OF_A_SHORTFALL:
            return
        pods = {each.uid: pod for each in trouble.overruns if (pod := self._pods.find(each.uid))}
        candidates = []
        for overrun in trouble.overruns:
            if overrun.uid in self._pods.terminating or overrun.uid in trouble.refused_at:
                continue
            if why := self._why_spared(overrun, pods[overrun.uid]):
                message = f"{_harm(overrun, node, assessed)}. It is not evicted, because {why}."
                self._warn(trouble, pods[overrun.uid].ref, "NeighbourHarmed", message)
            else:
                candidates.append(overrun)
        candidates.sort(key=lambda each: (pods[each.uid].running.priority, -each.excess))
        if victim := assessed.assessment.victim(candidates):
            self._pods.terminating.add(victim.uid)
            self._due.put_nowait((pods[victim.uid], trouble, _harm(victim, node, assessed)))

    def _why_spared(self, overrun: Overrun, pod: DevicePod) -> str:
        if self._mode == "report":
            return "the filter only reports overruns (--overrun=report)"
        if not overrun.started_by_us:
            return f"an earlier device plugin started {'one of them' if overrun.claim else 'it'}"
        return "it is exempt from evictions" if pod.running.is_exempt else ""

    async def _evict(self, pod: DevicePod, trouble: CardTrouble, harm: str) -> None:
        try:
            await self._executor.evict([pod.running])
        except ApiError as error:
            log.warning("evicting %s/%s for its memory: %s", pod.ref.namespace, pod.ref.name, error)
            self._pods.terminating.discard(pod.ref.uid)
            trouble.refused_at[pod.ref.uid] = loop_time()
            why = "its disruption budget allows no eviction" if error.status == 429 else f"of HTTP {error.status}"
            self._warn(trouble, pod.ref, "NeighbourHarmed", f"{harm}. It is not evicted yet, because {why}.")
        else:
            log.info("evicted %s/%s: %s", pod.ref.namespace, pod.ref.name, harm)
            self.evictions[pod.ref.namespace] += 1
            self._events.warning(pod.ref, "EvictedOverShare", f"evicted, because {harm}")


def _named(node: str, assessed: AssessedCard) -> str:
    return f"card {assessed.card.index} of {node}"


def _uses(overrun: Overrun) -> str:
    who = f"the pods that share {overrun.claim} use" if overrun.claim else "it uses"
    return f"{who} {overrun.used:,} MiB, with a share of {overrun.share:,} MiB, on"


def _harm(overrun: Overrun, node: str, assessed: AssessedCard) -> str:
    lacking = f"{assessed.assessment.shortfall:,} MiB"
    harm = f"{_uses(overrun)} {_named(node, assessed)}, where other pods now lack {lacking} of their shares"
    return f"{harm}, and it takes the most of the claim" if overrun.claim else harm
