"""The fit checks that vendors share. The table at the end groups them, and `PLAIN` is the default list.

A refused card is counted under the first check in its vendor's list that it fails.
"""

from hami_sdk.engine.fit.capacity import core_supply, memory_supply, slot_supply
from hami_sdk.engine.fit.check import capacity_check, check
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.columns import Cards, Column, among, each, negated
from hami_sdk.engine.reasons import Reason


@check(Reason.NOT_HEALTHY, eviction_helps=False, monotone=True, cacheable=True)
def unhealthy(cards: Cards, fit: FitContext) -> Column:
    return negated(cards.healthy)


@check(Reason.CORDONED, eviction_helps=False, monotone=True, cacheable=True)
def cordoned(cards: Cards, fit: FitContext) -> Column:
    return cards.cordoned


@check(Reason.HELD, eviction_helps=False, monotone=True, cacheable=True)
def held(cards: Cards, fit: FitContext) -> Column:
    return bool(fit.pod_request.held_cards) and among(cards.key, fit.pod_request.held_cards)


@check(Reason.QUEUE_LIMIT, cacheable=True)
def over_queue_limit(cards: Cards, fit: FitContext) -> Column:
    if fit.headroom is None or not (refused := fit.headroom.models_over_limit):
        return False
    return each(cards.model, lambda model: (fit.vendor.device_pool, model) in refused)


@check(Reason.TYPE_MISMATCH, eviction_helps=False, monotone=True, cacheable=True)
def wrong_model(cards: Cards, fit: FitContext) -> Column:
    if (models := fit.models) is None:
        return False

    def excluded(model: str) -> bool:
        name = model.upper()
        is_denied = any(word in name for word in models.denied)
        is_allowed = all(any(word in name for word in words) for words in models.allowed)
        return is_denied or not is_allowed

    return each(cards.model, excluded)


@check(Reason.ID_MISMATCH, eviction_helps=False, monotone=True, cacheable=True)
def wrong_id(cards: Cards, fit: FitContext) -> Column:
    if fit.ids is None:
        return False
    excluded = among(cards.id, fit.ids.denied)
    for allowed in fit.ids.allowed:
        excluded = excluded | negated(among(cards.id, allowed))
    return excluded


@check(Reason.EXCLUSIVE, monotone=True, cacheable=True)
def occupied(cards: Cards, fit: FitContext) -> Column:
    return cards.used_slots > 0


@check(Reason.EXCLUSIVE, monotone=True, cacheable=True)
def occupied_under_mutex(cards: Cards, fit: FitContext) -> Column:
    return fit.policy.mutex and occupied.fails(cards, fit)


@check(Reason.QUOTA, cacheable=True)
def over_quota(cards: Cards, fit: FitContext) -> Column:
    if fit.headroom is None:
        return False
    memory, cores = fit.quota_usage_on(cards)
    if fit.progress is not None:
        memory, cores = fit.progress.pod_quota_usage_with(cards.id, memory, cores)
    return fit.headroom.is_exceeded_by(memory, cores)


@check(Reason.EXCLUSIVE, monotone=True, cacheable=True)
def cannot_be_alone(cards: Cards, fit: FitContext) -> Column:
    return fit.exclusive and occupied.fails(cards, fit)


@check(Reason.CORES_EXHAUSTED, cacheable=True)
def no_cores_to_borrow(cards: Cards, fit: FitContext) -> Column:
    """A request for 0 cores runs on what others leave, so something must be left."""
    return fit.quantities.cores == 0 and (cards.used_cores == fit.core_budget_on(cards)) & (cards.used_cores > 0)


@check(Reason.EXCLUSIVE, cacheable=True)
def held_exclusively(cards: Cards, fit: FitContext) -> Column:
    """This matters only where cores are oversold. Elsewhere such a card has no cores left."""
    return cards.exclusive


@check(Reason.CUSTOM_RULE, cacheable=True, ties_containers=True)
def not_the_pods_card(cards: Cards, fit: FitContext) -> Column:
    """Some vendors' annotations can name only one card for the whole pod."""
    return fit.progress is not None and any(allocation.card_id != cards.id for allocation in fit.progress.earlier)


no_slot = capacity_check(Reason.NO_SLOT, slot_supply)
short_of_memory = capacity_check(Reason.MEMORY, memory_supply)
short_of_cores = capacity_check(Reason.CORES, core_supply)

USABLE = (unhealthy, cordoned, held, over_queue_limit)
AVAILABLE = (wrong_model, wrong_id, no_slot, occupied_under_mutex, over_quota)
ENOUGH = (short_of_memory, short_of_cores)
EXCLUSIVITY = (cannot_be_alone, no_cores_to_borrow, held_exclusively)
PLAIN = (*USABLE, *AVAILABLE, *ENOUGH, *EXCLUSIVITY)
