"""Finding the best node for some requests, and saying why the others fail, while walking as few nodes as possible."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.choose import fit
from hami_sdk.engine.columns import Table
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.quota import Room, least_bill
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.screen import Digests, Screen, too_tight_for_all
from hami_sdk.model.demand import Demand
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import Request, Role

Rows = NDArray[np.intp]
Outcome = Refusal | float  # on one node: why the requests fail there, or the vendors' bonus for their cards
Memory = dict[int, Outcome]  # by digest. Most nodes have not changed since the last filter, and many are alike.
_MOST_REMEMBERED = 200_000
_MOST_WALKS_FOR_WORDING = 24  # past this, nodes that fail anyway are not each walked just to count their reasons
_TOO_TIGHT = node_refusal(Reason.TOO_FEW_PASSED, "its cards have room for each container, but not for all at once")


class Found(NamedTuple):
    node: NodeBooks
    picks: list[Pick]
    bonus: float


class _Groups(NamedTuple):
    """Rows by their digests."""

    digests: list[int]
    samples: list[int]  # a row of each
    of_row: Rows

    @classmethod
    def of(cls, rows: Rows, digests: Digests) -> "_Groups":
        distinct, of_row = np.unique(digests[rows], return_inverse=True)
        samples = np.empty(len(distinct), np.intp)
        samples[of_row] = rows
        return cls(distinct.tolist(), samples.tolist(), of_row)


def asks_of(ledger: Ledger, demand: Demand, requests: Sequence[Request]) -> list[Ask]:
    def ask(request: Request) -> Ask:
        vendor = request.vendor
        table = ledger.tables.get(vendor.family) or Table(len(ledger.by_row))
        return vendor.ask_type(request, demand, table, ledger.quotas.room(demand.scope, vendor))

    return list(map(ask, requests))


class Search:
    def __init__(self, ledger: Ledger, demand: Demand, requests: Sequence[Request], memory: Memory) -> None:
        self._ledger, self._demand, self._memory = ledger, demand, memory
        self.asks = asks_of(ledger, demand, requests)
        self.screens = [Screen(ask) for ask in self.asks]
        self._with_bonus = [ask for ask in self.asks if ask.vendor.most_bonus(ask) is not None]
        self._over_quota = any(screen.ask.room and self._exceeds(screen, screen.ask.room) for screen in self.screens)
        self._walks = 0
        if len(memory) > _MOST_REMEMBERED:
            memory.clear()

    def _exceeds(self, screen: Screen, room: Room) -> bool:
        """Whether the pod would exceed its quota on even the cheapest cards."""
        ask = screen.ask
        least, (memory, _) = least_bill(self._demand, ask.vendor), ask.bill_on(ask.table)
        if isinstance(memory, np.ndarray):
            memory = memory[screen.passing].min(initial=INT32_MAX)
        return max(least.memory, int(memory) * ask.amounts.count) > room.memory or least.cores > room.cores

    def hopeful(self, rows: Rows) -> Rows:
        """Those of the rows that the screen does not rule out, in order of name."""
        offered = np.zeros(len(self._ledger.by_row), bool)
        offered[rows] = not self._over_quota
        for screen in self.screens:
            offered &= screen.hopeful
        by_name = self._ledger.rows_by_name
        return by_name[offered[by_name]]

    def best(self, rows: Rows, ranks: NDArray[np.float64]) -> Found | None:
        """The node with the highest rank plus bonus. Of equals, the first."""
        if not len(rows):
            return None
        most_bonus = sum(ask.vendor.most_bonus(ask) or 0 for ask in self._with_bonus)
        first = self._walk(int(rows[ranks.argmax()]), self.asks)
        if isinstance(first, Found) and first.bonus >= most_bonus:
            return first
        order = np.argsort(-ranks, kind="stable")
        rows, memory = rows[order], self._memory
        best, highest = None, -np.inf
        for row, rank, digest in zip(rows.tolist(), ranks[order].tolist(), self._digests[rows].tolist(), strict=True):
            if rank + most_bonus <= highest:
                break
            known = memory.get(digest)
            if known is None or (isinstance(known, float) and rank + known > highest):
                result = self._walk_and_remember(row, digest, self.asks)
                if isinstance(result, Found) and rank + result.bonus > highest:
                    best, highest = result, rank + result.bonus
        return best

    def refusals(self, rows: Rows) -> list[Refusal | None]:
        """For each row: why the requests fail there, or None."""
        groups = _Groups.of(rows, self._digests)
        if len(set(groups.digests).difference(self._memory)) <= _MOST_WALKS_FOR_WORDING:
            return list(self._recall(groups, self.asks).tolist())
        # A request that cannot fit even with the node to itself gives its own reasons, whatever came before it.
        refusals, left = np.empty(len(rows), object), np.arange(len(rows))
        for screen in self.screens:
            ruled_out = (screen.passed == 0 if screen.quota_may_run_out() else ~screen.hopeful)[rows[left]]
            if len(these := left[ruled_out]):
                alike = _Groups.of(rows[these], screen.digests() + self._ledger.standings)
                refusals[these], left = self._recall(alike, [screen.ask]), left[~ruled_out]
        rest = self._digests
        if self._over_quota:  # one node's account of where the quota runs out stands for those like it
            rest = self.screens[0].digests() + self._ledger.standings + self._context
        refusals[left] = self._recall(_Groups.of(rows[left], rest), self.asks)
        return list(refusals.tolist())

    def _recall(self, groups: _Groups, asks: Sequence[Ask]) -> NDArray[np.object_]:
        for digest, row in zip(groups.digests, groups.samples, strict=True):
            if digest not in self._memory:
                self._walk_and_remember(row, digest, asks)
        outcomes = map(self._memory.__getitem__, groups.digests)
        of_group = np.fromiter((each if type(each) is Refusal else None for each in outcomes), object)
        refusals: NDArray[np.object_] = of_group.take(groups.of_row)
        return refusals

    def _walk(self, row: int, asks: Sequence[Ask]) -> Found | Refusal:
        node = self._ledger.by_row[row]
        self._walks += 1
        if self._walks > _MOST_WALKS_FOR_WORDING and asks is self.asks and self.too_tight[row]:
            return _TOO_TIGHT
        picks = fit(asks, node)
        if isinstance(picks, Refusal):
            return picks
        bonus = 0.0
        for vendor, ask in {ask.vendor: ask for ask in self._with_bonus}.items():
            bonus += vendor.bonus(ask, node, [pick for pick in picks if pick.vendor is vendor])
        return Found(node, picks, bonus)

    def _walk_and_remember(self, row: int, digest: int, asks: Sequence[Ask]) -> Found | Refusal:
        result = self._walk(row, asks)
        self._memory[digest] = result.bonus if isinstance(result, Found) else result
        return result

    @cached_property
    def too_tight(self) -> NDArray[np.bool_]:
        return too_tight_for_all(self.screens, len(self._ledger.by_row))

    @cached_property
    def _context(self) -> int:
        return hash((self._demand, *((ask.request, ask.room) for ask in self.asks)))

    @cached_property
    def _digests(self) -> Digests:
        """Nodes with the same digest have the same outcome. Where the screen cannot tell, each has one of its own."""
        ledger = self._ledger
        digests = ledger.stamps + self._context
        undecided = np.ones(len(digests), bool)
        for screen in self.screens:
            alone = len(self.screens) == 1
            decided = undecided.copy() if alone else undecided & ~screen.hopeful
            if screen.quota_may_run_out():
                decided &= screen.passed == 0
            digests = np.where(decided, screen.digests() + ledger.standings, digests)
            undecided &= screen.hopeful
            # The next request finds the node as the screen saw it only after a plain init container with no effects.
            ask = screen.ask
            if ask.request.role is not Role.INIT or ask.order_matters or ask.room is not None or ask.vendor.one_card:
                break
        return digests
