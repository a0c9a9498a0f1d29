"""Questions put to the placement engine. None of them changes the ledger."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.node_fitter import NodeFitter
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.reasons import Refusal
from hami_sdk.model.objects import QuotaSpec, ResourceQuota
from hami_sdk.model.policy import SPREAD, DefaultPolicy
from hami_sdk.model.steps import Steps, run_one, stopped_clock
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest
from hami_sdk.vendors.registry import Vendors

QuotaSpecs = dict[str, QuotaSpec]  # The key is the quota's name.
_SECONDS_FOR_A_CYCLE = 0.003  # Filter calls wait for the step that is running.
_MAX_CYCLES_FOR_WORDING = 20
_SECONDS_FOR_A_QUESTION = 0.05  # To prove that dozens of containers fit nowhere can take all of an explanation's time.


class ExplainContext(NamedTuple):
    """The cluster and the settings that an explanation is based on."""

    ledger: Ledger
    vendors: Vendors
    rules: AdmissionConfig = AdmissionConfig()
    policy: DefaultPolicy = DefaultPolicy()
    cpu_time: Callable[[], float] = stopped_clock
    resource_quotas: Mapping[str, Mapping[str, ResourceQuota]] = {}  # The keys are the namespace and the name.
    held_cards: frozenset[int] = frozenset()  # The pod in question is refused these, because they are held for others.


class WhatIf:
    """Answers the questions of one explanation. It has a cache of its own, because it may try other quotas."""

    def __init__(self, context: ExplainContext, nodes: Sequence[str]) -> None:
        self.context, self.ledger, self.nodes = context, context.ledger, nodes
        self._placer = Placer(context.ledger, cpu_time=context.cpu_time, seconds_for_a_cycle=_SECONDS_FOR_A_CYCLE)
        self.gave_up = False  # It is True once some answer was no only for lack of time.

    def place(
        self, pod_request: PodRequest, quotas: QuotaSpecs | None = None, seconds: float = _SECONDS_FOR_A_QUESTION
    ) -> Steps[Placement | None]:
        """Returns a placement on any of the nodes, which need not be the one that the pod's policy prefers.

        `quotas` stand in for those of the pod's namespace. The search is given up after that much processor time.
        """
        # The emptiest node is the likeliest to fit.
        spreading = replace(self.off_held_cards(pod_request), policy=replace(pod_request.policy, node_scorer=SPREAD))
        steps = self._placer.place(spreading, self.nodes)
        while seconds > 0:
            yield
            began = self.context.cpu_time()
            with Transaction(self.ledger) as transaction:
                if quotas is not None:
                    transaction.replace_quotas(pod_request.scope.namespace, quotas)
                finished = run_one(steps)
            if finished:
                return finished.result.placement
            seconds -= self.context.cpu_time() - began
        self.gave_up = True
        return None

    def placed_with(self, placement: Placement) -> Sequence[Placement]:
        """Returns everything that was placed when `place` gave that answer."""
        return [placement]

    def refusals(self, pod_request: PodRequest) -> Steps[list[Refusal | None]]:
        """Each cycle words some more nodes, and finds those of the earlier ones in the cache."""
        for _ in range(_MAX_CYCLES_FOR_WORDING):
            yield
            cycle = self._placer.start_cycle(self.off_held_cards(pod_request), self.nodes)
            refusals = cycle.refusals()
            if not cycle.ran_out_of_time:
                break
        return refusals

    def fits_where(self, pod_request: PodRequest, placement: Placement) -> Steps[bool]:
        """True if the pod fits the node of that placement. Only that node is tried, however large the cluster is."""
        for is_remote, name in {
            allocation.vendor.is_remote: allocation.node for allocation in placement.allocations
        }.items():
            requests, node = (
                [r for r in pod_request.requests if r.vendor.is_remote is is_remote],
                self.ledger.nodes.get(name),
            )
            if node is None or not (yield from self.fits_without(pod_request, requests, node, ())):
                return False
        return True

    def fits_without(
        self, pod_request: PodRequest, requests: Sequence[ContainerRequest], node: NodeInfo, gone: Collection[str]
    ) -> Steps[bool]:
        """True if those requests would fit the node once the pods with those UIDs have ended."""
        fitter = NodeFitter(self.ledger, self.off_held_cards(pod_request), requests)
        return (yield from fitter.fit(node.name, gone)) is not None

    def off_held_cards(self, pod_request: PodRequest) -> PodRequest:
        return replace(pod_request, held_cards=self.context.held_cards)
