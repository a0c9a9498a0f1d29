"""Priority and contention: who must pause, and who must keep to their cores. The memory limit never depends on it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.plugin.region import Signals


class Contender(NamedTuple):
    """A container that has used its cards."""

    cards: frozenset[str]  # from its grant, so that no container can claim a card that it is not on
    signals: Signals


class Feedback(NamedTuple):
    """The values to write into the `Signals` of a container's region."""

    switch: int
    recent_kernel: int


def decide(contenders: Sequence[Contender], active_since: float) -> list[Feedback]:
    """One step. `active_since` is the Unix time after which a kernel launch counts as activity."""
    recents = [min(c.signals.recent_kernel, 2) - (c.signals.recent_kernel > 0) for c in contenders]
    active: dict[str, Counter[int]] = {}
    for (cards, signals), recent in zip(contenders, recents, strict=True):
        # The library marks a recent kernel only while it throttles, but always stamps the time.
        if signals.priority >= 0 and (recent > 0 or signals.last_kernel >= active_since):
            for card in cards:
                active.setdefault(card, Counter())[signals.priority] += 1
    feedback = []
    for (cards, signals), recent in zip(contenders, recents, strict=True):
        priorities = [active[card] for card in cards if card in active]
        outranked = any(min(counts) < signals.priority for counts in priorities)
        contended = any(counts[signals.priority] > 1 for counts in priorities)
        feedback.append(Feedback(int(outranked or contended), -1 if outranked else max(recent, 0)))
    return feedback
