"""Fleets and workloads in the CSV columns of the openb trace. Their cards are NVIDIA's."""

import math
from collections.abc import Iterator
from functools import cache

import msgspec

from hami_cli.manifests.files import Json, Remark
from hami_cli.simulate.model import FOREVER, Fleet, Job, Template
from hami_cli.simulate.sheet import InputError, Row, read_rows, without_totals
from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import Container, Metadata, Node, NodeStatus, OwnerReference, Pod, PodSpec, Resources
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.quantity import Quantity
from hami_sdk.vendors.base import MAX_CARDS
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.inventory import CardRecord, encode_json

CARD_MEMORY = 16000  # MiB where the file names none; every thousandth of it is whole
CARD_SLOTS = 10  # HAMi's default
NO_POD_LIMIT = 10**6
_WHOLE_CARD = 1000


def _nvidia(vendors: Vendors) -> Nvidia:
    if not isinstance(vendor := vendors.by_word.get(Nvidia.word), Nvidia):
        raise InputError("a CSV file describes NVIDIA cards, and the device config has no `nvidia` section")
    return vendor


def _exact(model: str) -> str:
    """HAMi matches models by substring, so that A10 would also select A100."""
    return f"[{model.replace(',', ' ')}]"


def _host(row: Row) -> dict[str, Quantity]:
    return {"cpu": f"{row.whole('cpu_milli')}m", "memory": f"{row.whole('memory_mib')}Mi"}


def _whole(kind: str, typed: Node | Pod) -> Json:
    return {"apiVersion": "v1", "kind": kind, **msgspec.json.decode(msgspec.json.encode(typed))}


def read_fleet(path: str, vendors: Vendors, remarks: list[Remark]) -> Fleet:
    nvidia, nodes = _nvidia(vendors), dict[str, Node]()
    amounts = ("cpu_milli", "memory_mib", "gpu")
    for row in without_totals(read_rows(path, ("sn", *amounts)), "sn", amounts, remarks):
        if not (name := row.text("sn")) or name in nodes:
            raise row.wrong("sn", "must be a name that no other node has")
        slots, model = row.whole("slots", 1000, least=1, default=CARD_SLOTS), _exact(row.text("model"))
        memory = row.whole("gpu_memory_mib", least=1, default=CARD_MEMORY)
        cards = [
            CardRecord(f"GPU-{index}", index, slots, memory, 100, model, mode="hami-core", healthy=True)
            for index in range(row.whole("gpu", MAX_CARDS))
        ]
        allocatable = _host(row) | {"pods": NO_POD_LIMIT, nvidia.count.name: len(cards) * slots}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        metadata = Metadata(name, labels=labels, annotations={nvidia.inventory_key: encode_json(cards)})
        nodes[name] = Node(metadata, status=NodeStatus(allocatable, allocatable))
    return Fleet(path, list(nodes.values()), from_sheet=True, objects=[_whole("Node", node) for node in nodes.values()])


def read_jobs(
    path: str, vendors: Vendors, remarks: list[Remark], *, exact_models: bool, card_memory: int | None
) -> Iterator[Job]:
    """`card_memory` is that of every card, if all have the same. Otherwise a share is rounded up to a percent."""
    nvidia = _nvidia(vendors)

    @cache
    def template(
        host: tuple[tuple[str, Quantity], ...], count: int, milli: int, models: str, *, priority: int, namespace: str
    ) -> Template:
        limits, annotations = dict(host), {}
        if count:
            limits |= {nvidia.count.name: count, nvidia.cores.name: milli // 10}
            if milli % 10 and card_memory:
                limits[nvidia.memory.name] = max(card_memory * milli // _WHOLE_CARD // nvidia.memory.unit, 1)
            else:
                limits[nvidia.percent.name] = math.ceil(milli / 10)
            if words := [word for piece in models.split("|") if (word := piece.strip())]:
                annotations[nvidia.model_selectors[0][0]] = ",".join(map(_exact, words) if exact_models else words)
        spec = PodSpec((Container("main", Resources(limits)),), priority=priority)
        pod = Pod(Metadata(namespace=namespace, annotations=annotations), spec)
        admit(PodEdit(pod), vendors, AdmissionConfig())
        # A sheet names no controllers, so under --defrag each of its pods may move.
        pod.metadata.owner_references = (OwnerReference(controller=True),)
        pod.metadata.annotations[pod_keys.MOVABLE] = "true"
        return Template(pod)

    amounts = ("cpu_milli", "memory_mib", "num_gpu")
    for row in without_totals(read_rows(path, ("name", *amounts, "gpu_milli")), "name", amounts, remarks):
        if not row.text("name"):
            raise row.wrong("name", "is not a name")
        count = row.whole("num_gpu")
        milli = row.whole("gpu_milli", _WHOLE_CARD, least=1) if count else 0
        if not count and row.number("gpu_milli"):
            raise row.wrong("gpu_milli", "must be 0 where num_gpu is 0")
        priority, namespace = row.whole("priority", default=0), row.text("namespace").lower() or "default"
        host = tuple(_host(row).items())
        alike = template(host, count, milli, row.text("gpu_spec"), priority=priority, namespace=namespace)
        yield Job(row.text("name"), alike, *_times(row))


def _times(row: Row) -> tuple[float, float]:
    """It ran from its scheduling to its deletion, so it runs as long here, from whenever it is placed."""
    created, deleted, scheduled = (row.number(f"{event}_time") for event in ("creation", "deletion", "scheduled"))
    if created is None and "creation_time" in row.cells:
        raise row.wrong("creation_time", "is not a time in seconds")
    if deleted is None:
        return float(created or 0), FOREVER
    if deleted < (created or 0):
        raise row.wrong("deletion_time", "is before creation_time")
    return float(created or 0), max(float(deleted - (scheduled or created or 0)), 0)
