"""The memory of soft slices, from libvnpu.so's state file. Its container can write anything there, or swap the file."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hami_device_plugin_ascend.soft import LOCAL_STATE, SoftSlices

_PROCESS = struct.Struct("<8x8QI4x")  # A process's record has its bytes on each of eight NPUs, and an active flag.
_PROCESSES_AT, _PROCESSES_SIZE = 1080, 64 * _PROCESS.size
_LABELS = ["namespace", "pod", "container", "vdevice_index", "device_uuid"]


class SliceMetrics(Collector):
    """Reports the memory use and limit of each soft slice, under the names that the node agent uses for GPUs."""

    def __init__(self, soft: SoftSlices) -> None:
        self._soft = soft

    def collect(self) -> Iterator[GaugeMetricFamily]:
        used = GaugeMetricFamily("hami_vgpu_memory_used_bytes", "Memory that the container uses.", labels=_LABELS)
        limit = GaugeMetricFamily("hami_vgpu_memory_limit_bytes", "Memory that the container may use.", labels=_LABELS)
        for tenant in self._soft.tenants:
            meta, uses = tenant.pod.metadata, _bytes_by_npu(self._soft.folder_of(tenant) / LOCAL_STATE)
            for index, (share, use) in enumerate(zip(tenant.shares, uses, strict=False)):
                labels = [meta.namespace, meta.name, tenant.container.name, str(index), share.card]
                used.add_metric(labels, use)
                limit.add_metric(labels, share.memory * 2**20)
        yield from (used, limit)


def _bytes_by_npu(path: Path) -> list[int]:
    """Returns the bytes that the container's processes use of each NPU. It is empty until the limiter has started."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            data = os.pread(descriptor, _PROCESSES_SIZE, _PROCESSES_AT)
        finally:
            os.close(descriptor)
        if len(data) == _PROCESSES_SIZE:
            active = [used for *used, is_active in _PROCESS.iter_unpack(data) if is_active]
            return [sum(used[npu] for used in active) for npu in range(8)]
    return []
