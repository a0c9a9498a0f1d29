"""Questions put to the placement engine. None of them changes the ledger."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.outcome_cache import OutcomeCache
from hami_sdk.engine.placement import Placement, SchedulingCycle
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.removal import RemovalSimulation
from hami_sdk.model.objects import QuotaSpec
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest
from hami_sdk.vendors.registry import Vendors

T = TypeVar("T")
QuotaSpecs = dict[str, QuotaSpec]  # The key is the quota's name.
_ALLOCATIONS_PER_STEP = 24  # One allocation is of one container on one node.


class ExplainContext(NamedTuple):
    """The cluster and the settings that an explanation is based on."""

    ledger: Ledger
    vendors: Vendors
    rules: AdmissionConfig = AdmissionConfig()
    policy: DefaultPolicy = DefaultPolicy()


class _SteppedCycle(SchedulingCycle):
    """A scheduling cycle that tries a few nodes in each step, since thousands may have to be tried."""

    def any_placement(self) -> Steps[Placement | None]:
        search = self._search
        rows = self.candidates[np.argsort(self.scores, kind="stable")]  # The emptiest node comes first.
        if found := search.best(rows[:1], np.zeros(1)):
            return self._placement(found)
        for batch in self._batches(rows[1:]):
            fitting = batch[[why is None for why in search.refusals(batch)]]
            if found := search.best(fitting[:1], np.zeros(1)):
                return self._placement(found)
            yield
        return None

    def all_refusals(self) -> Steps[list[Refusal | None]]:
        for batch in self._batches(self.candidates):
            self._search.refusals(batch)
            yield
        return self.refusals()

    def _batches(self, rows: Rows) -> Iterator[Rows]:
        """Splits the rows that are worth trying. The first batches are small, since one node that fits is enough."""
        size, most = 1, max(_ALLOCATIONS_PER_STEP // max(len(self._prefilter.fits), 1), 1)
        rows = rows[~self._prefilter.too_tight[rows]] if len(rows) > _ALLOCATIONS_PER_STEP else rows
        while len(rows):
            yield rows[:size]
            rows, size = rows[size:], min(2 * size, most)


class WhatIf:
    """Answers the questions of one explanation.

    Its cache can go stale between steps, so the filter does not share it.
    """

    def __init__(self, context: ExplainContext, nodes: Sequence[str]) -> None:
        self.context, self.ledger, self.nodes = context, context.ledger, nodes
        self._cache = OutcomeCache()

    def place(self, pod_request: PodRequest, quotas: QuotaSpecs | None = None) -> Steps[Placement | None]:
        """Returns a placement on any of the nodes, which need not be the one that the pod's policy prefers.

        `quotas` stand in for those of the pod's namespace.
        """
        policies = [pod_request.policy]
        if pod_request.policy.least_waste and len(pod_request.requests) > 1:
            # The filter does this too, because several containers may fit in one order of cards and not in another.
            policies += pod_request.policy.with_hami_orders()
        for policy in policies:
            variant = replace(pod_request, policy=policy)
            placement = yield from self._run(_SteppedCycle.any_placement, variant, quotas)
            if placement:
                return placement
        return None

    def refusals(self, pod_request: PodRequest) -> Steps[list[Refusal | None]]:
        return self._run(_SteppedCycle.all_refusals, pod_request, None)

    def _run(
        self, question: Callable[[_SteppedCycle], Steps[T]], pod_request: PodRequest, quotas: QuotaSpecs | None
    ) -> Steps[T]:
        """Starts again if the ledger grows between two steps, because the cycle's columns then no longer match it."""
        while True:
            yield
            shape = self._shape()
            with Transaction(self.ledger) as transaction:
                if quotas is not None:  # A cycle reads the quotas only when it starts.
                    transaction.replace_quotas(pod_request.scope.namespace, quotas)
                cycle = _SteppedCycle(self.ledger, pod_request, self.nodes, self._cache)
            steps = question(cycle)
            try:
                while self._shape() == shape:
                    yield next(steps)
            except StopIteration as end:
                answer: T = end.value
                return answer

    def _shape(self) -> object:
        return len(self.ledger.by_row), [table.listed.shape for table in self.ledger.tables.values()]

    def fits_where(self, pod_request: PodRequest, placement: Placement) -> bool:
        """True if the pod fits the node of that placement. Only that node is tried, however large the cluster is."""
        for is_remote, name in {
            allocation.vendor.is_remote: allocation.node for allocation in placement.allocations
        }.items():
            requests, node = (
                [r for r in pod_request.requests if r.vendor.is_remote is is_remote],
                self.ledger.nodes.get(name),
            )
            if node is None or not self.fits_without(pod_request, requests, node, ()):
                return False
        return True

    def fits_without(
        self, pod_request: PodRequest, requests: Sequence[ContainerRequest], node: NodeInfo, gone: Collection[str]
    ) -> bool:
        """True if those requests would fit the node once the pods with those UIDs have ended."""
        return RemovalSimulation(self.ledger, pod_request, requests).fit_without(node, gone) is not None
