"""Cambricon MLU: slices of one card, or several whole cards."""

from collections.abc import Iterator, Mapping

from hami_sdk.config.sections import CambriconSection
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.capacity import SlicedCapacityVendor
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant, grant_keys
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import CardRecord

_PROFILE = "CAMBRICON_DSMLU_PROFILE"
_ASSIGNED = ("CAMBRICON_DSMLU_ASSIGNED", "CAMBRICON_DSMLU_ASSIGHED")  # The vendor's plugin reads the misspelt one.


class Cambricon(SlicedCapacityVendor):
    """Cambricon MLUs."""

    word = "MLU"
    id_infix = "cambricon-mlu"
    lock = keys.CAMBRICON_LOCK
    allocated_key, pending_key = grant_keys("cambricon-mlu")
    more_grant_keys = (_PROFILE, *_ASSIGNED)
    id_selectors = uuid_keys("cambricon.com")
    model_selectors = (("cambricon.com/use-mlutype", "cambricon.com/nouse-mlutype"),)

    def __init__(self, config: CambriconSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name, 256, managed=False)
        self.cores = Resource.percent(config.resource_core_name, managed=False)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        written = super().read_quantities(container, count, annotations)
        return written if count == 1 else DeviceQuantities(count, cores=100)

    def inventory(self, node: Node) -> list[CardRecord]:
        records, model = super().inventory(node), node.metadata.labels.get("Model", "")
        if self.word in model.upper():  # The label's name is so general that it may be about something else.
            for record in records:
                record.model = model
        return records

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        _, _, card, usage = grant.shares[0]
        yield _PROFILE, f"{card.index}_{usage.cores}_{usage.memory // self.memory.unit}"
        yield from ((key, "false") for key in _ASSIGNED)
