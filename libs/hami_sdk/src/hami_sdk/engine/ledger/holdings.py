"""How many cards of each model the namespaces and queues hold.

A share counts as the larger of its parts of a card's memory and cores. Amounts are whole numbers of *parts*, which
keeps the sums exact as shares come and go.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

PARTS_OF_A_CARD = 10**6


def parts_of(cards: float) -> int:
    """It rounds down, so that six sixths are not more than one card."""
    return int(cards * PARTS_OF_A_CARD + 0.001)


class CardModel(NamedTuple):
    """A model of card, as its node reports it."""

    device_pool: str
    name: str


Parts = Counter[CardModel]


@lru_cache(maxsize=65536)
def names_model(words: str, model: CardModel) -> bool:
    """True if a Queue's `model` covers it. `A10` is not `A100`, but `910B` is `Ascend910B`. No words cover all."""
    wanted = re.findall(r"[A-Z0-9]+", words.upper())
    if not wanted:
        return not words
    start = r"(?<![0-9])" if wanted[0][0].isdigit() else r"(?<![A-Z0-9])"
    pattern = start + r"[^A-Z0-9]*".join(wanted) + r"(?![A-Z0-9])"
    return re.search(pattern, f"{model.device_pool} {model.name}".upper()) is not None


def parts_named(words: str, parts: Mapping[CardModel, int]) -> int:
    return sum(amount for model, amount in parts.items() if names_model(words, model))


class QueueLimit(NamedTuple):
    """One limit of one queue."""

    queue: str
    model: str
    parts: int
    left: int  # It is negative after a limit was lowered below what the queue holds.

    def is_exceeded_by(self, parts: Mapping[CardModel, int]) -> bool:
        return parts_named(self.model, parts) > max(self.left, 0)


class Account:
    """What the pods of one queue hold, with those of its children."""

    __slots__ = ("generation", "limits", "parts", "queue")

    def __init__(self, queue: str, limits: Sequence[tuple[str, int]] = ()) -> None:
        self.queue, self.limits = queue, limits  # Each limit has a model and its parts.
        self.parts = Parts()
        self.generation = 0  # It grows with each change to `parts`.


class Holdings:
    """Only the ledger and its transactions add to it."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self.by_namespace: dict[str, Parts] = {}
        self._accounts: Mapping[str, Sequence[Account]] = {}
        self._default_accounts: Sequence[Account] = ()

    def add(self, namespace: str, parts: Iterable[tuple[CardModel, int]], sign: int) -> None:
        held, accounts = self.by_namespace.get(namespace) or Parts(), self.accounts_of(namespace)
        for model, amount in parts:
            self._totals[namespace] += sign * amount
            held[model] += sign * amount
            for account in accounts:
                account.parts[model] += sign * amount
                account.generation += 1
        if self._totals[namespace]:
            self.by_namespace[namespace] = held
        else:
            self._totals.pop(namespace, None)
            self.by_namespace.pop(namespace, None)

    def of(self, namespace: str) -> float:
        """Returns the cards that a namespace holds."""
        return self._totals[namespace] / PARTS_OF_A_CARD

    def accounts_of(self, namespace: str) -> Sequence[Account]:
        """What is booked in no namespace, such as the destination of a move, counts against no queue."""
        return self._accounts.get(namespace, self._default_accounts) if namespace else ()

    def set_accounts(self, by_namespace: Mapping[str, Sequence[Account]], default: Sequence[Account]) -> None:
        """The accounts must be new. A namespace that is not listed counts in the default ones."""
        self._accounts, self._default_accounts = by_namespace, default
        for namespace, held in self.by_namespace.items():
            for account in self.accounts_of(namespace):
                for model, amount in held.items():
                    account.parts[model] += amount

    def limits(self, namespace: str) -> list[QueueLimit]:
        """Returns the limits of the namespace's queue, and of the queues above it."""
        return [
            QueueLimit(account.queue, model, limit, limit - parts_named(model, account.parts))
            for account in self.accounts_of(namespace)
            for model, limit in account.limits
        ]
