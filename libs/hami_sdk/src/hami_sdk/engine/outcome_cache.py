"""Lets nodes that must have the same outcome share one run of the allocator, within a call and across calls.

Each node gets a digest of everything that its outcome depends on. That is how 1,000 refusals, or 1,000 topology
bonuses, cost a handful of runs. A cached outcome never grants anything: the chosen node is always allocated afresh.

Caching is opt-in. It applies to a pod only if each of its fit contexts sets `cache_by`, and all of their checks are
`cacheable`. They then promise this:

- A check gives the same answer for one card as for that card in a table. If it reads `FitContext.progress`, it fails
  no card while that is None, and whatever else it reads of the node is covered by the points below.
- Under `CacheBy.FAILURE_COUNTS`, the refusal follows from the request's count, and from how many cards pass and how
  many fail for each reason. Any bonus does too.
- Under `CacheBy.CARD_STATES`, the refusal and the bonus follow from `FitContext.cache_key`, and from each card's
  failure, `state`, index and NUMA node, in order.

A broken promise gives one node the answer of another. The property tests compare the cached answers with those of
allocating on every node, for every vendor.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.ledger.columns import each
from hami_sdk.engine.reasons import Reason, Refusal
from hami_sdk.model.request import Role
from hami_sdk.vendors.base import MAX_CARDS

Outcome = Refusal | float  # This is why the requests fail on a node, or else the vendors' bonus for their cards there.
Digests = NDArray[np.int64]  # These are sums that wrap around. Different inputs collide with a chance of 1 in 2^64.
_MAX_OUTCOMES = 200_000


def _random_odd(count: int, seed: int) -> Digests:
    return np.random.default_rng(seed).integers(-(2**63), 2**63, count, np.int64) | 1


_PASSED, _INDEX, _NUMA, *_reason_factors = _random_odd(len(Reason) + 3, seed=1)
_OF_REASON = dict(zip(Reason, _reason_factors, strict=True))
_OF_POSITION = _random_odd(MAX_CARDS, seed=2)[:, np.newaxis]


class OutcomeCache:
    """Outcomes by digest. An entry never goes stale, because a node that changes gets another digest."""

    def __init__(self) -> None:
        self._outcomes: dict[int, Outcome] = {}

    def outcomes_for(self, digests: "NodeDigests") -> dict[int, Outcome]:
        """Returns the map for one search to read and fill. A pod that has not opted in gets an empty one of its own."""
        if not digests.is_cacheable:
            return {}
        if len(self._outcomes) > _MAX_OUTCOMES:
            self._outcomes.clear()
        return self._outcomes


class NodeDigests:
    """For one pod, a digest of every row of the ledger. Rows with the same digest have the same outcome."""

    def __init__(self, pod: PodPreFilter) -> None:
        self._pod, self._ledger = pod, pod.ledger
        self.is_cacheable = all(map(_has_opted_in, pod.fits))

    @cached_property
    def of_pod(self) -> Digests:
        """These digests cover all the requests. Where the prefilters cannot tell the outcome, a node has its own."""
        prefilters = self._pod.prefilters
        if self.is_cacheable and len(self._pod.fits) == 1 and not prefilters[0].quota_may_run_out():
            return self.of_request(prefilters[0])
        digests = self._ledger.node_generations + self._pod_hash
        if len(prefilters) < len(self._pod.fits):
            return digests
        undecided = np.ones(len(digests), bool)
        for prefilter in prefilters:
            # Of several requests, one decides the outcome only where it is the first to fail.
            decided = undecided.copy() if len(prefilters) == 1 else undecided & ~prefilter.may_fit
            if prefilter.quota_may_run_out():
                decided &= prefilter.passing_per_node == 0
            if self.is_cacheable:
                digests = np.where(decided, self.of_request(prefilter), digests)
            undecided &= prefilter.may_fit
            if not _leaves_no_trace(prefilter.fit):
                break
        return digests

    def of_request(self, prefilter: PreFilter) -> Digests:
        """These digests cover one request alone, unless its quota can run out halfway through its cards."""
        fit, table = prefilter.fit, prefilter.fit.table
        if not self.is_cacheable:
            return self._ledger.node_generations + hash(fit.request)
        factors = [0, *(_OF_REASON[reason] for reason in prefilter.reasons), _PASSED]
        cells = np.array(factors).take(prefilter.checks_passed)
        request_key: Hashable = fit.quantities.count
        if fit.cache_by is CacheBy.CARD_STATES:
            states = each(table.state, hash) + table.index * _INDEX + table.numa * _NUMA
            cells = (cells + states * table.listed) * _OF_POSITION[: len(cells)]
            request_key = fit.cache_key
        digests: Digests = np.add.reduce(cells, axis=0) + hash((fit.vendor.word, request_key))
        return digests + self._ledger.node_status_hashes

    def over_quota(self) -> Digests:
        """For a pod that is over quota everywhere, these let similar nodes share one wording of the refusal."""
        return self.of_request(self._pod.prefilters[0]) + self._pod_hash

    @cached_property
    def _pod_hash(self) -> int:
        return hash((self._pod.pod_request, *((fit.request, fit.headroom) for fit in self._pod.fits)))


def _has_opted_in(fit: FitContext) -> bool:
    return fit.cache_by is not CacheBy.NOTHING and all(check.cacheable for check in fit.checks)


def _leaves_no_trace(fit: FitContext) -> bool:
    """True if the pod's next request finds the node just as its prefilter saw it."""
    return (
        fit.request.role is Role.INIT
        and fit.cache_by is CacheBy.FAILURE_COUNTS
        and fit.headroom is None
        and not any(check.ties_containers for check in fit.checks)
    )
