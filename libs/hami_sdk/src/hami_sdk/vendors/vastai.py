"""Vastai: whole cards, or in die mode the dies of a card, which are best taken from one board."""

from collections.abc import Hashable

from hami_sdk.model.objects import Node
from hami_sdk.vendors.biren import SlotsOnly
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.wire.inventory import CardRecord


def board_of(card: Card) -> Hashable:
    board: str | None = card.traits
    return board


class Vastai(SlotsOnly):
    """Vastai cards or dies."""

    word = "Vastai"
    inventory_key = "hami.io/node-va-register"
    handshake_key = "hami.io/node-handshake-va"
    allocated_key, pending_key = grant_keys("Vastai")
    id_selectors = uuid_keys("vastaitech.com")

    def traits(self, record: CardRecord, node: Node) -> str | None:
        board = record.info("AIC")
        return str(board) if record.info("DeviceStrategy") == "die" and board is not None else None

    def state(self, card: Card) -> Hashable:
        return board_of(card), card.used_slots > 0
