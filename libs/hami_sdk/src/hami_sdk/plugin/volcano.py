"""NVIDIA cards as Volcano's scheduler hands them out. Memory is in units of the node's factor, never in MiB."""

from collections.abc import Mapping

from hami_sdk.model.objects import Container
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Vendor


class VolcanoGpu(Vendor):
    word = "Volcano"
    count = Resource("volcano.sh/vgpu-number")
    memory = Resource.memory("volcano.sh/vgpu-memory")
    cores = Resource.percent("volcano.sh/vgpu-cores")
    percent = Resource.percent("volcano.sh/vgpu-memory-percentage")
    default_cores = 0
    inventory_key = "volcano.sh/node-vgpu-register"
    handshake_key = "volcano.sh/node-vgpu-handshake"
    lock = "hamivgpu"  # a bare time
    allocated_key, pending_key = "volcano.sh/vgpu-ids-new", "volcano.sh/devices-to-allocate"

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        plain = super().amounts(container, count, annotations)
        if percent := self.percent.read(container):  # Unlike HAMi, Volcano then ignores the amount of memory.
            return Amounts(count, 0, percent, plain.cores)
        return plain
