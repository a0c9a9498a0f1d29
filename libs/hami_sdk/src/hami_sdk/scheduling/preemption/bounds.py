"""For every node at once, a number of evictions that cannot be undercut. It says where to look, and when to stop."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine import checks
from hami_sdk.engine.ledger import Ledger
from hami_sdk.engine.screen import Screen
from hami_sdk.model.demand import Demand
from hami_sdk.model.request import Request

Floats = NDArray[np.float64]

# The checks that no eviction can make fail, and that read nothing of a card's tenants but their totals.
_MONOTONE = {
    check.fails
    for check in (*checks.USABLE, *checks.AVAILABLE, *checks.ENOUGH, checks.occupied, checks.cannot_be_alone)
    if check is not checks.over_quota
}
_TOTALS = ("used_slots", "used_memory", "used_cores")


class Seats(NamedTuple):
    """One family's tenants on some nodes: a row for each pod on each card."""

    uids: list[str]
    columns: NDArray[np.int64]  # card position, node row, how many cards the pod is on, then its part of each total


class SeatIndex:
    """Reads each node's tenants again only when the node has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: dict[tuple[str, int], tuple[int, Seats]] = {}

    def seats(self, family: str, rows: Sequence[int]) -> Seats:
        parts = [Seats([], np.zeros((0, 6), np.int64))]
        for row, stamp in zip(rows, self._ledger.stamps[rows].tolist(), strict=True):
            known = self._read.get((family, row))
            if known is None or known[0] != stamp:
                known = self._read[family, row] = stamp, self._of_node(family, row)
            parts.append(known[1])
        return Seats([uid for part in parts for uid in part.uids], np.concatenate([part.columns for part in parts]))

    def _of_node(self, family: str, row: int) -> Seats:
        cards = self._ledger.by_row[row].cards.get(family, ())
        uids = [uid for card in cards for uid in card.tenants]
        columns = [
            (position, row, uids.count(uid), load.slots, load.memory, load.cores)
            for position, card in enumerate(cards)
            for uid, load in card.tenants.items()
        ]
        return Seats(uids, np.array(columns, np.int64).reshape(-1, 6))


def cost_of_cards(
    ledger: Ledger, demand: Demand, request: Request, seats: Seats, gone: NDArray[np.bool_], may_go: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Lower bounds on the evictions that a request needs: for each (card, node), and for each node. May be infinite."""
    table = copy.copy(ledger.tables[request.vendor.family])
    ask = request.vendor.ask_type(request, demand, table, None)
    ask.checks = tuple(check for check in ask.checks if check.fails in _MONOTONE)
    shape, size = table.listed.shape, table.listed.size
    position, row, span, *amounts = seats.columns.T
    cells = position * shape[1] + row

    def vacate(total: str, chosen: NDArray[np.intp] | NDArray[np.bool_], amount: NDArray[np.int64]) -> None:
        freed = np.bincount(cells[chosen], amount[chosen], size).astype(np.int64)
        setattr(table, total, getattr(table, total) - freed.reshape(shape))

    # Round by round, each card loses its largest tenant, by each total separately: no real choice does better.
    candidates = np.flatnonzero(may_go)
    largest_first = [candidates[np.lexsort((-amount[candidates], cells[candidates]))] for amount in amounts]
    in_order = cells[largest_first[0]]
    rank = np.arange(len(in_order)) - np.searchsorted(in_order, in_order)
    evictions = np.full(shape, np.inf)
    for done in range(rank.max(initial=-1) + 2):
        for total, amount, order in zip(_TOTALS, amounts, largest_first, strict=True):
            vacate(total, order[rank == done - 1] if done else gone, amount)
        evictions[Screen(ask).passing & (evictions > done)] = done

    widest = np.ones(size, np.int64)
    np.maximum.at(widest, cells[candidates], span[candidates])
    share = evictions / widest.reshape(shape)  # one victim may clear several cards
    if (wanted := int(np.min(ask.fewest_cards(table)))) > shape[0]:
        return share, np.full(shape[1], np.inf)
    together = np.ceil(np.sort(share, axis=0)[:wanted].sum(axis=0) - 1e-9)
    return share, np.maximum(together, np.sort(evictions, axis=0)[wanted - 1])
