"""Bookings for a plan that takes many steps to make."""

import itertools
from collections.abc import Callable
from typing import Self

from hami_sdk.engine.ledger.charge import NO_BOOKING, Booking
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.steps import Steps, T, only_while

_numbers = itertools.count()


class Draft:
    """Unlike a `Transaction`, a draft stays open between steps, so other pods and plans see its room as taken.

    It books under owners of its own, and so never touches what a real pod holds. Leaving the block releases what is
    left in one go; `discard` does that in steps.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._prefix = ledger, f"draft {next(_numbers)} of "
        self._uids: set[str] = set()
        self.most_booked = 0
        self.has_had_rivals = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for uid in list(self._uids):
            self.release(uid)

    def book(self, uid: str, booking: Booking) -> None:
        self._ledger.write(self._prefix + uid, booking)
        self._uids.add(uid)
        self._ledger.drafted.add(self._prefix + uid)
        self.most_booked = max(self.most_booked, len(self._uids))

    def release(self, uid: str) -> None:
        self._ledger.write(self._prefix + uid, NO_BOOKING)
        self._uids.discard(uid)
        self._ledger.drafted.discard(self._prefix + uid)

    def while_wanted(self, is_wanted: Callable[[], bool], steps: Steps[T]) -> Steps[T | None]:
        """Like `only_while`. It also notes whether another draft was there at any step, and so perhaps in the way."""

        def before_each_step() -> bool:
            self.has_had_rivals |= len(self._ledger.drafted) > len(self._uids)
            return is_wanted()

        return only_while(before_each_step, steps)

    def discard(self) -> Steps[None]:
        for uid in sorted(self._uids):
            self.release(uid)
            yield
