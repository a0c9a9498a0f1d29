"""AMD's fit rules."""

from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import grouped
from hami_sdk.engine.fit.vendors.nvidia_links import best_linked
from hami_sdk.engine.ledger.columns import Cards, Column, at_least, each, where
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.amd import LINK_BIND, NUMA_BIND
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.wire.keys import is_true

_LINK_SCORE = 4  # As in HAMi, a link between two cards is worth this many times a NUMA node in common.


class AmdFit(FitContext):
    """It turns a percentage of cores into compute units, and takes linked cards. Quotas still count the percentage."""

    checks = (*checks.USABLE, *checks.AVAILABLE, *checks.ENOUGH)

    def _prepare(self) -> None:
        several = self.quantities.count > 1
        self._numa_bound = several and is_true(self.options.get(NUMA_BIND, ""))
        self._link_bound = several and is_true(self.options.get(LINK_BIND, ""))
        self._prefers_links = several and self.policy.topology_aware
        self._has_core_steps = any(traits and traits.core_step > 1 for traits in self.table.state.values)
        self.cache_by = CacheBy.CARD_STATES if self._numa_bound or self._link_bound else CacheBy.FAILURE_COUNTS

    def cores_on(self, cards: Cards) -> Column:
        units = at_least(cards.cores * self.quantities.cores // 100, 1)
        if not self._has_core_steps:
            return units
        step = each(cards.state, lambda traits: traits.core_step if traits else 1)
        rounded_up = -(-units // step) * step
        return where(rounded_up > cards.cores, at_least(cards.cores, 1), rounded_up)

    def quota_usage_on(self, cards: Cards) -> tuple[Column, Column]:
        return self.memory_on(cards), self.quantities.cores

    def usage_on(self, card: Card) -> DeviceUsage:
        return replace(super().usage_on(card), quota_cores=self.quantities.cores)

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if not (self._numa_bound or self._link_bound or self._prefers_links):
            return (cards,)
        passing, count = self.passing(cards, failures), self.quantities.count
        if len(passing) < count:
            return (passing,)
        groups = grouped(passing, lambda card: card.numa if self._numa_bound else None)
        groups = [group for group in groups if len(group) >= count]
        if self._link_bound or self._prefers_links:
            choices = [best_linked(group, count, self._scores(group)) for group in groups]
            groups = [chosen for _, chosen in sorted(choices, key=lambda choice: -choice[0])]
        if self._link_bound:
            groups = [group for group in groups if all(b.index in a.traits.peers for a, b in combinations(group, 2))]
        if not groups:
            failures[Reason.NUMA] += len(passing)
        return groups[:1]

    def _scores(self, cards: Sequence[Card]) -> dict[str, dict[str, int]]:
        """Under link-bind only links count, so that no set with a missing link can score best."""

        def score(card: Card, other: Card) -> int:
            shares_numa_node = not self._link_bound and card.numa == other.numa >= 0
            return _LINK_SCORE * (other.index in card.traits.peers) + shares_numa_node

        return {card.id: {other.id: score(card, other) for other in cards} for card in cards}
