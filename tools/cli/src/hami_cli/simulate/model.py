"""A fleet and a workload, whichever files they came from."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hami_cli.manifests.claims import FileClaims
from hami_cli.manifests.files import Json
from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Node, Object, Pod, ResourceQuota
from hami_sdk.model.queues import Queue
from hami_sdk.model.steps import finish
from hami_sdk.model.storage import PersistentVolume, PersistentVolumeClaim
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.tree import build_tree
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.keys import CORDON

MAX_PODS = 2_000_000
FOREVER = math.inf


@dataclass(eq=False)
class Template:
    """What many pods have in common."""

    pod: Pod  # It is as the webhook left it.
    refusal: str = ""  # This is why the webhook would refuse it.
    ours: bool = True  # It names our scheduler, so it can be steered even without devices.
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
    queues: Sequence[Queue] = field(default_factory=list)
    namespaces: Collection[str] = ()  # The workload has pods in these.

    def build_ledger(self, vendors: Vendors) -> tuple[Ledger, WorkloadStats]:
        ledger = Ledger(vendors)
        vendors = vendors.with_claims(FileClaims(vendors, self.nodes, self.objects, self.residents))
        workload = WorkloadStats(ledger, vendors)
        for node in self.nodes:
            info = ledger.put_node(node)
            if info.out_of_service:  # Its cards must not count as free, even for a pod that tolerates everything.
                cordon = {CORDON: ",".join(card.id for cards in info.cards.values() for card in cards)}
                metadata = replace(node.metadata, annotations=node.metadata.annotations | cordon)
                ledger.put_node(replace(node, metadata=metadata))
        for quota in self.quotas:
            ledger.quotas.put(quota)
        for content in self.objects:
            self._put_volume_or_namespace(ledger, content)
        for pod in self.residents:
            book_bound_pod(ledger, pod, vendors)
            workload.observe(pod)
        return ledger, workload

    def build_fairness(self, ledger: Ledger) -> Fairness:
        fairness = Fairness(ledger)
        names = {*self.namespaces, *ledger.pods.namespace_labels, *ledger.holdings.by_namespace}
        labels = {name: ledger.pods.labels_of_namespace(name) for name in names}
        fairness.set_tree(finish(build_tree(self.queues, labels)))
        return fairness

    def _put_volume_or_namespace(self, ledger: Ledger, content: Json) -> None:
        kind = content.get("kind")
        try:
            if kind == "PersistentVolumeClaim":
                claim = msgspec.convert(content, PersistentVolumeClaim)
                claim.metadata.namespace = claim.metadata.namespace or "default"
                ledger.volumes.put_claim(claim)
            elif kind == "PersistentVolume":
                ledger.volumes.put_volume(msgspec.convert(content, PersistentVolume))
            elif kind == "Namespace":
                meta = msgspec.convert(content, Object).metadata
                ledger.pods.namespace_labels[meta.name] = {"kubernetes.io/metadata.name": meta.name} | meta.labels
        except msgspec.ValidationError as error:
            raise HamiError(f"{self.name}: a {kind} is malformed: {error}") from error
