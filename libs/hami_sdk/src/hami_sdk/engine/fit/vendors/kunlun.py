"""Kunlun's fit rules. Eight cards form two wings of four, and card i is linked with card i + 4."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardKey, CardSequences, FitContext
from hami_sdk.engine.fit.groups import allocated_cards, refuse_layout
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Cards, Column
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card

# For each requested count, these are the numbers of free cards that a wing should have, the best first.
_WING_PREFERENCE = {1: (1, 3, 2, 4), 2: (2, 3, 4), 4: (4,)}
_SQUARES = ({0, 1, 4, 5}, {2, 3, 6, 7}, {0, 2, 4, 6}, {1, 3, 5, 7}, {0, 3, 4, 7}, {1, 2, 5, 6})


def _wings(indexes: Collection[int]) -> list[list[int]]:
    return [[index for index in range(start, start + 4) if index in indexes] for start in (0, 4)]


def _linked(one: int, other: int) -> bool:
    return one // 4 == other // 4 or abs(one - other) == 4


def choose_indexes(free: set[int], count: int) -> list[int]:
    """Returns linked cards that leave the most useful rest, or an empty list if there are none."""
    left, right = _wings(free)
    free = {*left, *right}
    for size in _WING_PREFERENCE.get(count, ()):
        if size in (len(left), len(right)):
            return (left if len(left) == size else right)[:count]
    if count == 2:
        return next(([index, index + 4] for index in left if index + 4 in right), [])
    if count == 4 and (squares := [square for square in _SQUARES if square <= free]):
        sparing = (square for square in squares if len(free) < 6 or _linked(*(free - square)))
        return sorted(next(sparing, squares[-1]))
    return sorted(free) if count == len(free) == 8 else []


def _raggedness(indexes: Collection[int]) -> int:
    """This is HAMi's measure of how far the cards are from filling whole wings. A lone card in a wing counts most."""
    return sum({4: 0, 1: 2}.get(len(wing), 1) for wing in _wings(indexes)) if indexes else 1


@check(Reason.CUSTOM_RULE, cacheable=True)
def other_slice_size(cards: Cards, fit: FitContext) -> Column:
    return cards.used_memory != cards.used_slots * fit.memory_on(cards)


class WingFit(FitContext):
    """It takes cards that are linked with each other."""

    cache_by = CacheBy.CARD_STATES

    def best_first(self, cards: Sequence[Card], card_key: CardKey) -> list[Card]:
        return list(cards)  # Only the wings decide, so the pod's order of cards is ignored.

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        free = {card.index: card for card in self.passing(cards, failures)}
        if chosen := choose_indexes(set(free), self.quantities.count):
            failures.clear()
            return ([free[index] for index in chosen],)
        refuse_layout(failures, Reason.EXCLUSIVE, Reason.ID_MISMATCH)
        return ()


class XpuFit(WingFit):
    """It takes whole cards, and prefers the node whose wings stay most complete."""

    checks = (*checks.USABLE, replace(checks.occupied, reason=Reason.NO_SLOT), checks.wrong_id)

    def max_bonus(self) -> float:
        return 3000

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        if len(node.cards) > 1:
            return 0
        taken = [card.index for cards in allocated_cards(node, allocations) for card in cards]
        busy = [card.index for card in node.cards[self.vendor.word] if card.used_slots]
        return {-1: 3000, 0: 2000, 2: 0}.get(_raggedness(taken) - _raggedness(busy), 1000)


class VxpuFit(WingFit):
    """It takes slices, which must all have one size on a card."""

    checks = (
        *checks.USABLE,
        checks.short_of_memory,
        other_slice_size,
        checks.no_slot,
        checks.occupied_under_mutex,
        checks.wrong_id,
        checks.over_quota,
    )
