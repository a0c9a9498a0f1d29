"""Questions put to the placement engine. None of them leaves a trace in the books."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.absences import Absences
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.placement import Offer, Placement
from hami_sdk.engine.quota import Quotas
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.search import Memory, Rows
from hami_sdk.model.demand import Demand
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Request
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.registry import Vendors

T = TypeVar("T")
_WALKS_A_STEP = 24  # of one container through one node


class World(NamedTuple):
    ledger: Ledger
    vendors: Vendors
    rules: AdmissionConfig = AdmissionConfig()
    policy: DefaultPolicy = DefaultPolicy()


class _SlowOffer(Offer):
    """Walks a few nodes a step, since thousands can need a walk each."""

    def any_placement(self) -> Steps[Placement | None]:
        search, rows = self._search, self.hopeful[np.argsort(self.scores, kind="stable")]  # the emptiest first
        if found := search.best(rows[:1], np.zeros(1)):
            return self._placement(found)
        for batch in self._batches(rows[1:]):
            fitting = batch[[why is None for why in search.refusals(batch)]]
            if found := search.best(fitting[:1], np.zeros(1)):
                return self._placement(found)
            yield
        return None

    def all_refusals(self) -> Steps[list[Refusal | None]]:
        for batch in self._batches(self.hopeful):
            self._search.refusals(batch)
            yield
        return self.refusals()

    def _batches(self, rows: Rows) -> Iterator[Rows]:
        """Of those that are worth a walk. Small at first, since the first node that fits is enough."""
        size, most = 1, max(_WALKS_A_STEP // max(len(self._search.asks), 1), 1)
        rows = rows[~self._search.too_tight[rows]] if len(rows) > _WALKS_A_STEP else rows
        while len(rows):
            yield rows[:size]
            rows, size = rows[size:], min(2 * size, most)


class Trials:
    """For one explanation. What it remembers can go stale between steps, so it shares nothing with the filter."""

    def __init__(self, world: World, nodes: Sequence[str]) -> None:
        self.world, self.ledger, self.nodes = world, world.ledger, nodes
        self._memory: Memory = {}

    def place(self, demand: Demand, *, ignore_quota: bool = False) -> Steps[Placement | None]:
        """On any of the nodes; not the one that the pod's policy would like best."""
        policy = demand.policy
        # As the filter does: several containers may fit in one order of cards and not in another.
        for each in (policy, *(policy.with_hami_orders() if policy.least_waste and len(demand.requests) > 1 else ())):
            if placement := (
                yield from self._ask(_SlowOffer.any_placement, replace(demand, policy=each), ignore_quota)
            ):
                return placement
        return None

    def refusals(self, demand: Demand) -> Steps[list[Refusal | None]]:
        return self._ask(_SlowOffer.all_refusals, demand, False)

    def _ask(self, question: Callable[[_SlowOffer], Steps[T]], demand: Demand, ignore_quota: bool) -> Steps[T]:
        """An offer's columns no longer line up with a ledger that has grown, so then it starts again."""
        while True:
            yield
            ledger, shape = self.ledger, self._shape()
            if ignore_quota:
                ledger = copy.copy(ledger)
                ledger.quotas = Quotas()
            steps = question(_SlowOffer(ledger, demand, self.nodes, self._memory))
            try:
                while self._shape() == shape:
                    yield next(steps)
            except StopIteration as end:
                answer: T = end.value
                return answer

    def _shape(self) -> object:
        return len(self.ledger.by_row), [table.listed.shape for table in self.ledger.tables.values()]

    def fits_where(self, demand: Demand, placement: Placement) -> bool:
        """Whether it fits the node of that placement. One walk, whatever the size of the cluster."""
        for pooled, name in {pick.vendor.pooled: pick.node for pick in placement.picks}.items():
            requests, node = [r for r in demand.requests if r.vendor.pooled is pooled], self.ledger.nodes.get(name)
            if node is None or not self.fits_without(demand, requests, node, ()):
                return False
        return True

    def fits_without(self, demand: Demand, requests: Sequence[Request], node: NodeBooks, gone: Collection[str]) -> bool:
        """Whether those requests would fit the node once the pods with those UIDs have ended."""
        return Absences(self.ledger, demand, requests).fit_without(node, gone) is not None
