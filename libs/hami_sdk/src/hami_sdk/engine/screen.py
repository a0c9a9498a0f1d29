"""Stage one: a request's checks, run over every card of the cluster at once.

The screen never grants anything. It rules nodes out, and it groups the nodes that must get the same answer, so that
only one of each group has to be walked.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.columns import Column, each
from hami_sdk.engine.reasons import Reason
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import Role
from hami_sdk.vendors.base import MAX_CARDS

Digests = NDArray[np.int64]  # sums that wrap around; equal only for equal inputs, but for a chance in 2^64


def _random_odd(count: int, seed: int) -> Digests:
    return np.random.default_rng(seed).integers(-(2**63), 2**63, count, np.int64) | 1


_PASSED, _INDEX, _NUMA, *_rest = _random_odd(len(Reason) + 3, seed=1)
_OF_REASON = dict(zip(Reason, _rest, strict=True))
_OF_POSITION = _random_odd(MAX_CARDS, seed=2)[:, np.newaxis]


class Screen:
    def __init__(self, ask: Ask) -> None:
        self.ask, table = ask, ask.table
        self.passing = passing = table.listed.copy()
        self._survived = passing.astype(np.uint8)  # 0 for no card, else 1 more than the checks it has passed
        self._reasons: list[Reason] = []
        for reason, fails in ask.checks:
            if (failed := fails(table, ask)) is not False:
                np.greater(passing, failed, out=passing)
                self._survived += passing.view(np.uint8)
                self._reasons.append(reason)
        self.passed = np.add.reduce(passing.view(np.uint8), axis=0, dtype=np.uint8)  # for each node

    @cached_property
    def hopeful(self) -> NDArray[np.bool_]:
        """For each node: False if the request cannot fit there, even with the node to itself."""
        fewest = self.ask.fewest_cards(self.ask.table)
        if isinstance(fewest, np.ndarray):
            return np.logical_or.reduce(self.passing & (self.passed >= fewest), axis=0)  # type: ignore[no-any-return]
        return self.passed >= min(int(fewest), MAX_CARDS + 1)

    def digests(self) -> Digests:
        """For each node, a digest of all that a walk depends on, unless the quota can run out halfway."""
        ask, table = self.ask, self.ask.table
        cells = np.array([0, *map(_OF_REASON.__getitem__, self._reasons), _PASSED]).take(self._survived)
        if ask.order_matters:
            facts = each(table.state, hash) + table.index * _INDEX + table.numa * _NUMA
            cells = (cells + facts * table.listed) * _OF_POSITION[: len(cells)]
        context = ask.shape if ask.order_matters else ask.amounts.count
        digests: Digests = np.add.reduce(cells, axis=0) + hash((ask.vendor.word, context))
        return digests

    def quota_may_run_out(self) -> bool:
        """Whether a later card can be refused because of the cards taken before it."""
        ask = self.ask
        if ask.room is None or ask.amounts.count == 1 or not self.passing.size:
            return False
        memory, cores = (int(np.max(bill)) * ask.amounts.count for bill in ask.bill_on(ask.table))
        return memory > ask.room.memory or cores > ask.room.cores


def too_tight_for_all(screens: Sequence[Screen], nodes: int) -> NDArray[np.bool_]:
    """The nodes that have room for each container alone, but too little for those that run at the same time."""
    tight = np.zeros(nodes, bool)
    at_once = [screen for screen in screens if screen.ask.request.role is not Role.INIT]
    for vendor in {screen.ask.vendor for screen in at_once if not screen.ask.vendor.pooled}:
        own = [screen for screen in at_once if screen.ask.vendor is vendor]
        asks, table = [screen.ask for screen in own], own[0].ask.table
        if len(own) == 1 or any(np.any(ask.fewest_cards(table) != ask.amounts.count) for ask in asks):
            continue
        passing = [screen.passing for screen in own]
        most = np.add.reduce(passing, dtype=np.uint8)  # of these containers that a card can take
        free_cores = asks[0].core_budget_on(table) - table.used_cores
        for check, free, amounts in (
            (checks.no_slot, table.slots - table.used_slots, [ask.slots_on(table) for ask in asks]),
            (checks.short_of_memory, table.memory - table.used_memory, [ask.memory_on(table) for ask in asks]),
            (checks.short_of_cores, free_cores, [ask.cores_on(table) for ask in asks]),
        ):
            if check in asks[0].checks:
                most = np.minimum(most, _how_many_fit(free, amounts, passing))
        tight |= most.sum(axis=0) < sum(ask.amounts.count for ask in asks)
    for screen in screens:
        tight &= screen.hopeful
    return tight


def _how_many_fit(free: NDArray[np.int64], amounts: list[Column], passing: list[NDArray[np.bool_]]) -> Column:
    """On each card, at most: the smallest first, and an amount that varies counts as its least."""
    pairs = zip(amounts, passing, strict=True)
    least = [(a[passes].min(initial=INT32_MAX) if isinstance(a, np.ndarray) else a, passes) for a, passes in pairs]
    count = np.zeros(free.shape, np.uint8)
    for amount, passes in sorted(least, key=lambda pair: int(pair[0])):
        fits = passes & (free >= amount)
        count += fits
        free = free - fits * amount
    return count
