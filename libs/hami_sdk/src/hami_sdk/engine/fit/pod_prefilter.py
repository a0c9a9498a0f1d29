"""Combines the prefilters of a pod's containers."""

import heapq
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.capacity import is_short
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.fit.queue_limits import nodes_over_queue_limit
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.columns import Column, Rows
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import Role
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest

_MAX_PREFILTERS = 8  # Each reads every card of the cluster, so a pod with more requests gets them for its hardest.


def hardest(fits: Sequence[FitContext], count: int) -> Sequence[FitContext]:
    """Returns at most that many of the requests, in their own order."""
    if len(fits) <= count:
        return fits
    chosen = heapq.nlargest(count, fits, key=lambda fit: (fit.request.role is not Role.INIT, fit.quantities.size))
    return [fit for fit in fits if fit in chosen]


class PodPreFilter:
    """The nodes that are worth trying for some of a pod's requests."""

    def __init__(self, ledger: Ledger, pod_request: PodRequest, requests: Sequence[ContainerRequest]) -> None:
        self.ledger, self.pod_request = ledger, pod_request
        self.fits = fit_contexts(ledger, pod_request, requests)
        self.prefilters = [PreFilter(fit) for fit in hardest(self.fits, _MAX_PREFILTERS)]
        self.over_quota = any(prefilter.exceeds_quota_everywhere() for prefilter in self.prefilters)

    def candidates(self, rows: Rows) -> Rows:
        """Returns those of the rows that no prefilter rules out, in order of node name."""
        is_candidate = np.zeros(len(self.ledger.by_row), bool)
        is_candidate[rows] = not self.over_quota
        for prefilter in self.prefilters:
            is_candidate &= prefilter.may_fit
        by_name = self.ledger.rows_by_name
        return by_name[is_candidate[by_name]]

    @cached_property
    def cannot_fit(self) -> NDArray[np.bool_]:
        """This rules out more nodes. It costs more than the prefilters, so it is read only once a node has failed."""
        return self.too_tight | nodes_over_queue_limit(self.ledger, self.fits)

    @cached_property
    def too_tight(self) -> NDArray[np.bool_]:
        """For each node, this is True if each container fits alone, but those that run at the same time do not."""
        concurrent: dict[Vendor, list[PreFilter]] = {}
        for prefilter in self.prefilters:
            if prefilter.fit.request.role is not Role.INIT and not prefilter.fit.vendor.is_remote:
                concurrent.setdefault(prefilter.fit.vendor, []).append(prefilter)
        too_tight = np.zeros(len(self.ledger.by_row), bool)
        for prefilters in concurrent.values():
            too_tight |= _too_few_shares(prefilters)
        for prefilter in self.prefilters:
            too_tight &= prefilter.may_fit
        return too_tight


def _too_few_shares(prefilters: Sequence[PreFilter]) -> Column:
    """Returns, for each node, whether its cards can give fewer shares than one vendor's requests need together."""
    fits = [prefilter.fit for prefilter in prefilters]
    table = fits[0].table
    if len(fits) == 1 or any(np.any(fit.min_cards(table) != fit.quantities.count) for fit in fits):
        return False
    passing = [prefilter.passing for prefilter in prefilters]
    max_shares = np.add.reduce(passing, dtype=np.uint8)  # A card gives at most one share to each container.
    for check in fits[0].checks:
        if check.supply is not None:
            supplies = [check.supply(table, fit) for fit in fits]
            free, needs = supplies[0][0], [needed for _, needed in supplies]
            max_shares = np.minimum(max_shares, _how_many_fit(free, needs, passing))
    return max_shares.sum(axis=0) < sum(fit.quantities.count for fit in fits)


def _how_many_fit(free: NDArray[np.int64], needs: list[Column], passing: list[NDArray[np.bool_]]) -> Column:
    """Returns an upper bound for each card. It takes the smallest need first, and a need that varies at its lowest."""
    lowest_needs = []
    for needed, passes in zip(needs, passing, strict=True):
        lowest = needed[passes].min(initial=INT32_MAX) if isinstance(needed, np.ndarray) else needed
        lowest_needs.append((int(lowest), passes))
    count = np.zeros(free.shape, np.uint8)
    for needed, passes in sorted(lowest_needs, key=lambda pair: pair[0]):
        taken = passes & ~is_short(free, needed)
        count += taken
        free = free - taken * needed
    return count
