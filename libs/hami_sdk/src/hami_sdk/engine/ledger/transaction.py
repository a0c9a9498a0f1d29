"""The one way to try changes to the ledger and take them back.

    with Transaction(ledger) as transaction:
        transaction.release(victim)
        transaction.book(pod, booking)
        if it_is_worth_it:
            transaction.commit()

Each change takes effect at once, so the engine sees it. Leaving the block, also by an exception, rolls back whatever
was not committed, and `Ledger.generation` is then as it was. Transactions may nest. One must not stay open across an
`await` or a `yield`, because others would see its changes. A plan that takes many steps uses a `Draft`.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Self

from hami_sdk.engine.ledger.charge import NO_BOOKING, Booking, usage_by_card
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.objects import QuotaSpec


class Transaction:
    """A log of changes to cards, quotas and hosts, like KAI-Scheduler's `Statement`."""

    __slots__ = ("_can_commit", "_ledger", "_made_room", "_undo")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._undo: list[Callable[[], object]] = []
        self._made_room = False
        self._can_commit = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._undo:
            self._undo.pop()()

    def book(self, owner: str, booking: Booking) -> None:
        """Replaces what the owner holds."""
        self._undo.append(partial(self._ledger.write, owner, self._ledger.booking_of(owner)))
        self._made_room |= self._ledger.write(owner, booking)

    def release(self, owner: str) -> None:
        self.book(owner, NO_BOOKING)

    def commit(self) -> None:
        """Keeps the changes made so far."""
        if not self._can_commit:
            raise RuntimeError("a transaction with partial changes can only be rolled back")
        if self._made_room:
            self._ledger.advance_generation()
        self._undo.clear()
        self._made_room = False

    # The changes below are partial: they change only what look-ups of quotas and limits see. They cannot be committed.

    def leave_out(self, owners: Collection[str], node: str, namespace: str) -> None:
        """Stops counting those owners against whatever a pod of that namespace needs on that node."""
        for owner in self._ledger.charges_on.get(node, {}).keys() & owners:
            self.release(owner)
        self.remove_from_quotas(namespace, owners)
        self.remove_from_queues(owners)

    def remove_from_quotas(self, namespace: str, owners: Iterable[str]) -> None:
        """Stops counting those owners against one namespace's quotas."""
        quotas = self._ledger.quotas
        if namespace not in quotas.specs:
            return
        for charge in map(self._ledger.charges.get, owners):
            if charge is not None and charge.scope.namespace == namespace:
                usages = usage_by_card(charge.allocations)
                quotas.count(charge, usages, -1)
                self._log_partial(partial(quotas.count, charge, usages, 1))

    def remove_from_queues(self, owners: Iterable[str]) -> None:
        """Stops counting those owners against the limits of their queues."""
        ledger = self._ledger
        for owner in owners:
            if charge := ledger.charges.get(owner):
                parts = ledger.parts_held(owner).items()
                ledger.holdings.add(charge.scope.namespace, parts, -1)
                self._log_partial(partial(ledger.holdings.add, charge.scope.namespace, parts, 1))

    def replace_quotas(self, namespace: str, replacements: dict[str, QuotaSpec]) -> None:
        """Gives a namespace that has quotas these instead. With none, it may take any amount."""
        specs = self._ledger.quotas.specs
        if namespace in specs:
            self._log_partial(partial(specs.update, {namespace: specs[namespace]}))
            specs[namespace] = replacements

    def _log_partial(self, undo: Callable[[], object]) -> None:
        self._can_commit = False
        self._undo.append(undo)
