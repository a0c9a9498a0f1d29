"""The one statement of "enough capacity": a card's free slots, memory and cores cover what a share needs.

Every function here takes one card or a whole table.
"""

import operator
from collections.abc import Callable
from typing import Any

from hami_sdk.engine.ledger.columns import Cards, Column
from hami_sdk.vendors.cards import Card


def free_slots(cards: Cards) -> Column:
    return cards.slots - cards.used_slots


def free_memory(cards: Cards) -> Column:
    free = cards.memory - cards.used_memory
    return free - cards.unbooked_memory if cards.has_unbooked_memory else free


def free_cores(cards: Cards, budget: Column) -> Column:
    """`budget` is the card's cores, unless the request counts them on another scale."""
    return budget - cards.used_cores


# Each of these returns what a card has free, and what one share there needs. The second argument is a `FitContext`.
Supply = Callable[[Cards, Any], tuple[Column, Column]]


def slot_supply(cards: Cards, fit: Any) -> tuple[Column, Column]:
    return free_slots(cards), fit.slots_on(cards)


def memory_supply(cards: Cards, fit: Any) -> tuple[Column, Column]:
    return free_memory(cards), fit.memory_on(cards)


def core_supply(cards: Cards, fit: Any) -> tuple[Column, Column]:
    return free_cores(cards, fit.core_budget_on(cards)), fit.cores_on(cards)


# It takes what is free and what is needed. This runs for every card tried, and a Python function would be slower.
is_short: Callable[[Column, Column], Column] = operator.lt


def may_be_overbooked(card: Card) -> bool:
    """True if usage exceeds the capacity that the card advertises, or if two owners hold what only one may.

    Another scheduler's pods can cause that. So can, harmlessly, MIG core percentages that round to over 100.
    """
    masks_overlap = sum(usage.mask for usage in card.usage_by_owner.values()) != card.mask
    shared_though_exclusive = card.exclusive and len(card.usage_by_owner) > 1
    over_capacity = min(free_slots(card), card.memory - card.used_memory, free_cores(card, card.cores)) < 0
    return bool(over_capacity or shared_though_exclusive or masks_overlap)
