"""Enflame DRS's fit rules."""

from functools import lru_cache

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.ledger.columns import Cards, Column, each
from hami_sdk.engine.reasons import Reason
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.enflame import DrsRequest


@check(Reason.MODE, eviction_helps=False, cacheable=True)
def no_such_profile(cards: Cards, fit: "DrsFit") -> Column:
    return fit.slots_on(cards) == 0


class DrsFit(FitContext):
    """It rounds a request up to one of the card's profiles."""

    checks = (no_such_profile, *checks.USABLE, *checks.AVAILABLE, *checks.ENOUGH, checks.not_the_pods_card)
    cache_by = CacheBy.FAILURE_COUNTS

    def _prepare(self) -> None:
        assert isinstance(self.quantities.detail, DrsRequest)
        self.profile = lru_cache(self.quantities.detail.profile)

    def slots_on(self, cards: Cards) -> Column:
        return each(cards.state, lambda profiles: self.profile(profiles).slices)

    def memory_on(self, cards: Cards) -> Column:
        return each(cards.state, lambda profiles: self.profile(profiles).gigabytes * 1024)

    def cores_on(self, cards: Cards) -> Column:
        return each(cards.state, lambda profiles: self.profile(profiles).cores)

    def usage_on(self, card: Card) -> DeviceUsage:
        return DeviceUsage(self.slots_on(card), self.memory_on(card), self.cores_on(card), self.cores_on(card))
