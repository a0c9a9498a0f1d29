"""The fit rules of remote GPUs. A pod takes all the usable cards of one server."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Cards, CardTable, Column, each
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import NO_USAGE, Card, DeviceUsage
from hami_sdk.vendors.nvidia.state import Server


@check(Reason.TYPE_MISMATCH, eviction_helps=False, cacheable=True)
def wrong_server(cards: Cards, fit: FitContext) -> Column:
    label = fit.quantities.detail

    def is_wrong(state: object) -> bool:
        if not (isinstance(state, Server) and state.address):
            return True
        return bool(label) and label not in state.labels

    return each(cards.state, is_wrong)


@check(Reason.EXCLUSIVE, cacheable=True)
def held_by_another_pod(cards: Cards, fit: "RemoteFit") -> Column:
    return not fit.holds_server and checks.occupied.fails(cards, fit)


@check(Reason.MEMORY, cacheable=True)
def too_small(cards: Cards, fit: FitContext) -> Column:
    return cards.memory < fit.quantities.memory


class RemoteFit(FitContext):
    """Only the pod's first container is charged for the server. The others get its cards with amounts of 0."""

    checks = (wrong_server, held_by_another_pod, *checks.USABLE, too_small, checks.over_quota)

    def _prepare(self) -> None:
        # The pod takes more cards than its count, so a quota can run out at any card.
        self.cache_by = CacheBy.FAILURE_COUNTS if self.headroom is None else CacheBy.CARD_STATES
        self._taking = self.quantities.count

    @property
    def holds_server(self) -> bool:
        return self.progress is not None and bool(self.progress.earlier)

    def memory_on(self, cards: Cards) -> Column:
        return 0 if self.holds_server else cards.memory

    def cores_on(self, cards: Cards) -> Column:
        return 0 if self.holds_server else 100

    def shares_on(self, cards: Cards) -> Column:
        return self.quantities.count if self.progress is None else self._taking

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        passing = self.passing(cards, failures)
        if failures[Reason.EXCLUSIVE]:
            return ()
        self._taking = max(len(passing), self.quantities.count)
        return (sorted(passing, key=lambda card: card.index),)

    def usage_on(self, card: Card) -> DeviceUsage:
        return NO_USAGE if self.holds_server else super().usage_on(card)

    @property
    def cache_key(self) -> Hashable:
        return super().cache_key, self.headroom

    def max_bonus(self) -> float:
        return -self.quantities.count

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        return -len(allocations)  # This prefers the smallest server that suffices.


def server_rows(table: CardTable) -> NDArray[np.bool_]:
    """Returns, for each row, whether that node exports its cards."""
    exported = table.listed & each(table.state, lambda state: isinstance(state, Server))
    return np.asarray(exported.any(axis=0))
