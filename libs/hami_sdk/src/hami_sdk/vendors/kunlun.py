"""Kunlun XPU (whole cards) and vXPU (slices). Eight cards form two wings of four, and i is linked with i + 4."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from hami_sdk.config.sections import KunlunSection
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import Card
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.columns import Cards, Column
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Grant, Vendor, grant_keys, picked_cards, uuid_keys
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.groups import blame_layout
from hami_sdk.wire.inventory import CardRecord

_CORES_OF_SIZE = {24576: 25, 49152: 50, 98304: 100}
_WHOLE_CARD = max(_CORES_OF_SIZE)
_ID_SELECTORS = (*uuid_keys("baidu.com"), ("hami.io/use-xpu-uuid", "hami.io/no-use-xpu-uuid"))
_WING_PREFERENCE = {1: (1, 3, 2, 4), 2: (2, 3, 4), 4: (4,)}  # for each count, a wing's number of free cards
_SQUARES = ({0, 1, 4, 5}, {2, 3, 6, 7}, {0, 2, 4, 6}, {1, 3, 5, 7}, {0, 3, 4, 7}, {1, 2, 5, 6})


def _wings(indexes: Collection[int]) -> list[list[int]]:
    return [[index for index in range(start, start + 4) if index in indexes] for start in (0, 4)]


def _linked(one: int, other: int) -> bool:
    return one // 4 == other // 4 or abs(one - other) == 4


def choose_indexes(free: set[int], count: int) -> list[int]:
    """Linked cards that leave the most useful rest; empty if there are none."""
    left, right = _wings(free)
    free = {*left, *right}
    for size in _WING_PREFERENCE.get(count, ()):
        if size in (len(left), len(right)):
            return (left if len(left) == size else right)[:count]
    if count == 2:
        return next(([index, index + 4] for index in left if index + 4 in right), [])
    if count == 4 and (squares := [square for square in _SQUARES if square <= free]):
        sparing = (square for square in squares if len(free) < 6 or _linked(*(free - square)))
        return sorted(next(sparing, squares[-1]))
    return sorted(free) if count == len(free) == 8 else []


def _raggedness(indexes: Collection[int]) -> int:
    return sum({4: 0, 1: 2}.get(len(wing), 1) for wing in _wings(indexes)) if indexes else 1


class WingAsk(Ask):
    order_matters = True

    def best_first(self, cards: Sequence[Card]) -> list[Card]:
        return list(cards)  # only the wings decide

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        free = {card.index: card for card in self.passing(cards, tally)}
        if chosen := choose_indexes(set(free), self.amounts.count):
            tally.clear()
            return ([free[index] for index in chosen],)
        blame_layout(tally, Reason.EXCLUSIVE, Reason.ID_MISMATCH)
        return ()


class Xpu(CapacityVendor):
    word = id_infix = "kunlun"
    card_slots, card_memory = 100, _WHOLE_CARD
    allocated_key = "hami.io/kunlun-allocated"
    more_grant_keys = ("BAIDU_COM_DEVICE_IDX",)
    id_selectors = _ID_SELECTORS
    checks = (*checks.USABLE, checks.occupied._replace(reason=Reason.NO_SLOT), checks.wrong_id)
    ask_type = WingAsk

    def __init__(self, config: KunlunSection) -> None:
        self.count = Resource(config.resource_count_name)

    def inventory(self, node: Node) -> list[CardRecord]:
        records = super().inventory(node)
        for record in records[len(records) // 2 :]:
            record.numa = 1
        return records

    def state(self, card: Card) -> Hashable:
        return card.used_slots > 0

    def most_bonus(self, ask: Ask) -> float:
        return 3000

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        if len(node.cards) > 1:
            return 0
        taken = [card.index for cards in picked_cards(node, picks) for card in cards]
        busy = [card.index for card in node.cards[self.word] if card.used_slots]
        return {-1: 3000, 0: 2000, 2: 0}.get(_raggedness(taken) - _raggedness(busy), 1000)

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        last = [slot for slot in grant.slots if slot][-1]
        yield "BAIDU_COM_DEVICE_IDX", ",".join(str(given.card.index) for given in last)


@checks.check(Reason.CUSTOM_RULE)
def other_slice_size(cards: Cards, ask: Ask) -> Column:
    return cards.used_memory != cards.used_slots * ask.memory_on(cards)


class Vxpu(Vendor):
    word = "XPU"
    inventory_key = "hami.io/node-register-xpu"
    handshake_key = "hami.io/node-handshake-xpu"
    allocated_key, pending_key = grant_keys("xpu")
    id_selectors = _ID_SELECTORS
    checks = (
        *checks.USABLE,
        checks.short_of_memory,
        other_slice_size,
        checks.no_slot,
        checks.occupied_under_mutex,
        checks.wrong_id,
        checks.over_quota,
    )
    ask_type = WingAsk

    def __init__(self, config: KunlunSection) -> None:
        self.count = Resource(config.resource_v_count_name)
        self.memory = Resource.memory(config.resource_v_memory_name)

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        written = self.memory.read(container)
        size = next((s for s in _CORES_OF_SIZE if s >= (math.inf if written is None else written)), _WHOLE_CARD)
        return Amounts(count, size, cores=_CORES_OF_SIZE[size])

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if (amounts := self.read_request(container, {})) and self.memory.read(container) is not None:
            edit.set_resource(container, self.memory.name, amounts.memory)
