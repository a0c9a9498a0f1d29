"""The cards that a plugin has seen."""

from collections import Counter
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from hami_sdk.model.errors import HamiError


class _Card(Protocol):
    @property
    def id(self) -> str: ...


T = TypeVar("T", bound=_Card)


class Roster(Generic[T]):
    """A card that vanishes stays listed, with a fault, so that an event names it and its tenants."""

    def __init__(self) -> None:
        self.cards: dict[str, T] = {}  # by id
        self.faults: dict[str, str] = {}  # of those that the last scan did not find exactly once

    def update(self, found: Sequence[T]) -> None:
        self.cards |= {card.id: card for card in found}
        uses = Counter(card.id for card in found)
        self.faults = {
            card: f"{uses[card]} cards have this id" if uses[card] else "the driver no longer shows it"
            for card in self.cards
            if uses[card] != 1
        }

    def __getitem__(self, card: str) -> T:
        if card in self.faults or card not in self.cards:
            raise HamiError(f"{card} cannot be used: {self.faults.get(card, 'the driver does not show it')}")
        return self.cards[card]
