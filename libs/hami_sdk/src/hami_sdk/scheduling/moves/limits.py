"""How many pods may be moved, and which workloads are left alone for now."""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from hami_sdk.engine.ledger.ledger import Ledger

DEFAULT_DEFRAG_AFTER = 60
DEFAULT_COOLING_OFF = 600
DEFAULT_MOVE_TIMEOUT = 600
MAX_MOVES_AT_ONCE, MAX_MOVES_PER_HOUR = 200, 2000  # With these, the stored record stays far below 1 MiB.
_CARDS_FOR_A_MOVE_AT_ONCE, _MIN_MOVES_AT_ONCE = 50, 5
_CARDS_FOR_A_MOVE_PER_HOUR, _MIN_MOVES_PER_HOUR = 4, 60
HOUR = 3600


class MoveLimits(NamedTuple):
    """The operator's settings. A limit that is None grows with the number of cards."""

    at_once: int | None = None
    per_hour: int | None = None
    cooling_off: float = DEFAULT_COOLING_OFF
    timeout: float = DEFAULT_MOVE_TIMEOUT


class PastMove(NamedTuple):
    """A move that has ended, after its pod was evicted."""

    ended: float
    workload: str
    cause: str
    has_failed: bool = False


class MoveHistory:
    """The moves that have ended lately, and what they leave of the limits."""

    def __init__(self, ledger: Ledger, limits: MoveLimits) -> None:
        self._ledger, self.limits = ledger, limits
        self.past: deque[PastMove] = deque(maxlen=MAX_MOVES_PER_HOUR)

    def note(self, move: PastMove) -> None:
        while self.past and self.past[0].ended < move.ended - max(HOUR, self.limits.cooling_off):
            self.past.popleft()
        self.past.append(move)

    def close(self, cause: str) -> None:
        """Call this once a whole plan is carried out. A further one for that cause is then like any other."""
        closed = (move._replace(cause="") if move.cause == cause else move for move in self.past)
        self.past = deque(closed, self.past.maxlen)

    @property
    def at_once(self) -> int:
        by_size = max(self._ledger.card_count // _CARDS_FOR_A_MOVE_AT_ONCE, _MIN_MOVES_AT_ONCE)
        return self.limits.at_once or min(by_size, MAX_MOVES_AT_ONCE)

    @property
    def per_hour(self) -> int:
        by_size = max(self._ledger.card_count // _CARDS_FOR_A_MOVE_PER_HOUR, _MIN_MOVES_PER_HOUR)
        return self.limits.per_hour or min(by_size, MAX_MOVES_PER_HOUR)

    def left_this_hour(self, now: float) -> int:
        return max(self.per_hour - sum(move.ended + HOUR > now for move in self.past), 0)

    def failed_lately(self, now: float) -> dict[str, str]:
        """Returns, by workload, why it is left alone."""
        failed = (move.workload for move in self.past if move.has_failed and move.ended > now - HOUR)
        return dict.fromkeys(failed, "a move of its workload failed within the last hour")

    def cooling_off(self, cause: str, now: float, under_way: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
        """Like `failed_lately`. `under_way` has the workload and the cause of each move that has not ended.

        Moves for the same cause do not count, or else a plan that was cut short could not be finished.
        """
        recent = [(move.workload, move.cause) for move in self.past if move.ended + self.limits.cooling_off > now]
        if self.limits.cooling_off:
            recent += under_way
        cooling = (workload for workload, its_cause in recent if its_cause != cause)
        return dict.fromkeys(cooling, "its workload is cooling off after another move") | self.failed_lately(now)

    def next_change(self, now: float) -> float:
        """Returns when the next cooling-off time ends, or the next move stops counting against the hour."""
        ends = (move.ended + seconds for move in self.past for seconds in (self.limits.cooling_off, HOUR))
        return min((end for end in ends if end > now), default=math.inf)
