"""Ascend's fit rules."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import allocated_cards, grouped, largest_group_first, largest_group_fraction
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Cards, Column, at_least, each
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.ascend import NOT_ENPU, Ascend, NpuTraits, is_enpu, is_soft
from hami_sdk.vendors.cards import Card, DeviceUsage


def _network(card: Card) -> Hashable:
    npu: NpuTraits = card.traits
    return npu.network


@check(Reason.MODE, eviction_helps=False, cacheable=True)
def wrong_mode(cards: Cards, fit: "AscendFit") -> Column:
    if fit.enpu_policy != NOT_ENPU:
        return each(cards.state, lambda npu: not npu.allows_enpu)
    if is_soft(fit.options):
        return each(cards.state, lambda npu: not npu.allows_soft)
    return fit.has_enpu_cards and each(cards.state, lambda npu: npu.allows_enpu and not npu.allows_soft)


@check(Reason.QOS, cacheable=True)
def other_enpu_policy(cards: Cards, fit: "AscendFit") -> Column:
    """A die is shared under one ENPU policy, or without ENPU."""
    return fit.has_enpu_cards and each(cards.state, lambda npu: not npu.policies <= {fit.enpu_policy})


class AscendFit(FitContext):
    """It takes whole modules on a SuperPod, and otherwise prefers NPUs on one network."""

    vendor: Ascend
    checks = (wrong_mode, other_enpu_policy, *checks.PLAIN)
    cache_by = CacheBy.CARD_STATES

    def _prepare(self) -> None:
        self.enpu_policy = self.vendor.enpu_policy(self.options) if is_enpu(self.options) else NOT_ENPU
        self.has_enpu_cards = any(npu.allows_enpu or npu.policies for npu in self.table.state.values)

    def usage_on(self, card: Card) -> DeviceUsage:
        usage = super().usage_on(card)
        return usage if self.enpu_policy == NOT_ENPU else replace(usage, tags=frozenset([self.enpu_policy]))

    def core_budget_on(self, cards: Cards) -> Column:
        # Older plugins advertise the number of physical cores, which is no percentage.
        return at_least(cards.cores, 100) if is_soft(self.options) or self.enpu_policy != NOT_ENPU else cards.cores

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if self.quantities.count > 1 and self.vendor.chip.super_pod:
            modules = grouped(self.passing(cards, failures), lambda card: card.index // 2)
            failures[Reason.TOO_FEW_PASSED] = 0  # The refusal names this reason even when no module is whole.
            return ([card for module in modules if len(module) == 2 for card in module],)
        if self.quantities.count > 1 and self.vendor.networked and all(_network(card) is not None for card in cards):
            return (largest_group_first(self.passing(cards, failures), _network),)
        return (cards,)

    def max_bonus(self) -> float | None:
        return 10 if self.vendor.networked and any(npu.network is not None for npu in self.table.state.values) else None

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        return 10 * largest_group_fraction(allocated_cards(node, allocations), _network)
