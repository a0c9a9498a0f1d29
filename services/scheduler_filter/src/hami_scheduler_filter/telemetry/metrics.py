"""HAMi's scheduler metrics, read from the ledger.

40,000 cards make half a million lines. So each node's are kept as text until the node changes, and a scrape lets other
work run after every node that it renders and every chunk that it sends.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.moves.destinations import NO_QUOTA
from hami_sdk.vendors.cards import Card
from hami_sdk.wire.mig import MIG_ALLOCATIONS, MigAllocation, decode_mig_allocations

_MIB = 2**20
_NODES_PER_CHUNK = 64
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Family(NamedTuple):
    name: str
    labels: str
    legacy_name: str
    legacy_labels: str
    help: str


_CARD, _OLD_CARD = "node device_uuid device_index device_type", "nodeid deviceuuid deviceidx devicetype"
_POD, _OLD_POD = (
    "namespace node pod container_index device_uuid",
    "podnamespace nodename podname containeridx deviceuuid",
)
_MIG = (
    "node device_uuid device_index mig_uuid profile gpu_instance_id compute_instance_id placement_start placement_size"
)

MEMORY_LIMIT = _Family("hami_gpu_memory_limit_bytes", _CARD, "GPUDeviceMemoryLimit", _OLD_CARD, "A card's memory.")
CORE_LIMIT = _Family("hami_gpu_core_limit_ratio", _CARD, "GPUDeviceCoreLimit", _OLD_CARD, "A card's cores.")
MEMORY = _Family(
    "hami_gpu_memory_allocated_bytes",
    f"{_CARD} device_cores",
    "GPUDeviceMemoryAllocated",
    f"{_OLD_CARD} devicecores",
    "Memory booked on a card.",
)
CORES = _Family("hami_gpu_core_allocated_ratio", _CARD, "GPUDeviceCoreAllocated", _OLD_CARD, "Cores booked on a card.")
SHARES = _Family("hami_gpu_shared_count", _CARD, "GPUDeviceSharedNum", _OLD_CARD, "Shares booked on a card.")
OVERVIEW = _Family(
    "hami_node_gpu_overview",
    f"{_CARD} device_cores device_memory_limit",
    "nodeGPUOverview",
    f"{_OLD_CARD} devicecores devicememorylimit",
    "Bytes booked on a card, with its size in the labels.",
)
FULLNESS = _Family(
    "hami_node_gpu_memory_allocated_ratio",
    _CARD,
    "nodeGPUMemoryPercentage",
    "nodeid deviceuuid deviceidx",
    "The part of a card's memory that is booked, from 0 to 1.",
)
INSTANCE = _Family(
    "hami_node_gpu_mig_instance_info",
    _MIG,
    "nodeGPUMigInstance",
    "nodeid deviceuuid deviceidx migname",
    "MIG instances.",
)
POD_MEMORY = _Family("hami_vgpu_memory_allocated_bytes", _POD, "vGPUMemoryAllocated", _OLD_POD, "A share's memory.")
POD_CORES = _Family("hami_vgpu_core_allocated_ratio", _POD, "vGPUCoreAllocated", _OLD_POD, "A share's cores.")
CLOSED = _Family("hami_node_closed", "node vendor", "", "", "1 while a node's cards take no pods.")
UNHEALTHY = _Family("hami_gpu_unhealthy", _CARD, "", "", "1 while a card is unhealthy, and takes no pods.")
QUOTA_USED = _Family(
    "hami_resource_quota_used", "namespace quota_name limit", "QuotaUsed", "quotanamespace quotaName limit", "In use."
)
QUOTA_LIMIT = _Family("hami_resource_quota_limit", "namespace quota_name", "", "", "The tightest quota, as written.")
# A scrape has the families in this order.
_FAMILIES = [
    MEMORY_LIMIT,
    CORE_LIMIT,
    MEMORY,
    CORES,
    SHARES,
    OVERVIEW,
    FULLNESS,
    INSTANCE,
    POD_MEMORY,
    POD_CORES,
    CLOSED,
    UNHEALTHY,
    QUOTA_USED,
    QUOTA_LIMIT,
]


class _Sample(NamedTuple):
    family: _Family
    labels: tuple[object, ...]
    value: float
    legacy: tuple[tuple[object, ...], float] | None = None  # The legacy metric has these, if they differ.


def escape_label(value: str) -> str:
    return value.translate(_ESCAPES)


def _line_format(name: str, labels: str) -> str:
    """Returns a format to be filled with the value and then the labels, of which any extra ones are left out."""
    pairs = "".join(f'{label}="{{{number}}}",' for number, label in enumerate(labels.split(), 1))
    return f'{name}{{{{{pairs}zone="vGPU"}}}} {{0}}\n'


class LedgerMetrics:
    """Exports the ledger as Prometheus metrics."""

    def __init__(self, cache: ClusterCache, is_leading: Callable[[], bool], *, legacy: bool) -> None:
        self._ledger, self._vendors, self._is_leading, self._legacy = cache.ledger, cache.vendors, is_leading, legacy
        self._formats = {f.name: _line_format(f.name, f.labels) for f in _FAMILIES}
        self._formats |= {f.legacy_name: _line_format(f.legacy_name, f.legacy_labels) for f in _FAMILIES}
        # Each node has the generation at which it was rendered, and its lines by metric.
        self._rendered: dict[str, tuple[int, dict[str, bytes]]] = {}
        self._instances: dict[str, list[MigAllocation]] = {}  # The key is the pod's UID. The ledger lacks their ids.
        cache.on_bound.append(self._note_instances)
        cache.on_gone.append(self._forget_instances)

    async def render(self) -> AsyncIterator[bytes]:
        """A standby exports nothing, or every sum over the replicas would count each card twice."""
        ledger, parts = self._ledger, list[dict[str, bytes]]()
        self._rendered = {name: kept for name, kept in self._rendered.items() if name in ledger.nodes}
        if not self._is_leading():
            self._rendered.clear()
            return
        for number, name in enumerate(list(ledger.nodes)):
            if (node_info := ledger.nodes.get(name)) is None:
                continue
            generation, kept = int(ledger.node_generations[node_info.row]), self._rendered.get(name)
            is_stale = kept is None or kept[0] != generation
            if is_stale:
                self._rendered[name] = generation, self._lines(self._of_node(node_info))
            parts.append(self._rendered[name][1])
            if is_stale or number % _NODES_PER_CHUNK == 0:
                await asyncio.sleep(0)
        for namespace in (ledger.quotas.specs.keys() | ledger.quotas.used.keys()) - {NO_QUOTA.namespace}:
            parts.append(self._lines(self._of_quotas(namespace)))
            await asyncio.sleep(0)
        for family in _FAMILIES:
            for name in filter(None, (family.name, family.legacy_name if self._legacy else "")):
                yield f"# HELP {name} {family.help}\n# TYPE {name} gauge\n".encode()
                for start in range(0, len(parts), _NODES_PER_CHUNK):
                    if chunk := b"".join(part.get(name, b"") for part in parts[start : start + _NODES_PER_CHUNK]):
                        yield chunk
                    await asyncio.sleep(0)

    def _lines(self, samples: Iterator[_Sample]) -> dict[str, bytes]:
        lines: dict[str, list[str]] = {}
        for family, labels, value, legacy in samples:
            lines.setdefault(family.name, []).append(self._formats[family.name].format(value, *labels))
            if self._legacy and (name := family.legacy_name):
                labels, value = legacy or (labels, value)
                lines.setdefault(name, []).append(self._formats[name].format(value, *labels))
        return {name: "".join(each).encode() for name, each in lines.items()}

    def _of_node(self, node_info: NodeInfo) -> Iterator[_Sample]:
        node = node_info.name
        for vendor, cards in node_info.cards.items():
            for card in cards:
                yield from _of_card(node, card, counts_units=vendor == "AMD")
        yield from (_Sample(CLOSED, (node, escape_label(vendor)), 1) for vendor in node_info.closed)
        indexes = {card.id: card.index for cards in node_info.cards.values() for card in cards}
        memory, cores, percent = (Counter[tuple[str, str, str, int, str]]() for _ in range(3))
        for uid, charge in self._ledger.charges_on.get(node, {}).items():
            if charge.scope == NO_QUOTA:  # It is the destination of a move, and no pod.
                continue
            for allocation in (allocation for allocation in charge.allocations if allocation.node == node):
                share = (
                    escape_label(charge.scope.namespace),
                    node,
                    escape_label(charge.name),
                    allocation.position,
                    escape_label(allocation.card_id),
                )
                memory[share] += allocation.usage.memory * _MIB
                cores[share] += allocation.usage.cores
                percent[share] += allocation.usage.quota_cores
            made = {entry.mig_uuid: entry for entry in self._instances.get(uid, ()) if entry.card in indexes}
            yield from (_of_instance(node, indexes[entry.card], entry) for entry in made.values())
        for share in memory:
            yield _Sample(POD_MEMORY, share, memory[share])
            yield _Sample(POD_CORES, share, percent[share], (share, cores[share]))

    def _of_quotas(self, namespace: str) -> Iterator[_Sample]:
        quotas = self._ledger.quotas
        used, written = Counter[str](), dict[str, int]()
        for (vendor, _), (memory, cores, _) in quotas.used.get(namespace, {}).items():
            used.update({vendor.memory.name: memory, vendor.cores.name: cores})
        for vendor in self._vendors if namespace in quotas.specs else ():
            for limit in quotas.limits(namespace, vendor):
                if limit.is_count:  # HAMi has no such series, so it appears only beside a quota.
                    used[limit.resource] = max(used[limit.resource], limit.used)
                hard = limit.hard // ((vendor.memory if limit.is_memory else vendor.cores).unit or 1)
                written[limit.resource] = min(hard, written.get(limit.resource, hard))
        for resource in sorted(filter(None, used.keys() | written.keys())):
            labels = (escape_label(namespace), escape_label(resource))
            yield _Sample(QUOTA_USED, (*labels, written.get(resource, 0)), used[resource])
            if resource in written:
                yield _Sample(QUOTA_LIMIT, labels, written[resource])

    def _note_instances(self, pod: Pod) -> None:
        if text := pod.metadata.annotations.get(MIG_ALLOCATIONS):
            with suppress(WireError):  # Its node is reported as closed.
                self._instances[pod.metadata.uid] = [each for each in decode_mig_allocations(text) if each.mig_uuid]
                self._rendered.pop(pod.spec.node_name, None)

    def _forget_instances(self, pod: Ref) -> None:
        self._instances.pop(pod.uid, None)


def _of_card(node: str, card: Card, *, counts_units: bool) -> Iterator[_Sample]:
    """With `counts_units`, its cores are compute units, which only the older names show as they are."""
    labels = (node, escape_label(card.id), card.index, escape_label(card.model), card.cores, card.memory)
    limit, used = card.cores, card.used_cores
    if counts_units and limit:
        limit, used = 100, -(-100 * used // limit)
    yield _Sample(MEMORY_LIMIT, labels, card.memory * _MIB)
    yield _Sample(CORE_LIMIT, labels, limit, (labels, card.cores))
    yield _Sample(MEMORY, labels, card.used_memory * _MIB)
    yield _Sample(CORES, labels, used, (labels, card.used_cores))
    yield _Sample(SHARES, labels, card.used_slots)
    yield _Sample(OVERVIEW, labels, card.used_memory * _MIB)
    if card.memory:
        yield _Sample(FULLNESS, labels, card.used_memory / card.memory)
    if not card.healthy:
        yield _Sample(UNHEALTHY, labels, 1)


def _of_instance(node: str, index: int, entry: MigAllocation) -> _Sample:
    card, profile, place = (node, escape_label(entry.card), index), escape_label(entry.profile), entry.placement
    details = (
        escape_label(entry.mig_uuid or ""),
        profile,
        entry.gpu_instance,
        entry.compute_instance,
        place.start,
        place.size,
    )
    return _Sample(INSTANCE, (*card, *details), 1, ((*card, f"{profile}-{entry.gpu_instance}"), 1))
