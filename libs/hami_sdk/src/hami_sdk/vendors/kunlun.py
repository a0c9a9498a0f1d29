"""Kunlun XPU (whole cards) and vXPU (slices)."""

import math
from collections.abc import Hashable, Iterator, Mapping

from hami_sdk.config.sections import KunlunSection
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord

_CORES_OF_SIZE = {24576: 25, 49152: 50, 98304: 100}
_WHOLE_CARD = max(_CORES_OF_SIZE)
_ID_SELECTORS = (*uuid_keys("baidu.com"), ("hami.io/use-xpu-uuid", "hami.io/no-use-xpu-uuid"))


class Xpu(CapacityVendor):
    """Whole Kunlun cards."""

    word = id_infix = "kunlun"
    card_slots, card_memory = 100, _WHOLE_CARD
    allocated_key = "hami.io/kunlun-allocated"
    more_grant_keys = ("BAIDU_COM_DEVICE_IDX",)
    id_selectors = _ID_SELECTORS

    def __init__(self, config: KunlunSection) -> None:
        self.count = Resource(config.resource_count_name)

    def inventory(self, node: Node) -> list[CardRecord]:
        records = super().inventory(node)
        for record in records[len(records) // 2 :]:
            record.numa = 1
        return records

    def state(self, card: Card) -> Hashable:
        return card.used_slots > 0

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        last = [slot for slot in grant.slots if slot][-1]
        yield "BAIDU_COM_DEVICE_IDX", ",".join(str(granted.card.index) for granted in last)


class Vxpu(Vendor):
    """Slices of Kunlun cards, in three fixed sizes."""

    word = "XPU"
    inventory_key = "hami.io/node-register-xpu"
    handshake_key = "hami.io/node-handshake-xpu"
    allocated_key, pending_key = grant_keys("xpu")
    id_selectors = _ID_SELECTORS

    def __init__(self, config: KunlunSection) -> None:
        self.count = Resource(config.resource_v_count_name)
        self.memory = Resource.memory(config.resource_v_memory_name)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        written = self.memory.read(container)
        size = next((s for s in _CORES_OF_SIZE if s >= (math.inf if written is None else written)), _WHOLE_CARD)
        return DeviceQuantities(count, size, cores=_CORES_OF_SIZE[size])

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if (quantities := self.read_request(container, {})) and self.memory.read(container) is not None:
            edit.set_resource(container, self.memory.name, quantities.memory)
