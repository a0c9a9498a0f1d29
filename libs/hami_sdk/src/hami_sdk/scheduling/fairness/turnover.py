"""How fast cards come free without any eviction."""

from collections import deque
from collections.abc import Iterable, Mapping

from hami_sdk.engine.ledger.holdings import CardModel, Parts

_WINDOW = 30  # These are seconds.


class Turnover:
    """Remembers the pods that have lately ended by themselves."""

    def __init__(self) -> None:
        self._ended: deque[tuple[float, Mapping[CardModel, int]]] = deque()
        self._total = Parts()

    def note_end(self, parts: Mapping[CardModel, int], unix_now: float) -> None:
        self._forget_before(unix_now - _WINDOW)
        self._ended.append((unix_now, parts))
        self._total.update(parts)

    def parts_per_second(self, models: Iterable[CardModel], unix_now: float) -> float:
        self._forget_before(unix_now - _WINDOW)
        return sum(self._total[model] for model in models) / _WINDOW

    def _forget_before(self, moment: float) -> None:
        while self._ended and self._ended[0][0] < moment:
            self._total.subtract(self._ended.popleft()[1])
