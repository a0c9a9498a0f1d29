"""Which models of card a cluster has, and how many of each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.ledger.columns import CardTable, Mask
from hami_sdk.engine.ledger.holdings import CardModel
from hami_sdk.vendors.cards import Card

_MAX_NODE_GROUPS = 16  # This limit is for one device pool.


class NodeGroup(NamedTuple):
    """Nodes on which every card of one device pool is like the sample, in model, mode and capacity."""

    model: CardModel
    sample: Card
    nodes: Mask


class Census:
    """It is valid until a node's inventory changes, or a node goes in or out of service."""

    def __init__(
        self, tables: Mapping[str, CardTable], cards_by_row: Sequence[Mapping[str, Sequence[Card]]], in_service: Mask
    ) -> None:
        self._tables, self._cards_by_row = tables, cards_by_row
        self._usable = {pool: each.listed & each.healthy & ~each.cordoned & in_service for pool, each in tables.items()}
        self.usable = self._count(self._usable.items())
        # A share counts least on the card with the most memory, so that card stands for its model.
        self.samples: dict[CardModel, Card] = {}
        for pool, table in tables.items():
            for code in np.unique(table.model.codes[table.listed]).tolist():
                memory = np.where(table.listed & (table.model.codes == code), table.memory, -1)
                position, row = np.unravel_index(memory.argmax(), memory.shape)
                card = cards_by_row[row][pool][position]
                self.samples[CardModel(pool, card.model)] = card.copy_with({})

    @cached_property
    def node_groups(self) -> list[NodeGroup]:
        """Cards of one model can differ in capacity from node to node. Only the largest groups are listed."""
        groups = []
        for pool, table in self._tables.items():
            if not table.listed.any():
                continue
            traits = np.array(
                [table.model.codes, table.mode.codes, table.chunk, table.slots, table.memory, table.cores]
            )
            of_first_card = traits[:, 0]
            is_like_first = (traits == of_first_card[:, np.newaxis]).all(axis=0)
            is_uniform = table.listed[0] & (is_like_first | ~table.listed).all(axis=0)
            kinds = Counter(map(tuple, of_first_card.T[is_uniform].tolist()))
            for kind, _ in kinds.most_common(_MAX_NODE_GROUPS):
                nodes = is_uniform & (of_first_card == np.c_[list(kind)]).all(axis=0)
                card = self._cards_by_row[nodes.argmax()][pool][0]
                groups.append(NodeGroup(CardModel(pool, card.model), card.copy_with({}), nodes))
        return groups

    def usable_on(self, nodes: Mask) -> Counter[CardModel]:
        return self._count((pool, mask & nodes) for pool, mask in self._usable.items())

    def idle(self, nodes: Mask | bool = True) -> Counter[CardModel]:
        """Counts the usable cards on which nothing is booked now."""
        tables = self._tables
        return self._count((pool, mask & nodes & (tables[pool].used_slots == 0)) for pool, mask in self._usable.items())

    def _count(self, masks: Iterable[tuple[str, Mask]]) -> Counter[CardModel]:
        counts: Counter[CardModel] = Counter()
        for pool, mask in masks:
            models = self._tables[pool].model
            for code, count in enumerate(np.bincount(models.codes[mask]).tolist()):
                if count:
                    counts[CardModel(pool, models.values[code])] = count
        return counts
