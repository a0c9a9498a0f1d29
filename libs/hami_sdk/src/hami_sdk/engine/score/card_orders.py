"""Scorers that only order cards, by one of their attributes."""

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.score.scorer import Scorer
from hami_sdk.vendors.cards import Card


class HighNuma(Scorer):
    """It takes the cards of the highest NUMA node first."""

    def card_key(self, fit: FitContext, card: Card) -> float:
        return -card.numa


class LowNuma(Scorer):
    """It takes the cards of the lowest NUMA node first."""

    def card_key(self, fit: FitContext, card: Card) -> float:
        return card.numa


class FewestShares(Scorer):
    """It takes the cards with the fewest shares first."""

    def card_key(self, fit: FitContext, card: Card) -> float:
        return card.used_slots
