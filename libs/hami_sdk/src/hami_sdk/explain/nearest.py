"""The cards that come closest. Closeness only decides what is shown and tried first; the checks say what fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.capacity import Supply, core_supply, memory_supply
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.vendors.table import new_fit_context
from hami_sdk.engine.ledger.charge import peak_usage
from hami_sdk.engine.ledger.columns import Cards, Column, at_least
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.reasons import Reason
from hami_sdk.explain.findings import CardUse, NearCard, UnbookedUse
from hami_sdk.explain.words import counted, listed, meaning
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.cards import Card, DeviceUsage

_MAX_NODES, _MIN_CARDS, _MAX_CARDS = 3, 3, 8
_TOO_SMALL, _UNUSABLE, _ABSENT = 1e2, 1e4, 1e7


class NearNode(NamedTuple):
    """A node that comes close to fitting the pod."""

    node: NodeInfo
    cards: list[list[Card]]  # Each request has a list, in which the closest card comes first.


def _shortfall(supply: Supply, fit: FitContext, cards: Cards) -> Column:
    free, needed = supply(cards, fit)
    return at_least(needed - free, 0)


def _distance(fit: FitContext, cards: Cards) -> Column:
    """Returns 0 for a card that passes. For another it is mostly the fractions of the request that are missing."""
    failing, lasting_failures = False, 0
    for check in fit.checks:
        if check.reason is not Reason.QUOTA and (failed := check.fails(cards, fit)) is not False:
            failing = failing | failed
            if not check.eviction_helps:
                lasting_failures = lasting_failures + failed
    memory = fit.memory_on(cards)
    # A card on which only unbooked memory is in the way counts as near, since nothing else would show that cause.
    missing_memory = at_least(_shortfall(memory_supply, fit, cards) - cards.unbooked_memory, 0) / at_least(memory, 1)
    missing_cores = _shortfall(core_supply, fit, cards) / at_least(fit.cores_on(cards), 1)
    missing = missing_memory + missing_cores + 0.01 * (1 + cards.used_slots)
    return failing * missing + _TOO_SMALL * (memory > cards.memory) + _UNUSABLE * lasting_failures


def nearest_nodes(fits: Sequence[FitContext], names: Sequence[str], ledger: Ledger) -> Steps[list[NearNode]]:
    rows = ledger.rows(names)
    totals: NDArray[np.float64] = np.zeros(len(rows))
    for earlier in fits:
        # The table may have changed since the last step, so the context is made anew.
        fit = new_fit_context(earlier.request, earlier.pod_request, earlier.table, earlier.headroom)
        if not fit.table.listed.any():
            return []
        distances = np.where(fit.table.listed, _distance(fit, fit.table), _ABSENT)
        shares = int(np.max(fit.shares_on(fit.table)))
        needed = distances.min(axis=0) if shares == 1 else np.sort(distances, axis=0)[:shares].sum(axis=0)
        totals += np.where(fit.table.listed[0], needed, np.inf)[rows]
        yield
    closest = np.argsort(totals, kind="stable")[:_MAX_NODES]
    nodes = [ledger.by_row[rows[i]] for i in closest if np.isfinite(totals[i])]
    return [NearNode(node, [_closest_first(fit, node) for fit in fits]) for node in nodes]


def _closest_first(fit: FitContext, node: NodeInfo) -> list[Card]:
    return sorted(node.cards.get(fit.vendor.device_pool, ()), key=lambda card: (_distance(fit, card), card.index))


def quota_memory_on(fits: Sequence[FitContext], near: NearNode, resource: str) -> int:
    """Returns what the requests would count against a quota on that resource, on the node's closest cards."""
    own = [(fit, cards) for fit, cards in zip(fits, near.cards, strict=True) if fit.vendor.memory.name == resource]
    bills = ((fit, sum(fit.quota_usage_on(card)[0] for card in _needed(fit, cards))) for fit, cards in own)
    return peak_usage((fit.request.role, DeviceUsage(memory=int(memory))) for fit, memory in bills).memory


def _needed(fit: FitContext, cards: list[Card]) -> list[Card]:
    return cards[: fit.shares_on(cards[0])] if cards else []


def near_cards(fits: Sequence[FitContext], nodes: Sequence[NearNode], ledger: Ledger) -> list[NearCard]:
    found: dict[tuple[str, str], NearCard] = {}
    for node, cards_by_request in nodes:
        shown = [
            (fit, cards[: max(fit.shares_on(cards[0]), -(-_MIN_CARDS // len(nodes)))])
            for fit, cards in zip(fits, cards_by_request, strict=True)
            if cards
        ]
        blocked = [(fit, cards) for fit, cards in shown if any(map(fit.failure_reason, _needed(fit, cards)))]
        for fit, cards in blocked or shown:
            for card in cards:
                found.setdefault((node.name, card.id), _near_card(fit, node, card, ledger))
    return list(found.values())[:_MAX_CARDS]


def _near_card(fit: FitContext, node: NodeInfo, card: Card, ledger: Ledger) -> NearCard:
    reason = fit.failure_reason(card)
    memory = int(_shortfall(memory_supply, fit, card)) if reason else 0
    cores = int(_shortfall(core_supply, fit, card)) if reason else 0
    missing = []
    if memory:
        missing.append(f"{memory:,} MiB")
    if cores:
        missing.append(counted(cores, "core"))
    if reason in (Reason.MEMORY, Reason.CORES) and missing:
        text = f"{listed(missing)} short"
    else:
        text = meaning(reason) if reason else "has room, but the pod needs more than this card"
    use = CardUse.of(card, fit.vendor.device_pool, node, ledger)
    unbooked = [UnbookedUse.of(each) for each in card.current_unbooked()]
    return NearCard(node.name, use, fit.request.container, reason or "", text, memory, cores, unbooked)
