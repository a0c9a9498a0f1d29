"""Which node and which cards a pod prefers, from the flags and the pod's own annotations."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.wire import keys

LEAST_WASTE = "least-waste"
NODE_POLICIES = ("binpack", "spread", LEAST_WASTE)
CARD_POLICIES = ("binpack", "spread", "numa", "mutex", "topology-aware", LEAST_WASTE)
_HEAVIEST_WEIGHT = 10**6


class SortKey(NamedTuple):
    field: str  # "score", "numa", "shares" or "waste"
    sign: int  # 1 puts the lowest first


_FULLEST, _EMPTIEST = SortKey("score", -1), SortKey("score", 1)
_LOW_NUMA, _HIGH_NUMA = SortKey("numa", 1), SortKey("numa", -1)
_KEY_OF_WORD = {"binpack": _FULLEST, "spread": _EMPTIEST, "numa": _HIGH_NUMA, LEAST_WASTE: SortKey("waste", 1)}


class Weights(NamedTuple):
    slot: int = 1
    core: int = 1
    memory: int = 1


class Policy(Struct, frozen=True):
    spread_nodes: bool
    card_order: tuple[SortKey, ...]
    numa_bound_card_order: tuple[SortKey, ...]
    mutex: bool  # only idle cards
    topology_aware: bool
    weights: Weights
    least_waste_nodes: bool = False
    least_waste: bool = False  # for nodes or for cards

    def with_hami_orders(self) -> list["Policy"]:
        """The same, but for cards in binpack's order and in spread's."""
        others = (_parse("", word, None) for word in ("binpack", "spread"))
        return [replace(self, card_order=o.card_order, numa_bound_card_order=o.numa_bound_card_order) for o in others]


class DefaultPolicy(NamedTuple):
    node: str = "binpack"
    card: str = "spread"

    def for_pod(self, annotations: Mapping[str, str]) -> Policy:
        node = (annotations.get(keys.NODE_POLICY) or self.node).strip()
        # A node is chosen for the cards that least-waste would take there. `mutex` and `topology-aware` still hold.
        card = f"{LEAST_WASTE},binpack,{self.card}" if node == LEAST_WASTE else self.card
        return _parse(node, annotations.get(keys.CARD_POLICY) or card, annotations.get(keys.SCORING_WEIGHTS))


def unknown_words(policy: str, known: tuple[str, ...]) -> list[str]:
    return [word for word in keys.comma_list(policy) if word not in known]


@lru_cache(maxsize=256)
def _parse(node: str, card: str, weights: str | None) -> Policy:
    words = list(dict.fromkeys(keys.comma_list(card)))
    if "," in card or words in (["numa"], [LEAST_WASTE]):
        order = tuple(_KEY_OF_WORD[word] for word in words if word in _KEY_OF_WORD) or (_EMPTIEST,)
        numa_bound = (_HIGH_NUMA, *order)
    elif words == ["mutex"]:
        order = numa_bound = (SortKey("shares", 1), _HIGH_NUMA)
    elif words == ["binpack"]:
        order, numa_bound = (_FULLEST, _HIGH_NUMA), (_LOW_NUMA, _FULLEST)
    else:
        order, numa_bound = (_EMPTIEST, _HIGH_NUMA), (_HIGH_NUMA, _EMPTIEST)
    return Policy(
        spread_nodes=node == "spread",
        card_order=order,
        numa_bound_card_order=numa_bound,
        mutex="mutex" in words,
        topology_aware="topology-aware" in words,
        weights=Weights() if weights is None else _parse_weights(weights),
        least_waste_nodes=node == LEAST_WASTE,
        least_waste=LEAST_WASTE in (node, *words),
    )


def _parse_weights(text: str) -> Weights:
    pairs = [[side.strip() for side in item.partition("=")[::2]] for item in text.split(",")]
    numbers = {key: int(value) for key, value in pairs if value.isascii() and value.isdigit() and len(value) < 10}
    if len(pairs) != 3 or set(numbers) != set(Weights._fields) or not 0 < max(numbers.values()) <= _HEAVIEST_WEIGHT:
        raise ErrInvalidDeviceRequest(
            f"annotation {keys.SCORING_WEIGHTS} is {text[:80]!r}, which must be like slot=1,core=1,memory=3: "
            f"each of those keys once, with whole numbers from 0 to {_HEAVIEST_WEIGHT} that are not all 0"
        )
    return Weights(**numbers)
