"""Runs one request's checks over every card of the cluster at once. It only rules nodes out, and grants nothing."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.check import Check
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.columns import CardTable
from hami_sdk.engine.ledger.quota import min_quota_usage
from hami_sdk.engine.reasons import Reason
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.vendors.base import MAX_CARDS


class PreFilter:
    """Which cards pass one request's checks. By default those are all of its checks, on its own table."""

    def __init__(self, fit: FitContext, table: CardTable | None = None, checks: Iterable[Check] | None = None) -> None:
        self.fit, self._table = fit, table or fit.table
        self.passing = passing = self._table.listed.copy()
        self.reasons: list[Reason] = []  # These belong to the checks that concern the request, in order.
        # A cell with no card has 0 here. A card has 1 more than the number of those checks that it got past.
        self.checks_passed = passing.astype(np.uint8)
        for check in fit.checks if checks is None else checks:
            if (failed := check.fails(self._table, fit)) is not False:
                np.greater(passing, failed, out=passing)  # This is `passing &= ~failed`, without a temporary array.
                self.checks_passed += passing.view(np.uint8)
                self.reasons.append(check.reason)
        self.passing_per_node = np.add.reduce(passing.view(np.uint8), axis=0, dtype=np.uint8)

    @cached_property
    def may_fit(self) -> NDArray[np.bool_]:
        """For each node, this is False if the request cannot fit there even as the pod's only request."""
        min_cards = self.fit.min_cards(self._table)
        if isinstance(min_cards, np.ndarray):
            may_fit: NDArray[np.bool_] = np.logical_or.reduce(
                self.passing & (self.passing_per_node >= min_cards), axis=0
            )
            return may_fit
        return self.passing_per_node >= min(int(min_cards), MAX_CARDS + 1)

    def quota_may_run_out(self) -> bool:
        """True if a later card can be refused because of the cards taken before it."""
        fit = self.fit
        if fit.headroom is None or not self.passing.size:
            return False
        # The allocator checks a queue's limit, and a quota of cards, only once it has chosen the cards.
        if fit.headroom.queue_limits:
            return True
        if fit.headroom.is_exceeded_by(0, 0, sum(request.quantities.count for request in fit.pod_request.requests)):
            return True
        if fit.quantities.count == 1:
            return False
        memory, cores = (int(np.max(usage)) * fit.quantities.count for usage in fit.quota_usage_on(self._table))
        return bool(fit.headroom.is_exceeded_by(memory, cores))

    def exceeds_quota_everywhere(self) -> bool:
        """True if the pod would exceed its quota even on the cards where this request counts least."""
        fit = self.fit
        if fit.headroom is None:
            return False
        pod_minimum = min_quota_usage(fit.pod_request, fit.vendor)
        memory, _ = fit.quota_usage_on(self._table)
        if isinstance(memory, np.ndarray):
            memory = memory[self.passing].min(initial=INT32_MAX)
        memory = max(pod_minimum.memory, int(memory) * fit.quantities.count)
        return bool(fit.headroom.is_exceeded_by(memory, pod_minimum.cores, pod_minimum.slots))
