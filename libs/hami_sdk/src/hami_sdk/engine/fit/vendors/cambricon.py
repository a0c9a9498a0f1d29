"""Cambricon's fit rules."""

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.ledger.columns import Cards, Column, each
from hami_sdk.engine.reasons import Reason


@check(Reason.TYPE_MISMATCH, eviction_helps=False, monotone=True, cacheable=True)
def unknown_model(cards: Cards, fit: FitContext) -> Column:
    """On a node with no `Model` label, a card may be of just the model that the pod excludes."""
    return fit.models is not None and each(cards.model, lambda model: model == fit.vendor.word)


class CambriconFit(FitContext):
    """It has the plain rules, and keeps a pod that selects models to nodes that name theirs."""

    checks = (*checks.USABLE, unknown_model, *checks.AVAILABLE, *checks.ENOUGH, *checks.EXCLUSIVITY)
    cache_by = CacheBy.FAILURE_COUNTS
