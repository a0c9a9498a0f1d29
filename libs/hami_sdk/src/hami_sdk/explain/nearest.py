"""The cards that come closest. Closeness only decides what is shown and tried first; the checks give each verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.charge import peak
from hami_sdk.engine.columns import Cards, Column, at_least
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.reasons import Reason
from hami_sdk.explain.findings import CardUse, NearCard
from hami_sdk.explain.words import counted, listed, meaning
from hami_sdk.model.steps import Steps

_NODES, _FEWEST_CARDS, _MOST_CARDS = 3, 3, 8
_LASTING = (
    Reason.NOT_HEALTHY,
    Reason.UNHEALTHY,
    Reason.CORDONED,
    Reason.TYPE_MISMATCH,
    Reason.ID_MISMATCH,
    Reason.MODE,
)
_TOO_SMALL, _UNUSABLE, _ABSENT = 1e2, 1e4, 1e7


class Near(NamedTuple):
    node: NodeBooks
    cards: list[list[Card]]  # for each ask, the closest first


def _shortfall(ask: Ask, cards: Cards) -> tuple[Column, Column]:
    memory = ask.memory_on(cards) - (cards.memory - cards.used_memory)
    cores = ask.cores_on(cards) - (ask.core_budget_on(cards) - cards.used_cores)
    return at_least(memory, 0), at_least(cores, 0)


def _distance(ask: Ask, cards: Cards) -> Column:
    """0 for a card that passes. Otherwise mostly the parts of the request that are missing."""
    failing, lasting = False, 0
    for reason, fails in ask.checks:
        if reason is not Reason.QUOTA and (failed := fails(cards, ask)) is not False:
            failing, lasting = failing | failed, lasting + failed if reason in _LASTING else lasting
    (memory, cores), needed = _shortfall(ask, cards), ask.memory_on(cards)
    missing = memory / at_least(needed, 1) + cores / at_least(ask.cores_on(cards), 1) + 0.01 * (1 + cards.used_slots)
    return failing * missing + _TOO_SMALL * (needed > cards.memory) + _UNUSABLE * lasting


def nearest_nodes(asks: Sequence[Ask], names: Sequence[str], ledger: Ledger) -> Steps[list[Near]]:
    rows = ledger.rows(names)
    totals: NDArray[np.float64] = np.zeros(len(rows))
    for ask in asks:
        if not ask.table.listed.any():
            return []
        ask.prepare()  # the table may have changed since the last step
        distances = np.where(ask.table.listed, _distance(ask, ask.table), _ABSENT)
        shares = int(np.max(ask.shares_on(ask.table)))
        needed = distances.min(axis=0) if shares == 1 else np.sort(distances, axis=0)[:shares].sum(axis=0)
        totals += np.where(ask.table.listed[0], needed, np.inf)[rows]
        yield
    closest = np.argsort(totals, kind="stable")[:_NODES]
    nodes = [ledger.by_row[rows[i]] for i in closest if np.isfinite(totals[i])]
    return [Near(node, [_closest_first(ask, node) for ask in asks]) for node in nodes]


def _closest_first(ask: Ask, node: NodeBooks) -> list[Card]:
    return sorted(node.cards.get(ask.vendor.family, ()), key=lambda card: (_distance(ask, card), card.index))


def memory_billed(asks: Sequence[Ask], near: Near, resource: str) -> int:
    """What the requests would count against a quota on that resource, if they got the node's closest cards."""
    own = [(ask, cards) for ask, cards in zip(asks, near.cards, strict=True) if ask.vendor.memory.name == resource]
    bills = ((ask, sum(ask.bill_on(card)[0] for card in _needed(ask, cards))) for ask, cards in own)
    return peak((ask.request.role, Load(memory=int(memory))) for ask, memory in bills).memory


def _needed(ask: Ask, cards: list[Card]) -> list[Card]:
    return cards[: ask.shares_on(cards[0])] if cards else []


def near_cards(asks: Sequence[Ask], nodes: Sequence[Near], ledger: Ledger) -> list[NearCard]:
    found: dict[tuple[str, str], NearCard] = {}
    for node, cards_by_ask in nodes:
        shown = [
            (ask, cards[: max(ask.shares_on(cards[0]), -(-_FEWEST_CARDS // len(nodes)))])
            for ask, cards in zip(asks, cards_by_ask, strict=True)
            if cards
        ]
        blocked = [(ask, cards) for ask, cards in shown if any(map(ask.verdict, _needed(ask, cards)))]
        for ask, cards in blocked or shown:
            for card in cards:
                found.setdefault((node.name, card.id), _near_card(ask, node.name, card, ledger))
    return list(found.values())[:_MOST_CARDS]


def _near_card(ask: Ask, node: str, card: Card, ledger: Ledger) -> NearCard:
    reason = ask.verdict(card)
    memory, cores = map(int, _shortfall(ask, card)) if reason else (0, 0)
    missing = [f"{memory:,} MiB"] * (memory > 0) + [counted(cores, "core")] * (cores > 0)
    if reason in (Reason.MEMORY, Reason.CORES) and missing:
        text = f"{listed(missing)} short"
    else:
        text = meaning(reason) if reason else "has room, but the pod needs more than this card"
    use = CardUse.of(card, ask.vendor.family, ledger)
    return NearCard(node, use, ask.request.container, reason or "", text, memory, cores)
