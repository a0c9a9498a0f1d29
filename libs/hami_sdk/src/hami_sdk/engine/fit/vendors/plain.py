"""Fit rules that only choose among the shared checks."""

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.context import CacheBy, FitContext


class PlainFit(FitContext):
    """It takes the best cards that have enough slots, memory and cores. Vendors get it by default."""

    checks = checks.PLAIN
    cache_by = CacheBy.FAILURE_COUNTS


class SlotsOnlyFit(FitContext):
    """It checks neither memory nor cores."""

    checks = (*checks.USABLE, *checks.AVAILABLE)
    cache_by = CacheBy.FAILURE_COUNTS


class IdleCardFit(FitContext):
    """It takes any usable card that nobody holds."""

    checks = (*checks.USABLE, checks.occupied)
    cache_by = CacheBy.FAILURE_COUNTS


class OneCardFit(FitContext):
    """It keeps all of a pod's containers on one card."""

    checks = (*checks.PLAIN, checks.not_the_pods_card)
    cache_by = CacheBy.FAILURE_COUNTS
