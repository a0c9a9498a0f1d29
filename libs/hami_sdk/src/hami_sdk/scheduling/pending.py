"""The input of every action: a pod that needs a node."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.placement import Placement
from hami_sdk.model.constraints import NO_CONSTRAINTS, Constraints
from hami_sdk.vendors.pod_request import PodRequest


class PendingPod(NamedTuple):
    """An unbound pod, with the nodes that it may be placed on."""

    uid: str
    name: str
    pod_request: PodRequest
    nodes: Sequence[str]
    constraints: Constraints = NO_CONSTRAINTS
    avoided: frozenset[str] = frozenset()  # Nobody is evicted for the pod on these nodes.

    def booking(self, placement: Placement) -> Booking:
        return placement.booking(self.name, self.constraints.host, self.constraints.info)
