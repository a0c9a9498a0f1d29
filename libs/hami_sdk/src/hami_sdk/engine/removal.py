"""Whether a pod would fit a node if some owners were gone, judged by the allocator that places pods."""

from collections.abc import Collection, Sequence

from hami_sdk.engine.fit.allocator import allocate_pod
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.score.table import plain_card_key
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest


class RemovalSimulation:
    """Tries one pod's requests on nodes, each time without some owners. The ledger is left as it was."""

    def __init__(self, ledger: Ledger, pod_request: PodRequest, requests: Sequence[ContainerRequest]) -> None:
        self._ledger, self._scope = ledger, pod_request.scope
        self._fits = fit_contexts(ledger, pod_request, requests)
        self._card_key = plain_card_key(ledger, pod_request)
        self._has_quota = any(fit.headroom is not None for fit in self._fits)

    def fit_without(self, node: NodeInfo, owners: Collection[str]) -> list[DeviceAllocation] | None:
        """Returns the shares that the pod would get, or None if it would still not fit."""
        fits = self._fits
        with Transaction(self._ledger) as transaction:
            transaction.remove_from_cards(node, owners)
            if self._has_quota:
                transaction.remove_from_quotas(self._scope.namespace, owners)
                fits = [fit.with_headroom(self._ledger.quotas.headroom(self._scope, fit.vendor)) for fit in fits]
            allocations = allocate_pod(self._ledger, fits, node, self._card_key)
        return None if isinstance(allocations, Refusal) else allocations
