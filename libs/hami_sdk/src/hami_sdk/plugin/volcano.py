"""NVIDIA cards as Volcano's scheduler hands them out. Memory is in units of the node's factor, never in MiB."""

from collections.abc import Mapping

from hami_sdk.model.objects import Container
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.contract.vendor import Vendor


class VolcanoGpu(Vendor):
    """The resources and annotations of Volcano's vGPU plugin."""

    word = "Volcano"
    count = Resource("volcano.sh/vgpu-number")
    memory = Resource.memory("volcano.sh/vgpu-memory")
    cores = Resource.percent("volcano.sh/vgpu-cores")
    percent = Resource.percent("volcano.sh/vgpu-memory-percentage")
    default_cores = 0
    inventory_key = "volcano.sh/node-vgpu-register"
    handshake_key = "volcano.sh/node-vgpu-handshake"
    lock = "hamivgpu"  # Its value is a time, with no owner.
    allocated_key, pending_key = "volcano.sh/vgpu-ids-new", "volcano.sh/devices-to-allocate"

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        plain = super().read_quantities(container, count, annotations)
        if percent := self.percent.read(container):  # Unlike HAMi, Volcano then ignores the amount of memory.
            return DeviceQuantities(count, 0, percent, plain.cores)
        return plain
