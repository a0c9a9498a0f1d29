"""Lower bounds on the evictions that each node needs. They tell the planner where to look, and when to stop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.fit.vendors.table import new_fit_context
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest


class OwnerUsage(NamedTuple):
    """What pods hold in one device pool on some nodes. It has an entry for each pod on each card."""

    uids: list[str]
    # The columns are the card's position, the node's row, the pod's number of cards, and its slots, memory and cores.
    columns: NDArray[np.int64]


class OwnerUsageIndex:
    """Keeps each node's `OwnerUsage`, and reads it again only when the node has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: dict[tuple[str, int], tuple[int, OwnerUsage]] = {}

    def owner_usage(self, device_pool: str, rows: Sequence[int]) -> OwnerUsage:
        parts = [OwnerUsage([], np.zeros((0, 6), np.int64))]
        for row, generation in zip(rows, self._ledger.node_generations[rows].tolist(), strict=True):
            known = self._read.get((device_pool, row))
            if known is None or known[0] != generation:
                known = self._read[device_pool, row] = generation, self._of_node(device_pool, row)
            parts.append(known[1])
        return OwnerUsage(
            [uid for part in parts for uid in part.uids], np.concatenate([part.columns for part in parts])
        )

    def _of_node(self, device_pool: str, row: int) -> OwnerUsage:
        cards = self._ledger.by_row[row].cards.get(device_pool, ())
        uids = [uid for card in cards for uid in card.usage_by_owner]
        columns = [
            (position, row, uids.count(uid), usage.slots, usage.memory, usage.cores)
            for position, card in enumerate(cards)
            for uid, usage in card.usage_by_owner.items()
        ]
        return OwnerUsage(uids, np.array(columns, np.int64).reshape(-1, 6))


def cost_of_cards(
    ledger: Ledger,
    pod_request: PodRequest,
    request: ContainerRequest,
    owner_usage: OwnerUsage,
    gone: NDArray[np.bool_],
    may_go: NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """Returns lower bounds on the evictions that a request needs, for each card and for each node.

    `gone` and `may_go` say for each entry of `owner_usage` whether it is leaving anyway, or may be evicted. A bound is
    infinite where no eviction is enough.
    """
    table = ledger.tables[request.vendor.device_pool]
    fit = new_fit_context(request, pod_request, table)
    monotone_checks = [check for check in fit.checks if check.monotone]
    shape, size = table.listed.shape, table.listed.size
    position, row, span, *amounts = owner_usage.columns.T
    cells = position * shape[1] + row

    def per_card(amount: NDArray[np.int64], chosen: NDArray[np.intp] | NDArray[np.bool_]) -> NDArray[np.int64]:
        return np.bincount(cells[chosen], amount[chosen], size).astype(np.int64).reshape(shape)

    # In each round, a card loses its largest user of slots, of memory and of cores. No real eviction frees more.
    candidates = np.flatnonzero(may_go)
    largest_first = [candidates[np.lexsort((-amount[candidates], cells[candidates]))] for amount in amounts]
    in_order = cells[largest_first[0]]
    rank = np.arange(len(in_order)) - np.searchsorted(in_order, in_order)
    evictions = np.full(shape, np.inf)
    for done in range(rank.max(initial=-1) + 2):
        leaving = [order[rank == done - 1] if done else gone for order in largest_first]
        table = table.with_less_usage(*map(per_card, amounts, leaving))
        evictions[PreFilter(fit, table, monotone_checks).passing & (evictions > done)] = done

    widest = np.ones(size, np.int64)
    np.maximum.at(widest, cells[candidates], span[candidates])
    share = evictions / widest.reshape(shape)  # One victim may clear several cards.
    if (wanted := int(np.min(fit.min_cards(table)))) > shape[0]:
        return share, np.full(shape[1], np.inf)
    together = np.ceil(np.sort(share, axis=0)[:wanted].sum(axis=0) - 1e-9)
    return share, np.maximum(together, np.sort(evictions, axis=0)[wanted - 1])
