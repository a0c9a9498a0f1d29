"""Finds the best node for some requests and says why the others fail, running the allocator as seldom as possible."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.allocator import allocate_pod
from hami_sdk.engine.fit.context import CardKey, FitContext
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.columns import Floats, Rows
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.outcome_cache import Digests, NodeDigests, OutcomeCache
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.model.steps import run_until
from hami_sdk.vendors.contract.vendor import Vendor

# Past this many runs, the allocator is not run on nodes that must fail just to count their reasons.
_MAX_RUNS_FOR_WORDING = 24
_TOO_TIGHT = node_refusal(Reason.TOO_FEW_PASSED, "its cards have room for each container, but not for all at once")
# A node gets this when there is no time left to run the allocator on it. It is never cached.
_NOT_TRIED = node_refusal(Reason.TOO_FEW_PASSED, "too few of its cards have room for all of the pod's containers")


class NodeFit(NamedTuple):
    """A node that fits, with the pod's shares there and the vendors' bonus for them."""

    node: NodeInfo
    allocations: list[DeviceAllocation]
    bonus: float


class _Groups(NamedTuple):
    """Rows, grouped by their digests."""

    digests: list[int]
    sample_rows: list[int]  # Each group has one.
    group_of_row: Rows

    @classmethod
    def of(cls, rows: Rows, digests: Digests) -> "_Groups":
        distinct, group_of_row = np.unique(digests[rows], return_inverse=True)
        sample_rows = np.empty(len(distinct), np.intp)
        sample_rows[group_of_row] = rows
        return cls(distinct.tolist(), sample_rows.tolist(), group_of_row)


class NodeSearch:
    """Runs the allocator on the nodes that a prefilter has left, and shares outcomes through the cache."""

    def __init__(
        self, pod: PodPreFilter, card_key: CardKey, cache: OutcomeCache, is_out_of_time: Callable[[], bool]
    ) -> None:
        self._is_out_of_time = is_out_of_time
        self.ran_out_of_time = False
        self._pod, self._fits, self._card_key = pod, pod.fits, card_key
        self._digests = NodeDigests(pod)
        self.outcomes = cache.outcomes_for(self._digests)
        self._max_bonus = 0.0
        self._bonus_fits: dict[Vendor, FitContext] = {}  # A vendor's last request scores all of its cards.
        for fit in pod.fits:
            if (max_bonus := fit.max_bonus()) is not None:
                self._max_bonus += max_bonus
                self._bonus_fits[fit.vendor] = fit
        self._runs = 0

    def best(self, rows: Rows, ranks: Floats) -> NodeFit | None:
        """Returns the node with the highest rank plus bonus. The first of several equal ones wins.

        If time runs out, it returns the best so far.
        """
        if not len(rows):
            return None
        first = self._allocate(int(rows[ranks.argmax()]), self._fits)
        if isinstance(first, NodeFit) and first.bonus >= self._max_bonus:
            return first
        order = np.argsort(-ranks, kind="stable")
        if isinstance(first, Refusal):
            order = order[~self._pod.cannot_fit[rows[order]]]
        rows, ranks = rows[order], ranks[order]
        digests, outcomes, max_bonus = self._digests.of_pod[rows], self.outcomes, self._max_bonus
        best, highest = None, -np.inf
        for row, rank, digest in zip(rows.tolist(), ranks.tolist(), digests.tolist(), strict=True):
            if rank + max_bonus <= highest:
                break
            cached = outcomes.get(digest)
            if cached is None or (isinstance(cached, float) and rank + cached > highest):
                result = self._allocate(row, self._fits)
                if result is _NOT_TRIED:
                    break
                if isinstance(result, Refusal):
                    outcomes[digest] = result
                    continue
                outcomes[digest] = result.bonus
                if rank + result.bonus > highest:
                    best, highest = result, rank + result.bonus
        return best

    def refusals(self, rows: Rows) -> list[Refusal | None]:
        """Returns, for each row, why the requests fail there, or None if they fit."""
        groups = _Groups.of(rows, self._digests.of_pod)
        if len(set(groups.digests).difference(self.outcomes)) <= _MAX_RUNS_FOR_WORDING:
            return list(self._refusals_of(groups, self._fits).tolist())
        # There are too many different nodes. So a request that cannot fit even alone gives its own reasons, whatever
        # the containers before it would have taken.
        refusals = np.empty(len(rows), object)
        remaining = np.arange(len(rows))
        for prefilter in self._pod.prefilters:
            cannot_fit = prefilter.passing_per_node == 0 if prefilter.quota_may_run_out() else ~prefilter.may_fit
            is_ruled_out = cannot_fit[rows[remaining]]
            ruled_out, remaining = remaining[is_ruled_out], remaining[~is_ruled_out]
            if len(ruled_out):
                groups = _Groups.of(rows[ruled_out], self._digests.of_request(prefilter))
                refusals[ruled_out] = self._refusals_of(groups, [prefilter.fit])
        digests = self._digests.over_quota() if self._pod.over_quota else self._digests.of_pod
        refusals[remaining] = self._refusals_of(_Groups.of(rows[remaining], digests), self._fits)
        return list(refusals.tolist())

    def _refusals_of(self, groups: _Groups, fits: Sequence[FitContext]) -> NDArray[np.object_]:
        # The digests come from salted hashes. In the order of rows, every process words the same nodes in full.
        for row, digest in sorted(zip(groups.sample_rows, groups.digests, strict=True)):
            if digest not in self.outcomes:
                if (result := self._allocate(row, fits)) is _NOT_TRIED:
                    break
                self.outcomes[digest] = result if isinstance(result, Refusal) else result.bonus
        outcomes = (self.outcomes.get(digest, _NOT_TRIED) for digest in groups.digests)
        of_group = np.fromiter((each if type(each) is Refusal else None for each in outcomes), object)
        refusals: NDArray[np.object_] = of_group.take(groups.group_of_row)
        return refusals

    def _allocate(self, row: int, fits: Sequence[FitContext]) -> NodeFit | Refusal:
        self._runs += 1
        if self._runs > _MAX_RUNS_FOR_WORDING and fits is self._fits and self._pod.too_tight[row]:
            return _TOO_TIGHT
        node = self._pod.ledger.by_row[row]
        # The first two runs are always begun, so that every cycle gets somewhere however long it took to set up.
        is_late = self._runs > 2 and self._is_out_of_time()
        if is_late or not (finished := run_until(self._is_out_of_time, allocate_pod(fits, node, self._card_key))):
            self.ran_out_of_time = True
            return _NOT_TRIED
        allocations = finished.result
        if isinstance(allocations, Refusal):
            return allocations
        bonus = 0.0
        for vendor, fit in self._bonus_fits.items():
            bonus += fit.bonus(node, [allocation for allocation in allocations if allocation.vendor is vendor])
        return NodeFit(node, allocations, bonus)
