"""A vendor's second job: reading its cards from a Node."""

import re
from collections.abc import Callable, Hashable, Mapping

from hami_sdk.model.claims import SliceDevice
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.base import MAX_CARDS, VendorResources
from hami_sdk.vendors.cards import Card, card_key
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory

_CARD_ID = re.compile(r"[^,:;]+")  # Those characters would break a grant's annotation.


class VendorInventory(VendorResources):
    """The defaults read the JSON inventory that a device plugin publishes in an annotation."""

    inventory_key = ""
    decode_inventory: Callable[[str], list[CardRecord]] = staticmethod(decode_json_inventory)
    handshake_key = ""

    def inventory(self, node: Node) -> list[CardRecord]:
        text = node.metadata.annotations.get(self.inventory_key)
        return self.decode_inventory(text) if text else []

    def is_serving(self, node: Node) -> bool:
        """True if its device plugin is running. Without it, a pod bound there fails or starts with no device."""
        return whole_quantity(node.status.allocatable, self.count.name) > 0

    def traits(self, record: CardRecord, node: Node) -> object:
        """Returns what the vendor needs to know about a card beyond the common fields."""
        return None

    def state(self, card: Card) -> Hashable:
        """Returns all that its own fit rules read from a card. Cards should share few distinct values."""
        traits: Hashable = card.traits
        return traits

    def simulated_device(self, record: CardRecord) -> SliceDevice | None:
        """Describes a card for claims from its record alone. Returns None for one that cannot be claimed."""
        return None

    def read_cards(self, node: Node) -> list[Card]:
        """Raises WireError."""
        if not (records := self.inventory(node)):
            return []
        ids = {record.id for record in records}
        if len(records) > MAX_CARDS:
            raise WireError(f"it lists more than {MAX_CARDS} cards")
        if len(ids) < len(records) or not all(map(_CARD_ID.fullmatch, ids)):
            raise WireError("card ids must be distinct, not empty, and free of ',', ':' and ';'")
        cordoned, describe = comma_list(node.metadata.annotations.get(keys.CORDON, "")), self.state
        cards = [Card(record, self.traits(record, node), describe) for record in records]
        for card in cards:
            card.cordoned, card.key = card.id in cordoned, card_key(node.metadata.name, self.word, card.id)
        return cards


def whole_quantity(quantities: Mapping[str, Quantity], name: str) -> int:
    return int(parse_quantity(quantities.get(name, 0)))
