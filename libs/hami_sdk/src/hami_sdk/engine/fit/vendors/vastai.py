"""Vastai's fit rules."""

from collections.abc import Sequence

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import allocated_cards, largest_group_first, largest_group_fraction
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Cards, Column
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.vastai import board_of


@check(Reason.EXCLUSIVE, cacheable=True)
def board_occupied_under_mutex(cards: Cards, fit: FitContext) -> Column:
    if not (fit.policy.mutex and fit.progress):
        return False
    board, _ = cards.state
    return board is not None and any(other.state == (board, True) for other in fit.progress.cards)


class VastaiFit(FitContext):
    """It prefers dies on one board."""

    checks = (*checks.USABLE, *checks.AVAILABLE, board_occupied_under_mutex)
    cache_by = CacheBy.CARD_STATES

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if self.quantities.count == 1 or any(board_of(card) is None for card in cards):
            return (cards,)
        return (largest_group_first(self.passing(cards, failures), board_of),)

    def max_bonus(self) -> float | None:
        return 1 if any(board is not None for board, _ in self.table.state.values) else None

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        return largest_group_fraction(allocated_cards(node, allocations), board_of)
