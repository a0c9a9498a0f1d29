"""Decides which containers must pause, and which must keep to their cores. The memory limit never depends on this."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.plugin.region import Signals

_JUST_LAUNCHED, _PAUSED = 2, -1  # These are values of `Signals.recent_kernel`.


class Contender(NamedTuple):
    """A container that has used its cards."""

    cards: frozenset[str]  # They come from its grant, so that it cannot name a card that it is not on.
    signals: Signals


class Feedback(NamedTuple):
    """The values to write into the `Signals` of a container's region."""

    switch: int
    recent_kernel: int


def decide(contenders: Sequence[Contender], active_since: float) -> list[Feedback]:
    """Returns each contender's feedback. A kernel launch since the Unix time `active_since` counts as activity."""
    active_priorities: dict[str, Counter[int]] = {}  # For each card, this counts the active containers by priority.
    for cards, signals in contenders:
        # The library sets `recent_kernel` only while it throttles, but it always sets `last_kernel`.
        is_active = _count_down(signals.recent_kernel) > 0 or signals.last_kernel >= active_since
        if is_active and signals.priority >= 0:
            for card in cards:
                active_priorities.setdefault(card, Counter())[signals.priority] += 1
    feedback = []
    for cards, signals in contenders:
        on_own_cards = [active_priorities[card] for card in cards if card in active_priorities]
        # A lower number is a higher priority.
        if any(min(counts) < signals.priority for counts in on_own_cards):
            feedback.append(Feedback(switch=1, recent_kernel=_PAUSED))
        else:
            is_contended = any(counts[signals.priority] > 1 for counts in on_own_cards)
            feedback.append(Feedback(switch=int(is_contended), recent_kernel=_count_down(signals.recent_kernel)))
    return feedback


def _count_down(recent_kernel: int) -> int:
    """Returns the value one interval later. The container may have written any number, so it is bounded first."""
    return max(min(recent_kernel, _JUST_LAUNCHED) - 1, 0)
