"""What NVIDIA adds to the plain fit rules: modes, NUMA binding, link topology and MIG."""

from collections.abc import Hashable, Sequence
from itertools import groupby

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import grouped
from hami_sdk.engine.fit.vendors.nvidia_links import best_linked
from hami_sdk.engine.ledger.columns import Cards, Column, each, where
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import NO_USAGE, Card, DeviceUsage
from hami_sdk.vendors.nvidia.links import links_or_none
from hami_sdk.vendors.nvidia.mig import PREFERENCE, MigCard, read_preference
from hami_sdk.vendors.nvidia.state import MODE, NUMA_BIND, ModeMismatch, Server
from hami_sdk.wire.keys import is_true

_BEFORE_NUMA = (Reason.NOT_HEALTHY, Reason.CORDONED, Reason.HELD, Reason.TYPE_MISMATCH)


def _is_mig(state: object) -> bool:
    return isinstance(state, MigCard)


@check(Reason.NOT_HEALTHY, eviction_helps=False, cacheable=True)
def mode_changed(cards: Cards, fit: "NvidiaFit") -> Column:
    return fit.has_special_cards and each(cards.state, lambda state: state is ModeMismatch.MODE_CHANGED)


@check(Reason.TYPE_MISMATCH, eviction_helps=False, cacheable=True)
def exported(cards: Cards, fit: "NvidiaFit") -> Column:
    return fit.has_special_cards and each(cards.state, lambda state: isinstance(state, Server))


@check(Reason.TYPE_MISMATCH, eviction_helps=False, cacheable=True)
def wrong_mode(cards: Cards, fit: "NvidiaFit") -> Column:
    return MODE in fit.options and each(cards.mode, lambda mode: mode not in fit.options[MODE])


@check(Reason.MIG, cacheable=True)
def no_mig_placement(cards: Cards, fit: "NvidiaFit") -> Column:
    return fit.has_mig_cards and each(cards.state, lambda state: _is_mig(state) and fit.instance(state) is NO_USAGE)


class NvidiaFit(FitContext):
    """It gives a share of a plain card, or an instance of a MIG card."""

    checks = (
        checks.unhealthy,
        mode_changed,
        checks.cordoned,
        checks.held,
        checks.over_queue_limit,
        exported,
        wrong_mode,
        *checks.AVAILABLE,
        *checks.ENOUGH,
        *checks.EXCLUSIVITY,
        no_mig_placement,
    )

    def _prepare(self) -> None:
        states = self.table.state.values
        self.has_special_cards = states != [None]
        self.has_mig_cards = self.has_special_cards and any(map(_is_mig, states))
        self._instances: dict[MigCard, DeviceUsage] = {}
        self._numa_bound = is_true(self.options.get(NUMA_BIND, ""))
        self.cache_by = CacheBy.CARD_STATES if self._numa_bound or self.has_mig_cards else CacheBy.FAILURE_COUNTS
        if self._numa_bound:
            self.card_order = self.policy.numa_bound_card_order

    def instance(self, card: MigCard) -> DeviceUsage:
        """Returns the MIG instance that the request would get, or NO_USAGE if there is none."""
        if card not in self._instances:
            quantities = self.quantities
            memory = quantities.memory or card.memory * quantities.percent // 100
            preferred = read_preference(self.options.get(PREFERENCE, ""))
            found = card.find(memory, quantities.cores, whole=quantities.whole_cards, preferred=preferred)
            self._instances[card] = found or NO_USAGE
        return self._instances[card]

    def quota_usage_on(self, cards: Cards) -> tuple[Column, Column]:
        memory, cores = super().quota_usage_on(cards)
        if not self.has_mig_cards:
            return memory, cores
        mig = each(cards.state, _is_mig)
        return (
            where(mig, each(cards.state, lambda s: self.instance(s).memory if _is_mig(s) else 0), memory),
            where(mig, each(cards.state, lambda s: self.instance(s).cores if _is_mig(s) else 0), cores),
        )

    def min_cards(self, cards: Cards) -> Column:
        if self.has_mig_cards and "mig" in self.options.get(MODE, "mig"):
            return where(each(cards.state, _is_mig), 1, self.quantities.count)
        return self.quantities.count

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if self.policy.topology_aware and not any(_is_mig(card.state) for card in cards):
            return self._best_linked(self.passing(cards, failures))
        if not self._numa_bound:
            return (cards,)
        reasons = [(card, self.failure_reason(card)) for card in cards]
        failures.update(reason for _, reason in reasons if reason in _BEFORE_NUMA)
        eligible = (card for card, reason in reasons if reason not in _BEFORE_NUMA)
        return [list(run) for _, run in groupby(eligible, key=lambda card: card.numa)]

    def _best_linked(self, passing: list[Card]) -> CardSequences:
        groups = grouped(passing, lambda card: card.numa if self._numa_bound else None)
        if not (large := [group for group in groups if len(group) >= self.quantities.count]):
            return groups
        links = links_or_none(passing[0].traits.links)
        choices = [best_linked(group, self.quantities.count, links) for group in large]
        _, cards = max(choices, key=lambda choice: choice[0])
        return (cards,)

    def usage_on(self, card: Card) -> DeviceUsage:
        return self.instance(card.state) if _is_mig(card.state) else super().usage_on(card)

    @property
    def cache_key(self) -> Hashable:
        return (super().cache_key, self.quantities) if self.has_mig_cards else super().cache_key
