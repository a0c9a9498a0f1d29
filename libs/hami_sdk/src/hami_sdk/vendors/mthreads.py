"""Moore Threads: 16 cores a card, amounts written as totals, and all of a pod's containers on one card."""

from collections.abc import Iterator, Mapping

from hami_sdk.config.sections import MthreadsSection
from hami_sdk.model.objects import Container
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.capacity import SlicedCapacityVendor
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant


class Mthreads(SlicedCapacityVendor):
    """Moore Threads GPUs."""

    word = "Mthreads"
    id_infix = "mthreads"
    card_cores = 16
    cores_are_percent = False
    allocated_key = "hami.io/mthreads-vgpu-devices-allocated"
    more_grant_keys = ("mthreads.com/gpu-index", "mthreads.com/predicate-node", "mthreads.com/predicate-time")
    id_selectors = uuid_keys("mthreads.ai")

    def __init__(self, config: MthreadsSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name, 512, managed=False)
        self.cores = Resource.percent(config.resource_core_name, managed=False)
        listed = config.memory_per_card
        self._card_sizes = {listed} if isinstance(listed, int) else set(listed or [96])
        powers_of_two = {2**power for power in range(1, max(self._card_sizes).bit_length())}
        self._slice_sizes = sorted(powers_of_two | self._card_sizes)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        memory, cores = (resource.read_per_card(container, count) for resource in (self.memory, self.cores))
        if cores is None:
            cores = 0 if memory else self.card_cores
        return DeviceQuantities(count, (memory or 0) * self.memory.unit, cores=cores)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if not (count := self.count.read(container)):
            return
        memory = self.memory.read(container)
        # This raises for an invalid value, which must not be silently overwritten.
        self.cores._replace(maximum=100 * count).read(container)
        if count > 1 or memory is None:
            edit.set_resource(container, self.cores.name, count * self.card_cores)
            if len(self._card_sizes) == 1:  # Otherwise a whole card's memory is not known until the node is.
                edit.set_resource(container, self.memory.name, count * max(self._card_sizes))
        elif memory not in self._slice_sizes:
            raise self.memory.invalid(container, f"must be one of {', '.join(map(str, self._slice_sizes))}")
        if count > 1:
            edit.annotate("mthreads.com/request-gpu-num", str(count))

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        last = [slot for slot in grant.slots if slot][-1]
        values = (",".join(str(granted.card.index) for granted in last), grant.node, str(grant.now_ns))
        yield from zip(self.more_grant_keys, values, strict=True)
