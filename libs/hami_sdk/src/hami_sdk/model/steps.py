"""Long work as a generator, so that its caller can serve placements in between."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]  # The ledger may change at each yield.


class OutOfTime(Exception):
    """A caller throws this into steps that have had their time. They may catch it, and return what they have."""


def finish(steps: Steps[T]) -> T:
    """Runs all the steps at once, and returns their result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
