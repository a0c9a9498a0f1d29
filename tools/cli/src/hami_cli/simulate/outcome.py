"""The figures of one replay, and how they are kept."""

from array import array
from collections import Counter
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_cli.simulate.cluster import Cluster, Place
from hami_cli.simulate.inputs import capacity
from hami_sdk.engine.score.least_waste.stranded import allocated, in_service


class Sample(NamedTuple):
    """What is stranded at one moment. That is slow to work out, so it is not part of the timeline."""

    at: float  # These are the seconds since the first arrival or, without departures, the pods offered so far.
    stranded_percent: float


@dataclass
class Outcome:
    """The figures of one replay."""

    cards: int
    places: list[Place | None]  # There is one for each pod.
    waits: list[float | None]  # These are seconds, for each pod that was placed.
    evictions: int = 0
    moves: int | None = None  # They count as evictions too. It is None if pods may not be moved.
    cards_held: dict[int, float] = field(default_factory=dict)  # Each pod that is placed has its cards here.
    claim_card_seconds: dict[str, float] = field(default_factory=dict)  # See `NamedClaims.later_card_seconds`.
    losses: dict[int, list[float]] = field(default_factory=dict)  # An evicted pod has the card-seconds of each loss.
    timed: bool = False  # It is True if the figures are means over time, and not those of the end.
    allocated_percent: float = 0
    peak_allocated_percent: float = 0
    stranded_percent: float = 0
    samples: list[Sample] = field(default_factory=list)
    # Each change adds three numbers: the moment, the percentage that is allocated, and the pods that wait.
    timeline: MutableSequence[float] = field(default_factory=lambda: array("d"))
    last_arrival: float = 0  # This and the next are moments, as in a sample.
    last_start: float = 0
    # Each model has its number of cards, and how many of them are allocated at the end.
    models: dict[str, tuple[int, float]] = field(default_factory=dict)


class Recorder:
    """Follows what is allocated in a cluster, and writes it into an outcome."""

    def __init__(self, cluster: Cluster, pods: int) -> None:
        self._cluster = cluster
        self.outcome = Outcome(capacity(cluster.ledger), [None] * pods, [None] * pods)
        self.outcome.moves = 0 if cluster.moves else None
        self._on_node = {name: self._allocated_on(name) for name in cluster.ledger.nodes}
        self._allocated = self._peak = sum(self._on_node.values())
        self._card_seconds = 0.0

    def recount(self, node: str) -> None:
        before, self._on_node[node] = self._on_node[node], self._allocated_on(node)
        self._allocated += self._on_node[node] - before
        self._peak = max(self._peak, self._allocated)

    def pass_time(self, seconds: float) -> None:
        self._card_seconds += self._allocated * seconds

    def sample(self, at: float) -> None:
        stranded = sum(self._cluster.workload.stranded().values())
        self.outcome.samples.append(Sample(at, self._percent(stranded)))

    def record(self, at: float, waiting: int) -> None:
        self.outcome.timeline.extend((at, self._percent(self._allocated), waiting))

    def note_last_arrival(self, at: float, *, timed: bool) -> None:
        """With `timed`, the figures are the means until then."""
        outcome = self.outcome
        outcome.last_arrival, outcome.timed = at, timed
        earlier = [sample.stranded_percent for sample in outcome.samples]
        self.sample(at)
        self._note_models()
        outcome.allocated_percent = self._percent(self._card_seconds / at if timed else self._allocated)
        outcome.stranded_percent = sum(earlier) / len(earlier) if timed else outcome.samples[-1].stranded_percent

    def finish(self, at: float, waiting: int) -> Outcome:
        self.record(at, waiting)
        self.outcome.claim_card_seconds = dict(self._cluster.claims.later_card_seconds)
        self.outcome.peak_allocated_percent = self._percent(self._peak)
        return self.outcome

    def _allocated_on(self, name: str) -> float:
        pools = self._cluster.ledger.nodes[name].cards.values()
        return sum(allocated(card) for cards in pools for card in cards if card.usage_by_owner)

    def _percent(self, cards: float) -> float:
        return 100 * cards / self.outcome.cards

    def _note_models(self) -> None:
        cards, used = Counter[str](), dict[str, float]()
        for node in self._cluster.ledger.nodes.values():
            for card in (card for pool in node.cards.values() for card in pool if in_service(card)):
                model = card.model.strip("[]") or "unnamed"
                cards[model] += 1
                used[model] = used.get(model, 0) + allocated(card)
        self.outcome.models = {model: (count, used[model]) for model, count in cards.most_common()}
