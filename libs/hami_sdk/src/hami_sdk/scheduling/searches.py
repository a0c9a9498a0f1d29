"""Searches that are too long for one filter call. They go on between calls, a slice at a time."""

from collections import Counter, deque
from collections.abc import Callable

from hami_sdk.model.steps import Finished, Steps, T, run_until, time_limit

LARGE_GANGS = "large gangs"  # They share this lane, because two that were planned at once could each take a part.
_SECONDS_IN_A_CALL = 0.008
_SECONDS_IN_A_SLICE = 0.002


class Searches:
    """Each search has a key, and waits in a *lane*. The lanes take turns, and each runs its searches in order."""

    def __init__(self, cpu_time: Callable[[], float]) -> None:
        self.cpu_time = cpu_time
        self._lanes: dict[str, deque[tuple[str, Steps[None]]]] = {}
        self._keys: Counter[str] = Counter()
        self.now = 0.0  # Steps read the time here, because theirs may come long after the call that started them.
        self.slices = 0  # This counts the slices, so a search can tell whether anything else ran between its steps.
        self.on_unfinished: list[Callable[[], None]] = []  # These are told when `resume` has work to do.

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __len__(self) -> int:
        return len(self._keys)

    def run_briefly(self, steps: Steps[T]) -> Finished[T] | None:
        """Runs the steps for as long as a call may take. Returns None if some are left."""
        return run_until(time_limit(self.cpu_time, _SECONDS_IN_A_CALL), steps)

    def start(self, key: str, lane: str, steps: Steps[None], now: float) -> None:
        """Begins at once if the lane is free."""
        self.now = now
        if lane in self._lanes or not self.run_briefly(steps):
            self.add(key, lane, steps)

    def add(self, key: str, lane: str, steps: Steps[None]) -> None:
        """Leaves all the steps to `resume`."""
        self._keys[key] += 1
        self._lanes.setdefault(lane, deque()).append((key, steps))
        for listener in self.on_unfinished:
            listener()

    def resume(self, now: float) -> None:
        """Runs one slice of the lane whose turn it is."""
        self.now, self.slices = now, self.slices + 1
        lane = next(iter(self._lanes))
        searches = self._lanes[lane] = self._lanes.pop(lane)
        key, steps = searches[0]
        is_over = True  # A search that raises is over too.
        try:
            is_over = run_until(time_limit(self.cpu_time, _SECONDS_IN_A_SLICE), steps) is not None
        finally:
            if is_over:
                self._keys[key] -= 1
                if not self._keys[key]:
                    del self._keys[key]
                searches.popleft()
                if not searches:
                    del self._lanes[lane]
