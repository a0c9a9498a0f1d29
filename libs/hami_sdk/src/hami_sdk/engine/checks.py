"""The fit checks that vendors share. Each says which cards *fail*, of one card or of a whole table.

A check that does not concern the request returns plain False, and costs nothing. A card counts under the first check
of its vendor's list that it fails.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from hami_sdk.engine.columns import Cards, Column, among, each, negated
from hami_sdk.engine.reasons import Reason

if TYPE_CHECKING:
    from hami_sdk.engine.ask import Ask

Test = Callable[[Cards, Any], Column]  # the second argument is the vendor's own kind of Ask


class Check(NamedTuple):
    reason: Reason
    fails: Test


def check(reason: Reason) -> Callable[[Test], Check]:
    return lambda fails: Check(reason, fails)


@check(Reason.NOT_HEALTHY)
def unhealthy(cards: Cards, ask: "Ask") -> Column:
    return negated(cards.healthy)


@check(Reason.CORDONED)
def cordoned(cards: Cards, ask: "Ask") -> Column:
    return cards.cordoned


@check(Reason.TYPE_MISMATCH)
def wrong_model(cards: Cards, ask: "Ask") -> Column:
    if (models := ask.models) is None:
        return False

    def excluded(model: str) -> bool:
        listed = model.upper().__contains__
        return any(map(listed, models.denied)) or not all(any(map(listed, words)) for words in models.allowed)

    return each(cards.model, excluded)


@check(Reason.ID_MISMATCH)
def wrong_id(cards: Cards, ask: "Ask") -> Column:
    if ask.ids is None:
        return False
    excluded = among(cards.id, ask.ids.denied)
    for allowed in ask.ids.allowed:
        excluded = excluded | negated(among(cards.id, allowed))
    return excluded


@check(Reason.NO_SLOT)
def no_slot(cards: Cards, ask: "Ask") -> Column:
    return cards.slots - cards.used_slots < ask.slots_on(cards)


@check(Reason.EXCLUSIVE)
def occupied(cards: Cards, ask: "Ask") -> Column:
    return cards.used_slots > 0


@check(Reason.EXCLUSIVE)
def occupied_under_mutex(cards: Cards, ask: "Ask") -> Column:
    return ask.policy.mutex and occupied.fails(cards, ask)


@check(Reason.QUOTA)
def over_quota(cards: Cards, ask: "Ask") -> Column:
    if ask.room is None:
        return False
    memory, cores = ask.bill_on(cards)
    if ask.walk is not None:
        memory, cores = ask.walk.pods_bill_with(cards.id, memory, cores)
    return (memory > ask.room.memory) | (cores > ask.room.cores)


@check(Reason.MEMORY)
def short_of_memory(cards: Cards, ask: "Ask") -> Column:
    return cards.memory - cards.used_memory < ask.memory_on(cards)


@check(Reason.CORES)
def short_of_cores(cards: Cards, ask: "Ask") -> Column:
    return ask.core_budget_on(cards) - cards.used_cores < ask.cores_on(cards)


@check(Reason.EXCLUSIVE)
def cannot_be_alone(cards: Cards, ask: "Ask") -> Column:
    return ask.exclusive and occupied.fails(cards, ask)


@check(Reason.CORES_EXHAUSTED)
def no_cores_to_borrow(cards: Cards, ask: "Ask") -> Column:
    """A request for 0 cores runs on what others leave, so something must be left."""
    return ask.amounts.cores == 0 and (cards.used_cores == ask.core_budget_on(cards)) & (cards.used_cores > 0)


@check(Reason.EXCLUSIVE)
def held_exclusively(cards: Cards, ask: "Ask") -> Column:
    """Only matters where cores are oversold: elsewhere such a card has none left."""
    return cards.exclusive


@check(Reason.CUSTOM_RULE)
def not_the_pods_card(cards: Cards, ask: "Ask") -> Column:
    """For vendors whose annotations can name only one card for the whole pod."""
    return ask.walk is not None and any(pick.card_id != cards.id for pick in ask.walk.earlier)


USABLE = (unhealthy, cordoned)
AVAILABLE = (wrong_model, wrong_id, no_slot, occupied_under_mutex, over_quota)
ENOUGH = (short_of_memory, short_of_cores)
EXCLUSIVITY = (cannot_be_alone, no_cores_to_borrow, held_exclusively)
PLAIN = (*USABLE, *AVAILABLE, *ENOUGH, *EXCLUSIVITY)
