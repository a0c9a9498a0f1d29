"""Whether a pod fits one node, perhaps once some owners are gone. It works in steps, however large the pod is."""

from collections.abc import Collection, Hashable, Sequence
from itertools import islice

from hami_sdk.engine.fit.allocator import Allocations, allocate_pod
from hami_sdk.engine.fit.backtracking import every_allocation
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.queue_limits import near_limits
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.quota import QuotaHeadroom
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.score.table import plain_card_key
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest

RUNS_OF_A_SHORT_SEARCH = 200  # A run is one try of the allocator, for one container.
_MAX_TRIES_ON_A_CHANGING_NODE = 3


class NodeFitter:
    """Fits some of a pod's requests to nodes. Each answer holds for the ledger as it is when the last step ends."""

    def __init__(
        self,
        ledger: Ledger,
        pod_request: PodRequest,
        requests: Sequence[ContainerRequest],
        uncounted: Collection[str] = (),
    ) -> None:
        """The owners in `uncounted` keep their cards, but count against no quota or limit."""
        self._uncounted = uncounted
        self._ledger, self._pod_request, self._requests = ledger, pod_request, requests
        self._vendors = list(dict.fromkeys(request.vendor for request in requests))
        self._card_key = plain_card_key(ledger, pod_request)

    def inputs(self, node: NodeInfo) -> Hashable:
        """An answer for that node holds for as long as this stays the same."""
        limits = near_limits(self._ledger, self._pod_request)
        return int(self._ledger.node_generations[node.row]), limits, *self._headrooms()

    def fit(
        self, name: str, without: Collection[str] = (), runs: int = RUNS_OF_A_SHORT_SEARCH
    ) -> Steps[Allocations | None]:
        """Returns HAMi's choice of shares, or else any that a search of that many runs finds."""
        return self._while_unchanged(name, without, runs, None)

    def alternative(self, name: str, number: int) -> Steps[Allocations | None]:
        """Returns one of the different ways to fit the pod, which are numbered from 0."""
        return self._while_unchanged(name, (), RUNS_OF_A_SHORT_SEARCH, number)

    def _while_unchanged(
        self, name: str, without: Collection[str], runs: int, number: int | None
    ) -> Steps[Allocations | None]:
        for _ in range(_MAX_TRIES_ON_A_CHANGING_NODE):
            if (node := self._ledger.nodes.get(name)) is None:
                break
            inputs = self.inputs(node)
            allocations = yield from self._search(self._fits(without), node.without(without), runs, number)
            if self.inputs(node) == inputs:
                return allocations
        return None

    def _search(
        self, fits: Sequence[FitContext], node: NodeInfo, runs: int, number: int | None
    ) -> Steps[Allocations | None]:
        if number is None:
            first = yield from allocate_pod(fits, node, self._card_key)
            if not isinstance(first, Refusal):
                return first
            if len(fits) == 1 and fits[0].headroom is None:  # The allocator has tried every card.
                return None
        found = 0
        for allocations in islice(every_allocation(fits, node, self._card_key), runs + 1):
            if allocations is None:
                yield
            elif found == (number or 0):
                return allocations
            else:
                found += 1
        return None

    def _fits(self, without: Collection[str]) -> list[FitContext]:
        fits = fit_contexts(self._ledger, self._pod_request, self._requests)
        if all(fit.headroom is None for fit in fits):
            return fits
        without = {*without, *self._uncounted}
        with Transaction(self._ledger) as transaction:
            transaction.remove_from_quotas(self._pod_request.scope.namespace, without)
            if any(fit.headroom and fit.headroom.queue_limits for fit in fits):
                transaction.remove_from_queues(without)
            return fit_contexts(self._ledger, self._pod_request, self._requests)

    def _headrooms(self) -> list[QuotaHeadroom | None]:
        return [self._ledger.quotas.headroom(self._pod_request.scope, vendor) for vendor in self._vendors]
