"""The prices of a card-hour, by model."""

import re
from collections.abc import Sequence

from hami_sdk.engine.ledger.holdings import CardModel, names_model
from hami_sdk.model.errors import ConfigError


class Prices:
    """A price names its models as a Queue does, so `A10` is not `A100`. Of several that match, the longest counts."""

    def __init__(self, flags: Sequence[str]) -> None:
        """Each flag is `MODEL=PRICE`, or a bare price for all other models. Raises ConfigError."""
        self._by_words: dict[str, float] = {}
        for flag in flags:
            words, equals, price = (part.strip() for part in flag.rpartition("="))
            if (equals and not words) or not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?|\.[0-9]+", price):
                raise ConfigError(f"--price {flag!r}: write it as in H100=3.50 or 1.20, with a point and no currency")
            if self._by_words.setdefault(words.upper(), float(price)) != float(price):
                raise ConfigError(f"--price: {words or 'the default'} has two prices")

    def __bool__(self) -> bool:
        return bool(self._by_words)

    def of(self, model: str) -> float | None:
        matching = (words for words in self._by_words if names_model(words, CardModel("", model)))
        best = max(matching, key=len, default=None)
        return None if best is None else self._by_words[best]
