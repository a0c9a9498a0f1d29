"""Moore Threads: 16 cores a card, amounts written as totals, and all of a pod's containers on one card."""

from collections.abc import Iterator, Mapping

from hami_sdk.config.sections import MthreadsSection
from hami_sdk.engine import checks
from hami_sdk.model.objects import Container
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Grant, uuid_keys
from hami_sdk.vendors.capacity import SlicedCapacityVendor

_MEMORY_SIZES = (2, 4, 8, 16, 32, 64, 96)  # in units of 512 MiB; the last is the whole card


class Mthreads(SlicedCapacityVendor):
    word = "Mthreads"
    id_infix = "mthreads"
    card_cores = 16
    cores_are_percent = False
    allocated_key = "hami.io/mthreads-vgpu-devices-allocated"
    more_grant_keys = ("mthreads.com/gpu-index", "mthreads.com/predicate-node", "mthreads.com/predicate-time")
    id_selectors = uuid_keys("mthreads.ai")
    checks = (*checks.PLAIN, checks.not_the_pods_card)

    def __init__(self, config: MthreadsSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name, 512, managed=False)
        self.cores = Resource.percent(config.resource_core_name, managed=False)

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        memory, cores = (resource.read_per_card(container, count) for resource in (self.memory, self.cores))
        if cores is None:
            cores = 0 if memory else self.card_cores
        return Amounts(count, (memory or 0) * self.memory.unit, cores=cores)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if not (count := self.count.read(container)):
            return
        memory = self.memory.read(container)
        self.cores._replace(most=100 * count).read(container)  # nonsense is refused, not overwritten
        if count > 1 or memory is None:
            edit.set_resource(container, self.cores.name, count * self.card_cores)
            edit.set_resource(container, self.memory.name, count * _MEMORY_SIZES[-1])
        elif memory not in _MEMORY_SIZES:
            raise self.memory.invalid(container, f"must be one of {', '.join(map(str, _MEMORY_SIZES))}")
        if count > 1:
            edit.annotate("mthreads.com/request-gpu-num", str(count))

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        last = [slot for slot in grant.slots if slot][-1]
        values = (",".join(str(given.card.index) for given in last), grant.node, str(grant.now_ns))
        yield from zip(self.more_grant_keys, values, strict=True)
