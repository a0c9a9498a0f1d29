"""Vastai: whole cards, or in die mode the dies of a card, which are best taken from one board."""

from collections.abc import Hashable, Sequence

from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import Card
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.checks import check
from hami_sdk.engine.columns import Cards, Column
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.objects import Node
from hami_sdk.vendors.base import grant_keys, picked_cards, uuid_keys
from hami_sdk.vendors.biren import SlotsOnly
from hami_sdk.vendors.groups import largest_group_first, togetherness
from hami_sdk.wire.inventory import CardRecord


def _board(card: Card) -> Hashable:
    board: str | None = card.traits
    return board


@check(Reason.EXCLUSIVE)
def board_occupied_under_mutex(cards: Cards, ask: Ask) -> Column:
    if not (ask.policy.mutex and ask.walk):
        return False
    board, _ = cards.state
    return board is not None and any(other.state == (board, True) for other in ask.walk.cards)


class VastaiAsk(Ask):
    order_matters = True

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        if self.amounts.count == 1 or any(_board(card) is None for card in cards):
            return (cards,)
        return (largest_group_first(self.passing(cards, tally), _board),)


class Vastai(SlotsOnly):
    word = "Vastai"
    inventory_key = "hami.io/node-va-register"
    handshake_key = "hami.io/node-handshake-va"
    allocated_key, pending_key = grant_keys("Vastai")
    id_selectors = uuid_keys("vastaitech.com")
    checks = (*SlotsOnly.checks, board_occupied_under_mutex)
    ask_type = VastaiAsk

    def traits(self, record: CardRecord, node: Node) -> str | None:
        board = record.info("AIC")
        return str(board) if record.info("DeviceStrategy") == "die" and board is not None else None

    def state(self, card: Card) -> Hashable:
        return _board(card), card.used_slots > 0

    def most_bonus(self, ask: Ask) -> float | None:
        return 1 if any(board is not None for board, _ in ask.table.state.values) else None

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        return togetherness(picked_cards(node, picks), _board)
