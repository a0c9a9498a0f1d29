"""Choosing cards that belong together: on one network, board or link zone."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from hami_sdk.engine.cards import Card
from hami_sdk.engine.reasons import Reason, Tally

GroupOf = Callable[[Card], Hashable]


def grouped(cards: Iterable[Card], group_of: GroupOf) -> list[list[Card]]:
    """Cards keep their order, and groups come in the order of their first cards."""
    groups: dict[Hashable, list[Card]] = {}
    for card in cards:
        groups.setdefault(group_of(card), []).append(card)
    return list(groups.values())


def largest_group_first(cards: Iterable[Card], group_of: GroupOf) -> list[Card]:
    return [card for group in sorted(grouped(cards, group_of), key=len, reverse=True) for card in group]


def togetherness(containers: Sequence[Sequence[Card]], group_of: GroupOf) -> float:
    """Over the containers, the part of each one's cards that its largest group has. 0 if a card is in no group."""
    if any(group_of(card) is None for cards in containers for card in cards):
        return 0
    return sum(max(map(len, grouped(cards, group_of))) / len(cards) for cards in containers)


def blame_layout(tally: Tally, *first: Reason) -> None:
    """For hardware that needs particular cards together: one reason stands for the whole node."""
    reason = next((r for r in (*first, Reason.QUOTA, Reason.CORDONED) if tally[r]), Reason.NUMA)
    tally.clear()
    tally[reason] = 1
