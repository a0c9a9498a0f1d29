"""Plays arrivals and departures against a cluster, and keeps the figures."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_cli.simulate.cluster import Cluster, Place
from hami_cli.simulate.inputs import capacity
from hami_cli.simulate.model import Job, Template
from hami_sdk.engine.score.least_waste.stranded import allocated, in_service

_SAMPLES = 50
Queue = Template | str  # pods that are alike wait in line, and so do the members of a gang


class Sample(NamedTuple):
    at: float  # seconds since the first arrival; without departures, the pods offered so far
    allocated_percent: float
    stranded_percent: float
    waiting: int


@dataclass
class Outcome:
    cards: int
    places: list[Place | None]  # for each pod
    waits: list[float | None]  # seconds, for each pod that was placed
    evictions: int = 0
    timed: bool = False  # whether the figures are means over time, or those of the end
    allocated_percent: float = 0
    peak_allocated_percent: float = 0
    stranded_percent: float = 0
    samples: list[Sample] = field(default_factory=list)
    models: dict[str, tuple[int, float]] = field(default_factory=dict)  # cards, and how many are allocated at the end


class Replay:
    def __init__(self, cluster: Cluster, jobs: Sequence[Job], advance: Callable[[], None] = lambda: None) -> None:
        self._cluster, self._jobs, self._advance = cluster, jobs, advance
        self._outcome = Outcome(capacity(cluster.ledger), [None] * len(jobs), [None] * len(jobs))
        self._waiting: dict[Queue, deque[int]] = {}
        self._departures: list[tuple[float, int]] = []
        self._ends: dict[int, float] = {}  # of the pods that run
        self._running = Counter[str]()  # by gang
        self._freed: deque[str] = deque()  # nodes that the waiting pods have not seen since they gained room
        self._now = self._card_seconds = 0.0
        self._on_node = {name: self._allocated_on(name) for name in cluster.ledger.nodes}
        self._allocated = self._peak = sum(self._on_node.values())

    def without_departures(self) -> Outcome:
        """Offers each pod once, in order."""
        every = math.ceil(len(self._jobs) / _SAMPLES)
        for index in range(len(self._jobs)):
            if not index % every:
                self._sample(index)
            self._arrive(index)
        self._sample(len(self._jobs))
        self._note_models()
        return self._finish()

    def with_departures(self) -> Outcome:
        """A pod waits until it fits. The figures are means over the time in which pods arrive."""
        jobs, outcome = self._jobs, self._outcome
        order = sorted(range(len(jobs)), key=lambda index: jobs[index].arrival)
        start, end = jobs[order[0]].arrival, jobs[order[-1]].arrival
        self._now = start
        moments = deque(start + (end - start) * (i + 0.5) / _SAMPLES for i in range(_SAMPLES if end > start else 0))
        for index in order:
            while moments and moments[0] < jobs[index].arrival:
                self._run_until(moments.popleft())
                self._sample(self._now - start)
            self._run_until(jobs[index].arrival)
            self._arrive(index)
            self._retry()
        self._note_models()
        if end == start:
            self._sample(0)
        else:
            outcome.timed, outcome.allocated_percent = True, self._percent(self._card_seconds / (end - start))
            outcome.stranded_percent = sum(sample.stranded_percent for sample in outcome.samples) / _SAMPLES
        while self._waiting and self._departures:
            self._run_until(self._departures[0][0])
        return self._finish()

    def _finish(self) -> Outcome:
        outcome = self._outcome
        if not outcome.timed:
            _, outcome.allocated_percent, outcome.stranded_percent, _ = outcome.samples[-1]
        outcome.peak_allocated_percent = self._percent(self._peak)
        return outcome

    def _arrive(self, index: int) -> None:
        template = self._jobs[index].template
        if template.gang_size > 1:
            self._wait(index)
            while template.gang in self._waiting and self._offer(template.gang):
                pass
        elif not (template.refusal or self._try([index], 1)):
            self._wait(index)
        self._advance()

    def _wait(self, index: int) -> None:
        template = self._jobs[index].template
        self._waiting.setdefault(template.gang if template.gang_size > 1 else template, deque()).append(index)

    def _offer(self, queue: Queue, freed: str = "") -> bool:
        """Offers nodes to the first of a line, or to as many of a gang as it still needs."""
        line = self._waiting[queue]
        if isinstance(queue, Template):
            placed = self._try([line[0]], 1, freed) if self._cluster.might_fit(queue, freed) else []
        else:
            needed = self._jobs[line[0]].template.gang_size - self._running[queue]
            needed = max(min(needed, len(line)), 1) if self._running[queue] else needed
            placed = self._try(list(line), needed) if len(line) >= needed else []
        for index in placed:
            line.remove(index)
        if not line:
            del self._waiting[queue]
        return bool(placed)

    def _try(self, indexes: list[int], needed: int, freed: str = "") -> list[int]:
        places, victims = self._cluster.place({str(i): self._jobs[i].template for i in indexes}, needed, freed)
        for index in map(int, victims):  # its controller makes it again, and it starts over
            self._stop(index)
            self._outcome.places[index] = self._outcome.waits[index] = None
            self._outcome.evictions += 1
            self._wait(index)
        for index, place in zip(map(int, places), places.values(), strict=True):
            job = self._jobs[index]
            self._outcome.places[index], self._outcome.waits[index] = place, max(self._now - job.arrival, 0)
            self._ends[index] = self._now + job.duration
            self._running[job.template.gang] += 1
            if math.isfinite(job.duration):
                heapq.heappush(self._departures, (self._ends[index], index))
            self._recount(place[0])
        return list(map(int, places))

    def _stop(self, index: int) -> None:
        del self._ends[index]
        self._running[self._jobs[index].template.gang] -= 1
        if place := self._outcome.places[index]:
            self._recount(place[0])
            self._freed.append(place[0])

    def _run_until(self, time: float) -> None:
        while self._departures and self._departures[0][0] <= time:
            moment, index = heapq.heappop(self._departures)
            if self._ends.get(index) == moment:  # else it was evicted
                self._pass_time(moment)
                self._cluster.release(str(index))
                self._stop(index)
                self._retry()
        self._pass_time(time)

    def _retry(self) -> None:
        """In kube-scheduler's order: by priority, and then the longest waiting."""

        def turn(queue: Queue) -> tuple[int, float, int, Queue]:
            job = self._jobs[first := self._waiting[queue][0]]
            return -job.template.pod.spec.priority, job.arrival, first, queue

        while self._freed:
            freed, turns = self._freed.popleft(), sorted(map(turn, self._waiting))
            while turns:
                if self._offer(queue := heapq.heappop(turns)[-1], freed) and queue in self._waiting:
                    heapq.heappush(turns, turn(queue))

    def _pass_time(self, time: float) -> None:
        self._card_seconds += self._allocated * (time - self._now)
        self._now = time

    def _allocated_on(self, name: str) -> float:
        families = self._cluster.ledger.nodes[name].cards.values()
        return sum(allocated(card) for cards in families for card in cards if card.usage_by_owner)

    def _recount(self, node: str) -> None:
        before, self._on_node[node] = self._on_node[node], self._allocated_on(node)
        self._allocated += self._on_node[node] - before
        self._peak = max(self._peak, self._allocated)

    def _percent(self, cards: float) -> float:
        return 100 * cards / self._outcome.cards

    def _sample(self, at: float) -> None:
        stranded, waiting = sum(self._cluster.workload.stranded().values()), sum(map(len, self._waiting.values()))
        self._outcome.samples.append(Sample(at, self._percent(self._allocated), self._percent(stranded), waiting))

    def _note_models(self) -> None:
        cards, used = Counter[str](), dict[str, float]()
        for node in self._cluster.ledger.nodes.values():
            for card in (card for family in node.cards.values() for card in family if in_service(card)):
                model = card.model.strip("[]") or "unnamed"
                cards[model] += 1
                used[model] = used.get(model, 0) + allocated(card)
        self._outcome.models = {model: (count, used[model]) for model, count in cards.most_common()}
