"""A fleet and a workload, whichever files they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_cli.simulate.constraints import Constraints
from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.vendors.registry import Vendors

MAX_PODS = 2_000_000
FOREVER = math.inf


@dataclass(eq=False)
class Template:
    """What many pods have in common."""

    pod: Pod  # It is as the webhook left it.
    refusal: str = ""  # This is why the webhook would refuse it.
    ours: bool = True  # It names our scheduler, so it can be steered even without devices.
    constraints: Constraints = field(default_factory=Constraints)
    gang: str = ""
    gang_size: int = 0
    pinned_to: str = ""  # Another scheduler gave it this node.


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

    def build_ledger(self, vendors: Vendors) -> tuple[Ledger, WorkloadStats]:
        ledger = Ledger(vendors)
        workload = WorkloadStats(ledger, vendors)
        for node in self.nodes:
            ledger.put_node(node)

        for quota in self.quotas:
            ledger.quotas.put(quota)
        for pod in self.residents:
            book_bound_pod(ledger, pod, vendors)
            workload.observe(pod)
        return ledger, workload
