"""HAMi's node metrics, under its names and labels."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hami_node_agent.desk import Desk
from hami_node_agent.usage.monitor import Monitor
from hami_sdk.model.errors import WireError
from hami_sdk.plugin.driver import Tenant
from hami_sdk.wire.mig import MIG_ALLOCATIONS, decode_mig_allocations

# For each metric: its help, and its older name.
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
Sample = tuple[str, Labels, float, Labels]  # the last are labels that only its older form has


class UsageCollector(Collector):
    def __init__(self, node: str, desk: Desk, monitor: Monitor, *, legacy: bool) -> None:
        self._node, self._desk, self._monitor, self._legacy = node, desk, monitor, legacy

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}

        def add(name: str, about: str, labels: Labels, value: float) -> None:
            family = families.get(name) or families.setdefault(name, GaugeMetricFamily(name, about))
            family.add_sample(name, {"zone": "vGPU"} | {key: str(text) for key, text in labels.items()}, value)

        for name, labels, value, extra in self._samples():
            about, older = _METRICS[name]
            add(name, about, labels, value)
            if self._legacy and older:
                renamed = {_OLDER_LABELS[key]: text for key, text in labels.items() if key in _OLDER_LABELS}
                add(older, about, {**renamed, **extra}, value)
        yield from families.values()

    def _samples(self) -> Iterator[Sample]:
        for valid_until, cards in self._desk.usage.values():
            for card in cards if time.monotonic() < valid_until else ():
                labels = {"device_index": card.index, "device_uuid": card.id, "device_type": card.model}
                if card.HasField("memory_used_bytes"):
                    yield "hami_host_gpu_memory_used_bytes", {"node": self._node, **labels}, card.memory_used_bytes, {}
                if card.HasField("busy_percent"):
                    yield "hami_host_gpu_utilization_ratio", {"node": self._node, **labels}, card.busy_percent, {}
                if card.HasField("memory_busy_percent"):
                    yield "hami_host_gpu_memory_controller_utilization_ratio", labels, card.memory_busy_percent, {}
        for tenant in self._monitor.tenants:
            if tenant.word in ("NVIDIA", "Volcano"):
                with suppress(OSError, WireError):
                    yield from self._from_region(tenant)
                with suppress(WireError):
                    yield from _instances(tenant)

    def _from_region(self, tenant: Tenant) -> Iterator[Sample]:
        with self._monitor.regions.open(tenant) as region:
            if region is None or region.signals().is_untouched:
                return
            last_kernel, uses = region.signals().last_kernel, region.cards(len(tenant.shares))
        granted = [share.card for share in tenant.shares]
        for index, use in enumerate(uses):
            # The container may number its cards otherwise than its grant does, but it cannot name others.
            labels = _labels(tenant, index, use.uuid if use.uuid in granted else granted[index])
            parts = {"context": use.context, "module": use.module, "data": use.data}
            yield "hami_vgpu_memory_used_bytes", labels, use.total, {}
            yield "hami_vgpu_memory_limit_bytes", labels, use.limit, {}
            yield (
                "hami_container_device_memory_bytes",
                labels,
                use.total,
                parts | {"offset": use.total - sum(parts.values())},
            )
            yield "hami_vgpu_memory_context_bytes", labels, use.context, {}
            yield "hami_vgpu_memory_module_bytes", labels, use.module, {}
            yield "hami_vgpu_memory_buffer_bytes", labels, use.data, {}
            yield "hami_container_device_utilization_ratio", labels, use.busy_percent, {}
            if last_kernel:
                yield "hami_container_last_kernel_elapsed_seconds", labels, max(int(time.time()) - last_kernel, 0), {}


def _labels(tenant: Tenant, index: int, card: str) -> Labels:
    meta = tenant.pod.metadata
    who = {"namespace": meta.namespace, "pod": meta.name, "container": tenant.container.name}
    return {**who, "vdevice_index": index, "device_uuid": card}


def _instances(tenant: Tenant) -> Iterator[Sample]:
    for entry in decode_mig_allocations(tenant.pod.metadata.annotations.get(MIG_ALLOCATIONS, "[]")):
        if entry.position == tenant.position and entry.mig_uuid:
            ids = {"gpu_instance_id": entry.gpu_instance, "compute_instance_id": entry.compute_instance}
            labels = {**_labels(tenant, entry.index, entry.card), "mig_uuid": entry.mig_uuid, "profile": entry.profile}
            yield "hami_mig_device_info", {**labels, **ids}, 1, {}
