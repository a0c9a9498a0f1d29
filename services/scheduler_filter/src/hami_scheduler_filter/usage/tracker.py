"""Keeps each node's last usage report, and the ledger's unbooked memory in step with it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.usage.assessment import MIN_UNBOOKED, Assessment
from hami_scheduler_filter.usage.claim_groups import SharedClaim
from hami_scheduler_filter.usage.device_pods import DevicePods
from hami_sdk.engine.ledger.charge import CLAIM_PREFIX
from hami_sdk.proto.usage_report_pb2 import MeasuredCard, UsageReport
from hami_sdk.vendors.cards import Card, UnbookedMemory

MIN_SECONDS_BETWEEN_REPORTS, _MAX_SECONDS_BETWEEN_REPORTS = 5, 60
# In a large cluster, the nodes with something to watch and the others each report at about this rate in all.
_WATCHED_REPORTS_PER_SECOND, _QUIET_REPORTS_PER_SECOND = 100, 50
_REPORTS_MISSED_UNTIL_STALE = 3
_SECONDS_A_PEAK_COUNTS = 20
_MIN_RISE = 64  # This is in MiB.
_NODES_PER_STEP = 200


class AssessedCard(NamedTuple):
    """One card of a report that has just come."""

    card: Card
    measured: MeasuredCard
    assessment: Assessment


class _Peak(NamedTuple):
    unbooked: UnbookedMemory
    seen_at: float


# The key is a pod's namespace and name, and whether the memory is a foreign process's.
_Peaks = dict[tuple[str, str, bool], _Peak]


@dataclass(slots=True)
class NodeUsage:
    """What is known of one node's use."""

    report: UsageReport
    received_at: float = 0
    stale_at: float = 0
    peaks: dict[str, _Peaks] = field(default_factory=dict)  # The key of this and the next is a card's id.
    shared_claims: dict[str, Sequence[SharedClaim]] = field(default_factory=dict)


class UsageTracker:
    """A report that says nothing new leaves the ledger alone, so it voids no cache and wakes no pod."""

    def __init__(self, cache: ClusterCache, pods: DevicePods) -> None:
        self._cache, self._ledger, self._leaving = cache, cache.ledger, pods.terminating
        self.nodes: dict[str, NodeUsage] = {}
        self._watched: set[str] = set()
        # Each listener gets a node's name and cards, and returns True if it wants the next report soon.
        self.on_report: list[Callable[[str, list[AssessedCard]], bool]] = []
        self.on_stale: list[Callable[[str], None]] = []

    def take(self, report: UsageReport) -> float:
        """Returns the seconds after which the node should report again."""
        if report.node not in self._ledger.nodes or not self._cache.is_current:
            return MIN_SECONDS_BETWEEN_REPORTS
        now, cards = loop_time(), list(self._assess(report))
        usage = self.nodes.setdefault(report.node, NodeUsage(report))
        peaks = {each.card.id: _peaks(each, usage.peaks.get(each.card.id, {}), now) for each in cards}
        usage.report, usage.received_at, usage.peaks = report, now, {card: own for card, own in peaks.items() if own}
        usage.shared_claims = {each.card.id: own for each in cards if (own := each.assessment.shared_claims)}
        unbooked = {card: tuple(peak.unbooked for peak in own.values()) for card, own in usage.peaks.items()}
        self._ledger.set_unbooked(report.node, unbooked)
        is_wanted_soon = [listener(report.node, cards) for listener in self.on_report]
        seconds = self._seconds_until_next(report.node, is_watched=bool(unbooked) or any(is_wanted_soon))
        usage.stale_at = now + (_REPORTS_MISSED_UNTIL_STALE + 1) * seconds
        return seconds

    def _seconds_until_next(self, node: str, *, is_watched: bool) -> float:
        if is_watched:
            self._watched.add(node)
            seconds = len(self._watched) / _WATCHED_REPORTS_PER_SECOND
        else:
            self._watched.discard(node)
            seconds = len(self.nodes) / _QUIET_REPORTS_PER_SECOND
        return min(max(seconds, MIN_SECONDS_BETWEEN_REPORTS), _MAX_SECONDS_BETWEEN_REPORTS)

    def _assess(self, report: UsageReport) -> Iterator[AssessedCard]:
        measured = {card.id: card for card in report.cards}
        for cards in self._ledger.nodes[report.node].cards.values():
            for card in cards:
                if own := measured.get(card.id):
                    shared = tuple(self._shared_claims(card)) if self._cache.claims else ()
                    yield AssessedCard(card, own, Assessment(card, own, self._cache.bound, self._leaving, shared))

    def _shared_claims(self, card: Card) -> Iterator[SharedClaim]:
        claims = self._cache.claims
        for owner, usage in card.usage_by_owner.items():
            charge = self._ledger.charges[owner]
            if claims and charge.name.startswith(CLAIM_PREFIX):
                namespace = charge.scope.namespace
                state = claims.by_key.get(f"{namespace}/{charge.name.removeprefix(CLAIM_PREFIX)}")
                consumers = {consumer.uid for consumer in state.claim.status.reserved_for} if state else ()
                yield SharedClaim(owner, namespace, charge.name, usage.memory, consumers)

    async def drop_stale_forever(self) -> None:
        while True:
            await asyncio.sleep(MIN_SECONDS_BETWEEN_REPORTS)
            for number, (name, usage) in enumerate(list(self.nodes.items()), start=1):
                if usage.stale_at <= loop_time():
                    del self.nodes[name]
                    self._watched.discard(name)
                    self._ledger.set_unbooked(name, {})
                    for listener in self.on_stale:
                        listener(name)
                if number % _NODES_PER_STEP == 0:
                    await asyncio.sleep(0)


def _peaks(assessed: AssessedCard, before: _Peaks, now: float) -> _Peaks:
    """Use rises and falls all the time. So a peak counts for a while, unless whoever had it has left the card."""
    peaks = {}
    for unbooked in assessed.assessment.unbooked:
        key = unbooked.namespace, unbooked.name, bool(unbooked.process)
        peak = before.get(key)
        if peak is None or unbooked.owner != peak.unbooked.owner or unbooked.memory >= peak.unbooked.memory + _MIN_RISE:
            peak = _Peak(unbooked, now)
        elif unbooked.memory > peak.unbooked.memory - MIN_UNBOOKED and unbooked.process == peak.unbooked.process:
            peak = _Peak(peak.unbooked, now)
        elif now - peak.seen_at >= _SECONDS_A_PEAK_COUNTS:
            peak = _Peak(unbooked, now)
        peaks[key] = peak
    for key, peak in before.items():
        is_still_there = peak.unbooked.owner in assessed.card.usage_by_owner
        if key not in peaks and is_still_there and now - peak.seen_at < _SECONDS_A_PEAK_COUNTS:
            peaks[key] = peak
    return dict(sorted(peaks.items()))
