"""A fleet and a workload, whichever files they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from hami_cli.manifests.files import Json
from hami_cli.simulate.constraints import Constraints
from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.keys import CORDON

MAX_PODS = 2_000_000
FOREVER = math.inf


@dataclass(eq=False)
class Template:
    """What many pods have in common."""

    pod: Pod  # It is as the webhook left it.
    manifest: Json  # This is the whole Pod, as it was written.
    refusal: str = ""  # This is why the webhook would refuse it.
    ours: bool = True  # It names our scheduler, so it can be steered even without devices.
    constraints: Constraints = field(default_factory=Constraints)
    gang: str = ""
    gang_size: int = 0
    pinned_to: str = ""  # Another scheduler gave it this node.
    on_every_node: bool = False  # It is a DaemonSet's, and stands for one pod on each node that may run it.


class Job(NamedTuple):
    """One pod. Times are in seconds."""

    name: str
    template: Template
    arrival: float = 0
    duration: float = FOREVER  # It counts from when the pod is placed.


@dataclass
class Fleet:
    """The nodes of a simulated cluster, with the pods and quotas that it starts with."""

    name: str
    nodes: Sequence[Node]
    residents: Sequence[Pod] = field(default_factory=list)  # They are bound from the start, and never leave.
    quotas: Sequence[ResourceQuota] = field(default_factory=list)
    from_sheet: bool = False
    # These are the whole objects: each node and resident, and the others from the files, such as volumes.
    objects: Sequence[Json] = field(default_factory=list)

    def build_ledger(self, vendors: Vendors) -> tuple[Ledger, WorkloadStats]:
        ledger = Ledger(vendors)
        workload = WorkloadStats(ledger, vendors)
        for node in self.nodes:
            info = ledger.put_node(node)
            if info.out_of_service:  # Its cards must not count as free, even for a pod that tolerates everything.
                cordon = {CORDON: ",".join(card.id for cards in info.cards.values() for card in cards)}
                metadata = replace(node.metadata, annotations=node.metadata.annotations | cordon)
                ledger.put_node(replace(node, metadata=metadata))
        for quota in self.quotas:
            ledger.quotas.put(quota)
        for pod in self.residents:
            book_bound_pod(ledger, pod, vendors)
            workload.observe(pod)
        return ledger, workload
