"""A fleet and a workload, whichever files they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_cli.simulate.constraints import Constraints
from hami_sdk.engine.grants import charge_of
from hami_sdk.engine.least_waste.census import Census
from hami_sdk.engine.ledger import Ledger
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.vendors.registry import Vendors

MAX_PODS = 2_000_000
FOREVER = math.inf


@dataclass(eq=False)
class Template:
    """What many pods have in common."""

    pod: Pod  # as the webhook left it
    refusal: str = ""  # why the webhook would refuse it
    ours: bool = True  # it names our scheduler, so that it can be steered even without devices
    constraints: Constraints = field(default_factory=Constraints)
    gang: str = ""
    gang_size: int = 0
    pinned_to: str = ""  # the node that it was given by another scheduler


class Job(NamedTuple):
    """One pod. Times are in seconds."""

    name: str
    template: Template
    arrival: float = 0
    duration: float = FOREVER  # from when it is placed


@dataclass
class Fleet:
    name: str
    nodes: Sequence[Node]
    residents: Sequence[Pod] = field(default_factory=list)  # bound before the first arrival, and never leaving
    quotas: Sequence[ResourceQuota] = field(default_factory=list)
    from_sheet: bool = False

    def open_books(self, vendors: Vendors) -> tuple[Ledger, Census]:
        ledger = Ledger(vendors)
        census = Census(ledger, vendors)
        for node in self.nodes:
            ledger.put_node(node)
            census.put_node(node)
        for quota in self.quotas:
            ledger.quotas.put(quota)
        for pod in self.residents:
            ledger.book(pod.metadata.uid, charge_of(pod, vendors))
            census.observe(pod)
        return ledger, census
