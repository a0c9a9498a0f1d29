"""How many cards each namespace holds. A share counts as the larger of its parts of a card's memory and cores."""

from collections import Counter

_PARTS_OF_A_CARD = 10**6  # Whole numbers keep the sums exact as shares come and go.


class Holdings:
    """Only the ledger changes it."""

    def __init__(self) -> None:
        self._parts: Counter[str] = Counter()

    def add(self, namespace: str, cards: float, sign: int) -> None:
        self._parts[namespace] += sign * round(cards * _PARTS_OF_A_CARD)
        if not self._parts[namespace]:
            del self._parts[namespace]

    def of(self, namespace: str) -> float:
        return self._parts[namespace] / _PARTS_OF_A_CARD
