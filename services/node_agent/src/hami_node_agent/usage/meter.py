"""Follows the plugins' scans: the latest figures, how long each pod has been idle, and how much it has used."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hami_node_agent.node_cache import NodeCache
from hami_node_agent.usage.attribution import CardUse, ContainerUse, attribute
from hami_sdk.plugin.driver import Tenant
from hami_sdk.proto.node_agent_pb2 import Report

_SECONDS_KEPT_AFTER_THE_END = 600  # Prometheus must get to see the last value of a pod's counter.


class CardSample(NamedTuple):
    """A card's last scan. Its times are monotonic."""

    use: CardUse
    taken_at: float
    valid_until: float
    idle_since: dict[str, float]  # The key is a pod's UID. A pod that works, or may have, has no entry.


@dataclass(slots=True)
class UsedTime:
    """For how long cards have worked for one pod, since this agent began to measure it."""

    namespace: str
    name: str
    since: int  # This is a Unix time.
    card_seconds: float = 0
    measured_at: float = 0


class UsageMeter:
    """Its maps are replaced whole, because the metrics are collected on another thread."""

    def __init__(self, cache: NodeCache, monotonic: Callable[[], float], unix_now: Callable[[], float]) -> None:
        self._cache, self.monotonic, self._unix_now = cache, monotonic, unix_now
        self._samples: dict[str, CardSample] = {}  # The key is the card's id.
        self.used: dict[str, UsedTime] = {}  # The key is the pod's UID.
        self.on_sample: list[Callable[[], None]] = []

    def samples(self) -> Iterator[CardSample]:
        """Leaves out the cards whose plugin has gone silent."""
        now = self.monotonic()
        return (sample for sample in self._samples.values() if now < sample.valid_until)

    def take(self, report: Report) -> None:
        now, pods = self.monotonic(), self._cache.pods()
        tenants_on: defaultdict[str, list[Tenant]] = defaultdict(list)
        for tenant in self._cache.view().tenants:
            for card_id in {share.card for share in tenant.shares}:
                tenants_on[card_id].append(tenant)
        samples = {sample.use.card.id: sample for sample in self.samples()}
        used = {uid: each for uid, each in self.used.items() if now - each.measured_at < _SECONDS_KEPT_AFTER_THE_END}
        for card in report.usage:
            use, before = attribute(card, tenants_on[card.id], pods), samples.get(card.id)
            idle_since = {}
            for uses in by_pod(use.containers):
                if (busy_percent := busy_of(uses)) is None:
                    continue
                pod, meta = uses[0].pod, uses[0].pod.metadata
                if not busy_percent and pod.status.phase == "Running":
                    idle_since[meta.uid] = before.idle_since.get(meta.uid, now) if before else now
                if meta.uid not in used:
                    used[meta.uid] = UsedTime(meta.namespace, meta.name, int(self._unix_now()))
                used[meta.uid].measured_at = now
                used[meta.uid].card_seconds += busy_percent / 100 * (now - before.taken_at) if before else 0
            samples[card.id] = CardSample(use, now, now + report.valid_seconds, idle_since)
        self._samples, self.used = samples, used
        for listener in self.on_sample:
            listener()


def by_pod(containers: list[ContainerUse]) -> list[list[ContainerUse]]:
    groups = defaultdict(list)
    for use in containers:
        groups[use.pod.metadata.uid].append(use)
    return list(groups.values())


def busy_of(uses: list[ContainerUse]) -> float | None:
    """Returns the sum for one pod's containers on a card, or None if that of any is not known."""
    percents = [use.busy_percent for use in uses if use.busy_percent is not None]
    return min(sum(percents), 100) if len(percents) == len(uses) else None
