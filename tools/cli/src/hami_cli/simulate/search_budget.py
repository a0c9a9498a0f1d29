"""Limits a replay's searches for moves and for victims, so that their cost does not grow with the waiting pods.

The filter limits them too, by resting after a search that finds nothing. Processor time would make a replay differ from
run to run, so here the unit is one step of a search.
"""

from typing import TypeVar

from hami_sdk.model.steps import Steps

T = TypeVar("T")
_MAX_WAITING_WITHOUT_LIMIT = 500
_STEPS_FOR_EACH_CHANGE = 20
_MAX_STEPS_SAVED = 50_000
_LOOKS_AS_DEAR_AS_A_STEP = 20


class SearchBudget:
    """Each arrival and each departure adds to it. A round of searches begins only while some is left."""

    def __init__(self) -> None:
        self._steps_left: float = _MAX_STEPS_SAVED

    @property
    def is_spent(self) -> bool:
        return self._steps_left <= 0

    def earn(self, *, waiting: int, ending: int) -> None:
        """It is refilled unless very many pods wait, and also once no departure is left to add to it."""
        if waiting > _MAX_WAITING_WITHOUT_LIMIT and ending:
            self._steps_left = min(self._steps_left + _STEPS_FOR_EACH_CHANGE, _MAX_STEPS_SAVED)
        else:
            self._steps_left = _MAX_STEPS_SAVED

    def note_steps(self, count: float) -> None:
        self._steps_left -= count

    def note_looks(self, count: int) -> None:
        """A look is what it takes to pass over one waiting group or request."""
        self.note_steps(count / _LOOKS_AS_DEAR_AS_A_STEP)

    def search(self, steps: Steps[T]) -> T:
        """Runs all the steps, whatever is left, and returns their result."""
        try:
            while True:
                next(steps)
                self.note_steps(1)
        except StopIteration as end:
            result: T = end.value
            return result
