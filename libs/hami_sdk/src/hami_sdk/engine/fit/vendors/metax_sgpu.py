"""MetaX sGPU's fit rules."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import Check, check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import allocated_cards, grouped
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Cards, Column, each
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.metax_sgpu import TOPOLOGY_AWARE, ServiceClass, Sgpu, SgpuState
from hami_sdk.wire.keys import is_true


def _zone(card: Card) -> int:
    return max(int(card.state.zone), 0)


def _linked_pairs(cards: Iterable[Card]) -> int:
    return sum(math.comb(len(zone), 2) for zone in grouped(filter(_zone, cards), _zone))


@check(Reason.APP_CLASS, cacheable=True)
def other_class(cards: Cards, fit: "SgpuFit") -> Column:
    def clashes(gpu: SgpuState) -> bool:
        rivals = {"": gpu.online + gpu.offline, "online": gpu.classless, "offline": gpu.classless + gpu.online}
        return rivals[fit.service_class.app_class] > 0

    return each(cards.state, clashes)


@check(Reason.QOS, cacheable=True)
def other_qos(cards: Cards, fit: "SgpuFit") -> Column:
    qos = fit.service_class.qos
    return bool(qos) and each(cards.state, lambda gpu: not gpu.idle and gpu.qos not in ("", qos))


_ONLINE_CHECKS = (
    replace(checks.unhealthy, reason=Reason.UNHEALTHY),
    checks.cordoned,
    other_class,
    other_qos,
    *checks.AVAILABLE,
    checks.short_of_memory,
)


class SgpuFit(FitContext):
    """It keeps app classes and QoS policies apart, and takes whole cards from one link zone."""

    vendor: Sgpu
    checks: tuple[Check, ...] = (*_ONLINE_CHECKS, checks.short_of_cores, *checks.EXCLUSIVITY)

    def _prepare(self) -> None:
        self.service_class = ServiceClass.of(self.options, self.quantities.cores)
        self.online = self.service_class.app_class == "online"
        self.cache_by = CacheBy.CARD_STATES if self.online or self.exclusive else CacheBy.FAILURE_COUNTS
        if self.online:
            self.checks = _ONLINE_CHECKS

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if self.online:
            return (sorted(cards, key=lambda card: card.state.crowding),)
        if not self.exclusive or self.service_class.app_class:
            return (cards,)
        passing = self.passing(cards, failures)
        zones = sorted(grouped(filter(_zone, passing), _zone), key=len)
        drained = [card for zone in zones for card in zone] + [card for card in passing if not _zone(card)]
        return (next((zone for zone in zones if len(zone) >= self.quantities.count), drained),)

    def usage_on(self, card: Card) -> DeviceUsage:
        return replace(super().usage_on(card), tags=frozenset([self.service_class]))

    def max_bonus(self) -> float | None:
        if self.online:
            return 0
        aware = is_true(self.options[TOPOLOGY_AWARE]) if TOPOLOGY_AWARE in self.options else self.vendor.topology_aware
        return math.inf if aware and self.exclusive else None

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        if self.online:
            penalty = 0
            for cards in allocated_cards(node, allocations):
                for card in cards:
                    only_offline, online, offline = card.state.crowding
                    penalty += 100 * offline if only_offline else 20 * online + 2 * offline
            return -10_000.0 * penalty
        ids = {allocation.card_id for allocation in allocations if allocation.usage.exclusive}
        idle = [card for card in node.cards[self.vendor.word] if card.state.idle]
        taken = _linked_pairs(card for card in idle if card.id in ids)
        left = _linked_pairs(card for card in idle if card.id not in ids)
        broken = _linked_pairs(idle) - taken - left
        return 100_000.0 * (10 * taken - broken)
