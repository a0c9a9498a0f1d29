"""The `least-waste` scorer."""

from collections.abc import Callable

import numpy as np

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.score.least_waste.distribution import lasting_requests
from hami_sdk.engine.score.scorer import Scorer, ScoringContext
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.contract.vendor import Vendor

# With this factor, scores weigh about as much against a vendor's bonus as those of the other policies do.
_SCORE_PER_CARD = 10


class LeastWaste(Scorer):
    """It ranks nodes and cards by the value that they lose to the pod. Without workload statistics it packs nodes."""

    prefers = "the one where the pod wastes least"

    def __init__(self, context: ScoringContext) -> None:
        super().__init__(context)
        self._models = context.workload.value_models() if context.workload else {}
        self._waste_on_card: dict[tuple[Vendor, int], Callable[[Card], float]] = {}
        for prefilter in context.prefilters:
            fit = prefilter.fit
            if model := self._models.get(fit.vendor.device_pool):
                self._waste_on_card[fit.vendor, fit.request.position] = model.waste_on_card(fit)

    def node_scores(self) -> Floats:
        ledger, pod_request, prefilters, workload = self.context
        if workload is None:
            return super().node_scores()
        lasting = lasting_requests(pod_request.requests)
        waste = np.zeros(len(ledger.by_row))
        for device_pool, model in self._models.items():
            own = [p for p in prefilters if p.fit.vendor.device_pool == device_pool and p.fit.request in lasting]
            waste += model.waste(own, pod_request.host)
        # Rounding makes sums tie that differ only by floating-point error.
        return (-_SCORE_PER_CARD * waste).round(5)

    @staticmethod
    def describe(score: float) -> str:
        return f"{-score / _SCORE_PER_CARD:z.2f} cards wasted"

    def card_key(self, fit: FitContext, card: Card) -> float:
        waste_on_card = self._waste_on_card.get((fit.vendor, fit.request.position))
        return waste_on_card(card) if waste_on_card else 0
