"""Choosing cards that belong together: on one network, board or link zone."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card

GroupOf = Callable[[Card], Hashable]


def grouped(cards: Iterable[Card], group_of: GroupOf) -> list[list[Card]]:
    """Cards keep their order, and groups come in the order of their first cards."""
    groups: dict[Hashable, list[Card]] = {}
    for card in cards:
        groups.setdefault(group_of(card), []).append(card)
    return list(groups.values())


def largest_group_first(cards: Iterable[Card], group_of: GroupOf) -> list[Card]:
    return [card for group in sorted(grouped(cards, group_of), key=len, reverse=True) for card in group]


def largest_group_fraction(containers: Sequence[Sequence[Card]], group_of: GroupOf) -> float:
    """Sums, over the containers, the fraction of each one's cards that is in its largest group.

    It is 0 if any card is in no group.
    """
    if any(group_of(card) is None for cards in containers for card in cards):
        return 0
    return sum(max(map(len, grouped(cards, group_of))) / len(cards) for cards in containers)


def refuse_layout(failures: ReasonCounts, *first: Reason) -> None:
    """Replaces the counts with one reason for the whole node, for hardware that needs particular cards together."""
    reason = next(
        (r for r in (*first, Reason.QUOTA, Reason.QUEUE_LIMIT, Reason.CORDONED, Reason.HELD) if failures[r]),
        Reason.NUMA,
    )
    failures.clear()
    failures[reason] = 1


def allocated_cards(node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> list[list[Card]]:
    """Returns the cards of each container. The allocations must all be of one vendor."""
    by_id = {card.id: card for card in node.cards[allocations[0].vendor.device_pool]}
    containers: dict[int, list[Card]] = {}
    for allocation in allocations:
        containers.setdefault(allocation.position, []).append(by_id[allocation.card_id])
    return list(containers.values())
