"""HAMi's node metrics, under its names and labels."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hami_node_agent.usage.sampler import ContainerSample, UsageSampler
from hami_sdk.model.errors import WireError
from hami_sdk.plugin.driver import CardUsage, Tenant
from hami_sdk.wire.mig import MIG_ALLOCATIONS, decode_mig_allocations

# Each metric has a help text, and may have an older name.
_METRICS = {
    "hami_host_gpu_memory_used_bytes": ("Memory in use on the card.", "HostGPUMemoryUsage"),
    "hami_host_gpu_utilization_ratio": ("How busy the card is, 0-100.", "HostCoreUtilization"),
    "hami_host_gpu_memory_controller_utilization_ratio": ("How busy the card's memory is, 0-100.", ""),
    "hami_vgpu_memory_used_bytes": ("Memory that the container uses.", "vGPU_device_memory_usage_in_bytes"),
    "hami_vgpu_memory_limit_bytes": ("Memory that the container may use.", "vGPU_device_memory_limit_in_bytes"),
    "hami_container_device_memory_bytes": ("Memory that the container uses.", "Device_memory_desc_of_container"),
    "hami_vgpu_memory_context_bytes": ("The part of it in CUDA contexts.", ""),
    "hami_vgpu_memory_module_bytes": ("The part of it in CUDA modules.", ""),
    "hami_vgpu_memory_buffer_bytes": ("The part of it in buffers.", ""),
    "hami_container_device_utilization_ratio": (
        "The container's SM use, 0-100.",
        "Device_utilization_desc_of_container",
    ),
    "hami_container_last_kernel_elapsed_seconds": ("Time since its last kernel.", "Device_last_kernel_of_container"),
    "hami_mig_device_info": ("A MIG instance that the container holds.", "MigInfo"),
}
_OLDER_LABELS = {
    "node": "nodeid",
    "device_index": "deviceidx",
    "device_uuid": "deviceuuid",
    "device_type": "devicetype",
    "namespace": "podnamespace",
    "pod": "podname",
    "container": "ctrname",
    "vdevice_index": "vdeviceid",
    "gpu_instance_id": "instanceid",
    "zone": "zone",
}
Labels = Mapping[str, object]


class _Point(NamedTuple):
    metric: str
    labels: Labels
    value: float
    legacy_labels: Labels = {}  # Only the metric's older form has these.


class UsageCollector(Collector):
    """Turns the usage samples into Prometheus gauges at each scrape."""

    def __init__(self, node_name: str, sampler: UsageSampler, *, legacy: bool) -> None:
        self._node_name, self._sampler, self._legacy = node_name, sampler, legacy

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}

        def add(name: str, help_text: str, labels: Labels, value: float) -> None:
            if name not in families:
                families[name] = GaugeMetricFamily(name, help_text)
            families[name].add_sample(name, {"zone": "vGPU"} | {key: str(text) for key, text in labels.items()}, value)

        for point in self._points():
            help_text, older_name = _METRICS[point.metric]
            add(point.metric, help_text, point.labels, point.value)
            if self._legacy and older_name:
                renamed = {_OLDER_LABELS[key]: text for key, text in point.labels.items() if key in _OLDER_LABELS}
                add(older_name, help_text, {**renamed, **point.legacy_labels}, point.value)
        yield from families.values()

    def _points(self) -> Iterator[_Point]:
        for card in self._sampler.cards():
            yield from _card_points(self._node_name, card)
        for sample in self._sampler.containers():
            yield from _container_points(sample)
        for tenant in self._sampler.nvidia_tenants():
            with suppress(WireError):
                yield from _mig_points(tenant)


def _card_points(node_name: str, card: CardUsage) -> Iterator[_Point]:
    labels = {"device_index": card.index, "device_uuid": card.id, "device_type": card.model}
    if card.HasField("memory_used_bytes"):
        yield _Point("hami_host_gpu_memory_used_bytes", {"node": node_name, **labels}, card.memory_used_bytes)
    if card.HasField("busy_percent"):
        yield _Point("hami_host_gpu_utilization_ratio", {"node": node_name, **labels}, card.busy_percent)
    if card.HasField("memory_busy_percent"):
        yield _Point("hami_host_gpu_memory_controller_utilization_ratio", labels, card.memory_busy_percent)


def _container_points(sample: ContainerSample) -> Iterator[_Point]:
    use, labels = sample.use, _container_labels(sample.tenant, sample.card_index, sample.card_id)
    parts = {"context": use.context, "module": use.module, "data": use.data}
    parts["offset"] = use.total - sum(parts.values())
    yield _Point("hami_vgpu_memory_used_bytes", labels, use.total)
    yield _Point("hami_vgpu_memory_limit_bytes", labels, use.limit)
    yield _Point("hami_container_device_memory_bytes", labels, use.total, legacy_labels=parts)
    yield _Point("hami_vgpu_memory_context_bytes", labels, use.context)
    yield _Point("hami_vgpu_memory_module_bytes", labels, use.module)
    yield _Point("hami_vgpu_memory_buffer_bytes", labels, use.data)
    yield _Point("hami_container_device_utilization_ratio", labels, use.busy_percent)
    if sample.last_kernel:
        elapsed = max(int(time.time()) - sample.last_kernel, 0)
        yield _Point("hami_container_last_kernel_elapsed_seconds", labels, elapsed)


def _mig_points(tenant: Tenant) -> Iterator[_Point]:
    for entry in decode_mig_allocations(tenant.pod.metadata.annotations.get(MIG_ALLOCATIONS, "[]")):
        if entry.position == tenant.position and entry.mig_uuid:
            labels = {
                **_container_labels(tenant, entry.index, entry.card),
                "mig_uuid": entry.mig_uuid,
                "profile": entry.profile,
                "gpu_instance_id": entry.gpu_instance,
                "compute_instance_id": entry.compute_instance,
            }
            yield _Point("hami_mig_device_info", labels, 1)


def _container_labels(tenant: Tenant, index: int, card_id: str) -> Labels:
    return {
        "namespace": tenant.pod.metadata.namespace,
        "pod": tenant.pod.metadata.name,
        "container": tenant.container.name,
        "vdevice_index": index,
        "device_uuid": card_id,
    }
