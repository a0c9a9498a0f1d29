"""The engine's front: where a pod should go, or why each node cannot take it. Nothing here books anything."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hami_sdk.engine.cards import Card
from hami_sdk.engine.charge import Charge, Pick
from hami_sdk.engine.ledger import Ledger
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.rows import NO_ROW
from hami_sdk.engine.screen import Screen
from hami_sdk.engine.search import Found, Memory, Rows, Search
from hami_sdk.model.demand import Demand

# For least-waste: gives each screen's ask its `waste`, and returns a rank for every row.
Advisor = Callable[[Demand, Sequence[Screen]], NDArray[np.float64]]


class Placement(NamedTuple):
    demand: Demand
    node: str
    picks: tuple[Pick, ...]
    cards: tuple[Card, ...]  # of each pick

    @classmethod
    def of(cls, ledger: Ledger, demand: Demand, node: str, picks: Sequence[Pick]) -> "Placement":
        picks = tuple(sorted(picks, key=lambda pick: pick.position))
        cards = (next(c for c in ledger.nodes[p.node].cards[p.vendor.family] if c.id == p.card_id) for p in picks)
        return cls(demand, node, picks, tuple(cards))

    def charge(self, pod_name: str) -> Charge:
        return Charge(pod_name, self.demand.scope, self.node, self.picks)

    def is_open(self, ledger: Ledger) -> bool:
        """Whether its node is there and takes such pods."""
        homes = [(ledger.nodes.get(pick.node), pick.vendor.family) for pick in self.picks]
        return self.node in ledger.nodes and all(
            n and family in n.cards and family not in n.closed for n, family in homes
        )

    def still_stands(self, ledger: Ledger) -> bool:
        """For a placement that is booked: whether nothing has happened since that the engine did not decide."""
        if not self.is_open(ledger):
            return False
        for pick, card in zip(self.picks, self.cards, strict=True):
            # A node's cards are made anew whenever its inventory, cordons or plugin may have changed.
            if card not in ledger.nodes[pick.node].cards[pick.vendor.family] or card.overbooked:
                return False
            if (room := ledger.quotas.room(self.demand.scope, pick.vendor)) and min(room) < 0:
                return False
        return True

    @property
    def locks(self) -> list[str]:
        """The node locks that its plugins need, in the order to take them."""
        pairs = zip(self.picks, self.cards, strict=True)
        return sorted({pick.vendor.lock for pick, card in pairs if pick.vendor.lock and not card.lock_free})


class Placer:
    def __init__(self, ledger: Ledger, advisor: Advisor | None = None) -> None:
        self.ledger, self._advisor = ledger, advisor
        self._memory: Memory = {}

    def offer(self, demand: Demand, nodes: Sequence[str]) -> "Offer":
        return Offer(self.ledger, demand, nodes, self._memory, self._advisor)


class Offer:
    """One pod and the nodes offered to it. It is valid until the ledger changes."""

    def __init__(
        self, ledger: Ledger, demand: Demand, nodes: Sequence[str], memory: Memory, advisor: Advisor | None = None
    ) -> None:
        self._ledger, self._demand, self._rows = ledger, demand, ledger.rows(nodes)
        self._search = Search(ledger, demand, [r for r in demand.requests if not r.vendor.pooled], memory)
        self.hopeful = self._search.hopeful(self._rows)  # rows that the screen let through, in order of name
        self._pooled_picks: list[Pick] = []
        self._barred: dict[int, Refusal] = {}
        if pooled := [request for request in demand.requests if request.vendor.pooled]:
            self._draw_on_pool(Search(ledger, demand, pooled, memory))
        self.scores = ledger.scores[self.hopeful]
        if advisor and demand.policy.least_waste and len(self.hopeful):
            advice = advisor(demand, self._search.screens)
            self.scores = advice[self.hopeful] if demand.policy.least_waste_nodes else self.scores

    @property
    def rows(self) -> NDArray[np.intp]:
        """Of the nodes offered."""
        return self._rows

    @property
    def ranks(self) -> NDArray[np.float64]:
        """How much the pod's policy likes each hopeful node; higher is better."""
        return -self.scores if self._demand.policy.spread_nodes else self.scores

    def best(self, liking: NDArray[np.int64] | None = None) -> Placement | None:
        """`liking` is by row. A node that the pod likes more wins whatever the policy says."""
        rows, ranks = self.hopeful, self.ranks
        tiers = [slice(None)] if liking is None else (liking[rows] == each for each in np.unique(liking[rows])[::-1])
        for tier in tiers:
            found = self._search.best(rows[tier], ranks[tier])
            if found is None and self._demand.policy.least_waste and len(self._search.asks) > 1:
                found = self._best_in_hami_orders(rows[tier], ranks[tier])
            if found is not None:
                return self._placement(found)
        return None

    def refusals(self) -> list[Refusal | None]:
        """For each node offered, in order: why it fails, or None if the pod fits there."""
        refusals = self._search.refusals(self._rows)
        if self._barred:
            return [self._barred.get(row, why) for row, why in zip(self._rows.tolist(), refusals, strict=True)]
        return refusals

    def _best_in_hami_orders(self, rows: Rows, ranks: NDArray[np.float64]) -> Found | None:
        """Containers are fitted with no backtracking, so several may fit in one order of cards and not in another."""
        requests = [ask.request for ask in self._search.asks]
        demands = (replace(self._demand, policy=policy) for policy in self._demand.policy.with_hami_orders())
        searches = (Search(self._ledger, demand, requests, {}) for demand in demands)
        return next(filter(None, (search.best(rows, ranks) for search in searches)), None)

    def _placement(self, found: Found) -> Placement:
        return Placement.of(self._ledger, self._demand, found.node.name, found.picks + self._pooled_picks)

    def _draw_on_pool(self, pool: Search) -> None:
        """Pooled cards sit on servers. The pod gets one server's, and runs on any node that is not a server."""
        by_name, ask = self._ledger.rows_by_name, pool.asks[0]
        servers = by_name[ask.vendor.servers(ask.table)[by_name]]
        idle = pool.hopeful(servers)
        if found := pool.best(idle, np.zeros(len(idle))):
            self._pooled_picks = found.picks
            self._barred = dict.fromkeys(servers.tolist(), node_refusal(Reason.TOO_FEW_CARDS, "it is a GPU server"))
            self._barred[NO_ROW] = node_refusal(Reason.UNREGISTERED)
            self.hopeful = self.hopeful[~np.isin(self.hopeful, servers)]
        else:
            refusals = Counter(filter(None, pool.refusals(servers)))
            telling = (Reason.QUOTA, Reason.EXCLUSIVE)  # they come from servers that would do otherwise
            ranked = sorted(refusals, key=lambda why: (*(r in why.reasons for r in telling), refusals[why]))
            why = ranked[-1] if ranked else node_refusal(Reason.TOO_FEW_CARDS)
            refusal = Refusal(f"no GPU server fits: {why.text}", *why.reasons)
            self._barred, self.hopeful = dict.fromkeys(self._rows.tolist(), refusal), self.hopeful[:0]
