"""Upper bounds on the room that a departure has made, against which all waiting pods are tested at once.

The bounds only rule pods out. The engine decides about the others.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.fit.capacity import (
    core_supply,
    free_cores,
    free_memory,
    free_slots,
    is_short,
    memory_supply,
    slot_supply,
)
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.columns import Cards, Column, Floats, Mask, among
from hami_sdk.engine.ledger.ledger import Ledger


class CardNeed(NamedTuple):
    """The least that a pod needs of one device pool, on whichever card of the fleet."""

    pool: int = 0  # This is the pool's place in the ledger's tables.
    cards: float = 0
    slots: float = -math.inf  # This and the next two are for each of those cards.
    memory: float = -math.inf
    cores: float = -math.inf

    @classmethod
    def of(cls, ledger: Ledger, fits: Sequence[FitContext]) -> "CardNeed":
        """The largest request stands for the pod."""
        fit = max(fits, key=lambda each: each.quantities.size, default=None)
        if fit is None or not fit.table.listed.any():
            return cls()
        table, checked = fit.table, {check.supply for check in fit.checks}
        if fit.core_budget_on(table) is not table.cores:  # The request counts cores on a scale of its own.
            checked.discard(core_supply)

        def least(column: Column) -> float:
            return float(column[table.listed].min() if isinstance(column, np.ndarray) else column)

        supplies = (slot_supply, memory_supply, core_supply)
        amounts = (least(supply(table, fit)[1]) if supply in checked else -math.inf for supply in supplies)
        return cls(list(ledger.tables).index(fit.vendor.device_pool), least(fit.min_cards(table)), *amounts)


def may_fit_node(ledger: Ledger, needs: Floats, name: str, held_cards: Collection[int]) -> Mask:
    """`needs` has a `CardNeed` in each column."""
    pools, cards_needed, *amounts = needs
    enough = np.zeros(len(pools))
    for number, pool in enumerate(ledger.tables):
        cards = [card for card in ledger.nodes[name].cards.get(pool, ()) if card.key not in held_cards]
        free = np.array([_free(card) for card in cards], float).reshape(len(cards), len(amounts), 1)
        enough += (pools == number) * (~is_short(free, needs[2:]).any(axis=1)).sum(axis=0)
    may_fit: Mask = enough >= cards_needed
    return may_fit


def may_fit_fleet(ledger: Ledger, needs: Floats, held_cards: Collection[int]) -> Mask:
    """Like `may_fit_node` for any node. The bound is the most that any card has free of each amount."""
    may_fit: Mask = needs[1] == 0
    for number, table in enumerate(ledger.tables.values()):
        usable = table.listed & ~among(table.key, held_cards) if held_cards else table.listed
        if usable.any():
            most = np.array([[free[usable].max()] for free in _free(table)])
            may_fit |= (needs[0] == number) & ~is_short(most, needs[2:]).any(axis=0)
    return may_fit


def _free(cards: Cards) -> tuple[Column, Column, Column]:
    return free_slots(cards), free_memory(cards), free_cores(cards, cards.cores)
