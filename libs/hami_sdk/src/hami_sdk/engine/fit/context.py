"""One container's request as the fit checks see it, like kube-scheduler's `CycleState`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache, partial
from typing import NamedTuple, Self

from hami_sdk.engine.fit.check import Check
from hami_sdk.engine.ledger.charge import DeviceAllocation, usage_by_card
from hami_sdk.engine.ledger.columns import Cards, CardTable, Column, at_least, where
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.ledger.quota import QuotaHeadroom
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest

CardSequences = Iterable[Sequence[Card]]
CardKey = Callable[["FitContext", Card], list[float]]  # The card with the lowest key is tried first.


class CacheBy(Enum):
    """What two nodes must have in common to share an outcome. `engine.outcome_cache` states the contract."""

    NOTHING = auto()  # Outcomes are never shared.
    FAILURE_COUNTS = auto()  # They have as many cards that pass, and as many that fail for each reason.
    CARD_STATES = auto()  # Card by card, they have the same failure, `state`, index and NUMA node.


class CardSelector(NamedTuple):
    """The ids or models that a pod's annotations allow and deny."""

    allowed: list[frozenset[str]]  # A card must be in each of these sets.
    denied: frozenset[str]

    @classmethod
    def read(
        cls, options: Mapping[str, str], keys: Iterable[tuple[str, str]], normalize: Callable[[str], str] = str
    ) -> "CardSelector | None":
        """Returns None if the pod takes any card."""
        if not options:
            return None
        allowed, denied = [], frozenset[str]()
        for allow_key, deny_key in keys:
            if names := _names(options.get(allow_key, ""), normalize):
                allowed.append(names)
            if names := _names(options.get(deny_key, ""), normalize):
                denied = denied | names if denied else names
        return cls(allowed, denied) if allowed or denied else None


@lru_cache(maxsize=32)
def _names(listed: str, normalize: Callable[[str], str]) -> frozenset[str]:
    """The list may have thousands of names, and is read for every container on every node that is tried."""
    return frozenset(comma_list(normalize(listed)))


class NodeProgress:
    """How far the allocation of one request on one node has come."""

    __slots__ = ("allocations", "cards", "earlier", "node", "request")

    def __init__(
        self, request: ContainerRequest, node: str, cards: Sequence[Card], earlier: list[DeviceAllocation]
    ) -> None:
        self.request, self.node = request, node
        self.cards = cards  # These are all of the vendor's cards on the node.
        self.earlier = earlier  # The pod's earlier containers got these from the same vendor.
        self.allocations: list[DeviceAllocation] = []

    def allocation_of(self, card_id: str, usage: DeviceUsage) -> DeviceAllocation:
        request = self.request
        return DeviceAllocation(request.vendor, request.position, request.role, self.node, card_id, usage)

    def pod_quota_usage_with(self, card_id: str, memory: int, cores: int) -> tuple[int, int]:
        """Returns the memory and cores that the whole pod would count against its quota with one more share."""
        extra = self.allocation_of(card_id, DeviceUsage(memory=memory, quota_cores=cores))
        usages = usage_by_card([*self.earlier, *self.allocations, extra]).values()
        return sum(usage.memory for usage in usages), sum(usage.quota_cores for usage in usages)


class FitContext:
    """A vendor's fit rules, applied to one request. A subclass lists its checks, and overrides what its hardware needs.

    Callers never change a context. `on_node` and `with_headroom` return copies.
    """

    checks: tuple[Check, ...]
    cache_by = CacheBy.NOTHING

    def __init__(
        self, request: ContainerRequest, pod_request: PodRequest, table: CardTable, headroom: QuotaHeadroom | None
    ) -> None:
        self.request, self.pod_request = request, pod_request
        self.vendor, self.quantities = request.vendor, request.quantities
        self.policy, self.options = pod_request.policy, dict(pod_request.options)
        self.table = table
        self.headroom = headroom  # It is None if no quota limits the request.
        self.card_order = self.policy.card_order
        self.ids = CardSelector.read(self.options, self.vendor.id_selectors)
        self.models = CardSelector.read(self.options, self.vendor.model_selectors, str.upper)
        self.exclusive = self.vendor.is_exclusive(self.quantities.cores)
        self.progress: NodeProgress | None = None  # It is None while the prefilter judges a whole table.
        self._prepare()

    def _prepare(self) -> None:
        """A subclass can work out here, once, what its checks need."""

    def on_node(self, progress: NodeProgress) -> Self:
        return self._copy_with(progress=progress)

    def with_headroom(self, headroom: QuotaHeadroom | None) -> Self:
        return self._copy_with(headroom=headroom)

    def _copy_with(self, **changes: object) -> Self:
        # This runs for every node that is tried, and `copy.copy` is several times slower.
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__ | changes
        return clone

    # These methods say what the request comes to, on one card or on all the cards of a table.

    def memory_on(self, cards: Cards) -> Column:
        memory, percent = self.quantities.memory, self.quantities.percent
        if not memory and percent:
            # It is at least 1 MiB, because limiters read 0 as no limit.
            memory = at_least(cards.memory if percent == 100 else cards.memory * percent // 100, 1)
        if not self.table.chunked:
            return memory
        rounded_up = -(-memory // cards.chunk) * cards.chunk
        only_rounding_exceeds_card = (memory <= cards.memory) & (cards.memory < rounded_up)
        return where(only_rounding_exceeds_card, cards.memory, rounded_up)

    def cores_on(self, cards: Cards) -> Column:
        return self.quantities.cores

    def slots_on(self, cards: Cards) -> Column:
        return 1

    def core_budget_on(self, cards: Cards) -> Column:
        """Returns a card's cores on the scale that the request uses."""
        return cards.cores

    def quota_usage_on(self, cards: Cards) -> tuple[Column, Column]:
        """Returns the memory and cores that one share there counts against a quota."""
        return self.memory_on(cards), self.cores_on(cards)

    def shares_on(self, cards: Cards) -> Column:
        """Returns how many shares the request needs on a node with such cards."""
        return self.quantities.count

    def min_cards(self, cards: Cards) -> Column:
        """Returns the fewest cards that can give those shares. It is less than `shares_on` if one can give several."""
        return self.shares_on(cards)

    # These methods choose among one node's cards.

    def failure_reason(self, card: Card) -> Reason | None:
        """Returns the reason of the first check that the card fails, or None if it passes."""
        for check in self.checks:
            if check.fails(card, self):
                return check.reason
        return None

    def passing(self, cards: Iterable[Card], failures: ReasonCounts) -> list[Card]:
        """Returns the cards that pass, and counts the others in `failures`."""
        passing = []
        for card in cards:
            if reason := self.failure_reason(card):
                failures[reason] += 1
            else:
                passing.append(card)
        return passing

    def best_first(self, cards: Sequence[Card], card_key: CardKey) -> list[Card]:
        """Ties keep the ledger's order, in which the highest index comes first."""
        return sorted(cards, key=partial(card_key, self))

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        """Splits the sorted cards into sequences to take from. The first one with enough passing cards is used."""
        return (cards,)

    def usage_on(self, card: Card) -> DeviceUsage:
        """Returns the share that a passing card gives."""
        return self.vendor.usage(self.memory_on(card), self.cores_on(card))

    @property
    def cache_key(self) -> Hashable:
        """Under `CacheBy.CARD_STATES`, this is everything about the request that the outcome depends on."""
        quantities = self.quantities
        return (quantities.count, quantities.cores, quantities.detail, self.policy, *self.options.items())

    # These methods let a vendor prefer some nodes for how their cards are connected.

    def max_bonus(self) -> float | None:
        """Returns the most that this container can add to `bonus`, or None if there is no bonus."""
        return None

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        """Returns how good the pod's cards of this vendor are together. Higher is better under every node policy."""
        return 0
