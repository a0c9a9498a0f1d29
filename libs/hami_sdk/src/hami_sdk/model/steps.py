"""Long work as a generator, so that its caller can serve placements in between."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Generic, NamedTuple, TypeVar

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


class Finished(NamedTuple, Generic[T]):
    """The result of steps that have all been run."""

    result: T


def run_until(is_out_of_time: Callable[[], bool], steps: Steps[T]) -> Finished[T] | None:
    """Runs at least one step. Returns None if some are left, which a later call can run."""
    try:
        next(steps)
        while not is_out_of_time():
            next(steps)
    except StopIteration as end:
        return Finished(end.value)
    return None


def run_one(steps: Steps[T]) -> Finished[T] | None:
    """Returns None if that was not the last step."""
    return run_until(lambda: True, steps)


def only_while(is_wanted: Callable[[], bool], steps: Steps[T]) -> Steps[T | None]:
    """Gives up, with the result None, as soon as the answer is no longer wanted."""
    with closing(steps):
        while is_wanted():
            if finished := run_one(steps):
                return finished.result
            yield
    return None


def time_limit(clock: Callable[[], float], seconds: float) -> Callable[[], bool]:
    """Returns a function that says whether that many seconds have passed."""
    deadline = clock() + seconds
    return lambda: clock() > deadline


def stopped_clock() -> float:
    """With this clock, no time limit is ever reached."""
    return 0
