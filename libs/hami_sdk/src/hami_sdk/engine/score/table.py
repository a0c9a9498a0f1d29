"""Every scorer, by the name that policies use."""

from hami_sdk.engine.fit.context import CardKey, FitContext
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.card_orders import FewestShares, HighNuma, LowNuma
from hami_sdk.engine.score.fullness import Binpack, Spread
from hami_sdk.engine.score.least_waste.scorer import LeastWaste
from hami_sdk.engine.score.scorer import Scorer, ScoringContext
from hami_sdk.model.policy import BINPACK, FEWEST_SHARES, HIGH_NUMA, LEAST_WASTE, LOW_NUMA, SPREAD
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.pod_request import PodRequest

SCORERS: dict[str, type[Scorer]] = {
    BINPACK: Binpack,
    SPREAD: Spread,
    LEAST_WASTE: LeastWaste,
    HIGH_NUMA: HighNuma,
    LOW_NUMA: LowNuma,
    FEWEST_SHARES: FewestShares,
}


class PodScorers:
    """The scorers that one pod's policy names."""

    def __init__(self, context: ScoringContext) -> None:
        policy = context.pod_request.policy
        names = {policy.node_scorer, *policy.card_order, *policy.numa_bound_card_order}
        self._by_name = {name: SCORERS[name](context) for name in names}
        self.for_nodes = self._by_name[policy.node_scorer]

    def card_key(self, fit: FitContext, card: Card) -> list[float]:
        return [self._by_name[name].card_key(fit, card) for name in fit.card_order]


def plain_card_key(ledger: Ledger, pod_request: PodRequest) -> CardKey:
    """Returns the pod's order of cards without workload statistics, for callers that only ask whether it fits."""
    return PodScorers(ScoringContext(ledger, pod_request)).card_key
