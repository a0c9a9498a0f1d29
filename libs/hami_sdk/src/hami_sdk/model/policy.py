"""Which node and which cards a pod prefers, from the flags and the pod's own annotations."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from hami_sdk.model import pod_keys
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.text import comma_list

# Each name is that of a scorer in `engine.score.table`. The names are here because admission does not load the engine.
BINPACK, SPREAD, LEAST_WASTE = "binpack", "spread", "least-waste"
HIGH_NUMA, LOW_NUMA, FEWEST_SHARES = "numa", "low-numa", "fewest-shares"
MUTEX, TOPOLOGY_AWARE = "mutex", "topology-aware"  # These two are no scorers. They change which cards fit.

NODE_POLICIES = (BINPACK, SPREAD, LEAST_WASTE)
CARD_POLICIES = (BINPACK, SPREAD, HIGH_NUMA, MUTEX, TOPOLOGY_AWARE, LEAST_WASTE)
_MAX_WEIGHT = 10**6

CardOrder = tuple[str, ...]  # These are names of scorers. Each one breaks the ties of the one before.


class Weights(NamedTuple):
    """How much slots, cores and memory each count in a card's fullness."""

    slot: int = 1
    core: int = 1
    memory: int = 1


class Policy(Struct, frozen=True):
    """How one pod ranks nodes and cards."""

    node_scorer: str
    card_order: CardOrder
    numa_bound_card_order: CardOrder  # It applies if the pod's cards must be on one NUMA node.
    mutex: bool  # If true, the pod takes only idle cards.
    topology_aware: bool
    weights: Weights
    least_waste: bool  # It is true if least-waste ranks the nodes or the cards.

    def packing(self) -> "Policy":
        """Returns a copy of this policy that fills one card, and one node, before the next."""
        binpack = _parse(BINPACK, BINPACK, None)
        return replace(binpack, mutex=self.mutex, topology_aware=self.topology_aware, weights=self.weights)


class DefaultPolicy(NamedTuple):
    """The policies that the flags set, for pods that name none."""

    node: str = "binpack"
    card: str = "spread"

    def for_pod(self, annotations: Mapping[str, str]) -> Policy:
        node = (annotations.get(pod_keys.NODE_POLICY) or self.node).strip()
        # A node is chosen for the cards that least-waste would take there. `mutex` and `topology-aware` still hold.
        card = f"{LEAST_WASTE},binpack,{self.card}" if node == LEAST_WASTE else self.card
        return _parse(node, annotations.get(pod_keys.CARD_POLICY) or card, annotations.get(pod_keys.SCORING_WEIGHTS))


def unknown_words(policy: str, known: tuple[str, ...]) -> list[str]:
    return [word for word in comma_list(policy) if word not in known]


@lru_cache(maxsize=256)
def _parse(node: str, card: str, weights: str | None) -> Policy:
    words = list(dict.fromkeys(comma_list(card)))
    order, numa_bound_order = _card_orders(words, is_list="," in card)
    return Policy(
        node_scorer=node if node in NODE_POLICIES else BINPACK,
        card_order=order,
        numa_bound_card_order=numa_bound_order,
        mutex=MUTEX in words,
        topology_aware=TOPOLOGY_AWARE in words,
        weights=Weights() if weights is None else _parse_weights(weights),
        least_waste=LEAST_WASTE in (node, *words),
    )


def _card_orders(words: list[str], *, is_list: bool) -> tuple[CardOrder, CardOrder]:
    """Returns the plain order and the NUMA-bound one. HAMi breaks ties by NUMA node only for a single word."""
    scorers = tuple(word for word in words if word in CARD_POLICIES and word not in (MUTEX, TOPOLOGY_AWARE))
    if not is_list:
        if words == [MUTEX]:
            return (FEWEST_SHARES, HIGH_NUMA), (FEWEST_SHARES, HIGH_NUMA)
        if words == [BINPACK]:
            return (BINPACK, HIGH_NUMA), (LOW_NUMA, BINPACK)
        if words == [SPREAD] or not scorers:
            return (SPREAD, HIGH_NUMA), (HIGH_NUMA, SPREAD)
    order = scorers or (SPREAD,)
    return order, (HIGH_NUMA, *order)


def _parse_weights(text: str) -> Weights:
    pairs = [[side.strip() for side in item.partition("=")[::2]] for item in text.split(",")]
    numbers = {key: int(value) for key, value in pairs if value.isascii() and value.isdigit() and len(value) < 10}
    if len(pairs) != 3 or set(numbers) != set(Weights._fields) or not 0 < max(numbers.values()) <= _MAX_WEIGHT:
        raise ErrInvalidDeviceRequest(
            f"annotation {pod_keys.SCORING_WEIGHTS} is {text[:80]!r}, which must be like slot=1,core=1,memory=3: "
            f"each of those keys once, with whole numbers from 0 to {_MAX_WEIGHT} that are not all 0"
        )
    return Weights(**numbers)
