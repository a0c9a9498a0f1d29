"""The contract of a fit check."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from hami_sdk.engine.fit.capacity import Supply, is_short
from hami_sdk.engine.ledger.columns import Cards, Column
from hami_sdk.engine.reasons import Reason

Predicate = Callable[[Cards, Any], Column]  # The second argument is the vendor's own kind of `FitContext`.


class Check(Struct, frozen=True):
    """One rule that a card must pass. The defaults of the flags are the safe ones."""

    reason: Reason
    # It says which cards fail, of one card or of a whole table. If the rule does not concern the request, it returns
    # plain False, which costs nothing.
    fails: Predicate
    # False means that the card would fail even if it were idle, so explanations do not offer it as close to fitting.
    eviction_helps: bool = True
    # True promises that less usage never makes a card fail, and that of its usage the check reads only the totals.
    # Preemption works out its lower bounds from such checks.
    monotone: bool = False
    # True promises that the check keeps the contract in `engine.outcome_cache`.
    cacheable: bool = False
    # True means that it can refuse a card because of the cards that the pod's init containers got.
    ties_containers: bool = False
    # It is set if the check compares a free amount with a needed one, which lets the prefilter add containers up.
    supply: Supply | None = None


def check(
    reason: Reason,
    *,
    eviction_helps: bool = True,
    monotone: bool = False,
    cacheable: bool = False,
    ties_containers: bool = False,
) -> Callable[[Predicate], Check]:
    """Makes a `Check` of the decorated function."""
    return lambda fails: Check(reason, fails, eviction_helps, monotone, cacheable, ties_containers)


def capacity_check(reason: Reason, supply: Supply) -> Check:
    """Returns a check that fails the cards which have too little of something free."""

    def lacks_capacity(cards: Cards, fit: Any) -> Column:
        free, needed = supply(cards, fit)
        return is_short(free, needed)

    return Check(reason, lacks_capacity, monotone=True, cacheable=True, supply=supply)
