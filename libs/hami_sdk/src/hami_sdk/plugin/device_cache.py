"""The cards that a plugin has seen."""

from collections import Counter
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from hami_sdk.model.errors import HamiError


class _Card(Protocol):
    @property
    def id(self) -> str: ...


T = TypeVar("T", bound=_Card)


class DeviceCache(Generic[T]):
    """Keeps every card that a scan has found. One that vanishes gets a fault, so that an event can name its pods."""

    def __init__(self) -> None:
        self.cards: dict[str, T] = {}  # The key is the card's id.
        self.faults: dict[str, str] = {}  # A card has a fault if the last scan did not find it exactly once.

    def update(self, found: Sequence[T]) -> None:
        self.cards |= {card.id: card for card in found}
        times_found = Counter(card.id for card in found)
        self.faults = {}
        for card_id in self.cards:
            if times_found[card_id] == 0:
                self.faults[card_id] = "the driver no longer shows it"
            elif times_found[card_id] > 1:
                self.faults[card_id] = f"{times_found[card_id]} cards have this id"

    def __getitem__(self, card: str) -> T:
        if card in self.faults or card not in self.cards:
            raise HamiError(f"{card} cannot be used: {self.faults.get(card, 'the driver does not show it')}")
        return self.cards[card]
