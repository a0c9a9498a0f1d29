"""AMD's fit rules."""

from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.ledger.columns import Cards, Column, at_least
from hami_sdk.vendors.cards import Card, DeviceUsage


class AmdFit(FitContext):
    """It turns a percentage of cores into compute units. Quotas still count the percentage."""

    checks = (*checks.USABLE, *checks.AVAILABLE, *checks.ENOUGH)
    cache_by = CacheBy.FAILURE_COUNTS

    def cores_on(self, cards: Cards) -> Column:
        return at_least(cards.cores * self.quantities.cores // 100, 1)

    def quota_usage_on(self, cards: Cards) -> tuple[Column, Column]:
        return self.memory_on(cards), self.quantities.cores

    def usage_on(self, card: Card) -> DeviceUsage:
        return replace(super().usage_on(card), quota_cores=self.quantities.cores)
