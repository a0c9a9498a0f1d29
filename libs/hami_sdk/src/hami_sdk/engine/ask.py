"""One request as the fit checks see it. A vendor whose hardware needs more than the plain rule overrides a method."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.columns import Cards, Column, Table, at_least, where
from hami_sdk.engine.quota import Room
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.demand import Demand
from hami_sdk.model.request import Request
from hami_sdk.wire.keys import comma_list

if TYPE_CHECKING:
    from hami_sdk.engine.choose import Walk

Runs = Iterable[Sequence[Card]]


class Selection(NamedTuple):
    allowed: list[frozenset[str]]  # a card must be in each of these lists
    denied: frozenset[str]

    @classmethod
    def read(
        cls, options: Mapping[str, str], keys: Iterable[tuple[str, str]], spell: Callable[[str], str] = str
    ) -> "Selection | None":
        if not options:
            return None
        lists = [[frozenset(comma_list(spell(options.get(key, "")))) for key in pair] for pair in keys]
        allowed, denied = [use for use, _ in lists if use], frozenset[str]().union(*(avoid for _, avoid in lists))
        return cls(allowed, denied) if allowed or denied else None


class Ask:
    order_matters = False  # whether two nodes with the same tally of verdicts can get different answers

    def __init__(self, request: Request, demand: Demand, table: Table, room: Room | None) -> None:
        self.request, self.vendor, self.amounts = request, request.vendor, request.amounts
        self.policy, self.options, self.table, self.room = demand.policy, dict(demand.options), table, room
        self.checks = self.vendor.checks
        self.card_order = self.policy.card_order
        self.ids = Selection.read(self.options, self.vendor.id_selectors)
        self.models = Selection.read(self.options, self.vendor.model_selectors, str.upper)
        self.exclusive = self.vendor.is_exclusive(self.amounts.cores)
        self.walk: Walk | None = None  # set while one node's cards are walked; None during the screen
        self.waste: Callable[[Card], float] | None = None  # set by least-waste
        self.prepare()

    def prepare(self) -> None:
        """For a vendor to work out, once, what its checks need."""

    # What the request comes to, on one card or on all cards of a table.

    def memory_on(self, cards: Cards) -> Column:
        memory, percent = self.amounts.memory, self.amounts.percent
        if not memory and percent:  # at least 1, since limiters read 0 as no limit
            memory = at_least(cards.memory if percent == 100 else cards.memory * percent // 100, 1)
        if not self.table.chunked:
            return memory
        rounded = -(-memory // cards.chunk) * cards.chunk
        return where((memory <= cards.memory) & (cards.memory < rounded), cards.memory, rounded)

    def cores_on(self, cards: Cards) -> Column:
        return self.amounts.cores

    def slots_on(self, cards: Cards) -> Column:
        return 1

    def core_budget_on(self, cards: Cards) -> Column:
        return cards.cores

    def bill_on(self, cards: Cards) -> tuple[Column, Column]:
        """The memory and cores that one share there counts against a quota."""
        return self.memory_on(cards), self.cores_on(cards)

    def shares_on(self, cards: Cards) -> Column:
        """How many shares the request needs on a node with such cards."""
        return self.amounts.count

    def fewest_cards(self, cards: Cards) -> Column:
        """Below `shares_on` if such a card may give several of the shares."""
        return self.shares_on(cards)

    # Choosing among one node's cards.

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        """Given the cards best first, the sequences to take from. The first with enough passing cards wins."""
        return (cards,)

    def load_on(self, card: Card) -> Load:
        """The share that a passing card gives."""
        return self.vendor.load(self.memory_on(card), self.cores_on(card))

    @property
    def shape(self) -> Hashable:
        """All that choosing depends on, besides each card's verdict, state, index and NUMA node."""
        return (self.amounts.count, self.amounts.cores, self.amounts.detail, self.policy, *self.options.items())

    def verdict(self, card: Card) -> Reason | None:
        for reason, fails in self.checks:
            if fails(card, self):
                return reason
        return None

    def passing(self, cards: Iterable[Card], tally: Tally) -> list[Card]:
        """The cards that pass; the others are added to the tally."""
        verdicts = [(card, self.verdict(card)) for card in cards]
        tally.update(Counter(reason for _, reason in verdicts if reason))
        return [card for card, reason in verdicts if not reason]

    def best_first(self, cards: Sequence[Card]) -> list[Card]:
        """Ties keep the ledger's order: highest index, then listed last."""

        def key(card: Card) -> list[float]:
            values = {"score": self._score(card), "numa": card.numa, "shares": card.used_slots}
            values["waste"] = self.waste(card) if self.waste else 0
            return [sign * values[field] for field, sign in self.card_order]

        return sorted(cards, key=key)

    def _score(self, card: Card) -> float:
        if not (card.slots and card.cores and card.memory):
            return 0
        slot, core, memory = self.policy.weights
        fullness: float = (
            slot * (card.used_slots + 1) / card.slots
            + core * (card.used_cores + self.cores_on(card)) / card.cores
            + memory * (card.used_memory + self.memory_on(card)) / card.memory
        )
        return (fullness * 1e9 + 0.5) // 1  # so that sums which differ only by rounding tie
