"""Vendors whose plugins publish no inventory: their cards are made up from the node's capacity."""

from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.vendors.base import MAX_CARDS
from hami_sdk.vendors.contract.inventory import whole_quantity
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord


class CapacityVendor(Vendor):
    """Capacity counts whole cards."""

    lock = ""
    id_infix: str  # A card's id is `<node>-<infix>-<index>`.
    card_slots = 1
    card_memory = 0
    card_cores = 100

    def inventory(self, node: Node) -> list[CardRecord]:
        return self.made_up(node, whole_quantity(node.status.capacity, self.count.name), self.card_memory)

    def made_up(self, node: Node, cards: int, memory: int) -> list[CardRecord]:
        if cards > MAX_CARDS or memory > INT32_MAX:
            raise WireError(f"its capacity comes to {cards} cards of {memory} MiB")
        prefix = f"{node.metadata.name}-{self.id_infix}"
        return [
            CardRecord(f"{prefix}-{i}", i, self.card_slots, memory, self.card_cores, self.word, healthy=True)
            for i in range(cards)
        ]


class SlicedCapacityVendor(CapacityVendor):
    """Capacity counts the cores and memory units of all cards together."""

    card_slots = 100

    def inventory(self, node: Node) -> list[CardRecord]:
        if (cores := whole_quantity(node.status.capacity, self.cores.name)) <= 0:
            return []
        memory = whole_quantity(node.status.capacity, self.memory.name) * self.memory.unit * self.card_cores // cores
        return self.made_up(node, -(-cores // self.card_cores), memory)

    def is_serving(self, node: Node) -> bool:
        return whole_quantity(node.status.allocatable, self.cores.name) > 0
