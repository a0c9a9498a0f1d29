"""HAMi's `binpack` and `spread`, which rank nodes and cards by how full they are."""

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.score.scorer import Scorer
from hami_sdk.vendors.cards import Card


class Binpack(Scorer):
    """It fills nodes and cards, so that others stay free for large pods."""

    prefers = "the fullest"

    def card_key(self, fit: FitContext, card: Card) -> float:
        return -_fullness_with_share(fit, card)


class Spread(Scorer):
    """It keeps pods apart, so that they compete less."""

    prefers = "the emptiest"
    prefers_low_scores = True

    def card_key(self, fit: FitContext, card: Card) -> float:
        return _fullness_with_share(fit, card)


def _fullness_with_share(fit: FitContext, card: Card) -> float:
    if not (card.slots and card.cores and card.memory):
        return 0
    slot_weight, core_weight, memory_weight = fit.policy.weights
    fullness: float = (
        slot_weight * (card.used_slots + 1) / card.slots
        + core_weight * (card.used_cores + fit.cores_on(card)) / card.cores
        + memory_weight * (card.used_memory + fit.memory_on(card)) / card.memory
    )
    # Rounding makes sums tie that differ only by floating-point error. This form is faster than `round`.
    return (fullness * 1e9 + 0.5) // 1
