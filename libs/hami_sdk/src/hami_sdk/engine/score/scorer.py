"""The contract of a scorer."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.engine.ledger.ledger import MAX_FULLNESS, Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.pod_request import PodRequest


class ScoringContext(NamedTuple):
    """What scorers may read while one pod is placed."""

    ledger: Ledger
    pod_request: PodRequest
    prefilters: Sequence[PreFilter] = ()
    workload: WorkloadStats | None = None  # It is None where any node that fits will do.


class Scorer:
    """One preference among nodes, among cards, or both. An instance serves one pod, and changes nothing."""

    prefers = ""  # This completes "<policy> prefers ..." in an explanation.
    prefers_low_scores = False

    def __init__(self, context: ScoringContext) -> None:
        self.context = context

    def node_scores(self) -> Floats:
        """Returns a score for every row of the ledger. Events show it. By default it is how full the node is."""
        return self.context.ledger.fullness

    @staticmethod
    def describe(score: float) -> str:
        """Puts a node's score in words, for an explanation."""
        return f"{score / MAX_FULLNESS:.0%} booked"

    def card_key(self, fit: FitContext, card: Card) -> float:
        """Of a node's cards, the one with the lowest key is tried first."""
        return 0
