"""The runs of one study, and how they compare."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_cli.simulate.causes import Cause
from hami_cli.simulate.model import Fleet, Job
from hami_cli.simulate.outcome import Outcome
from hami_cli.simulate.teams import Team
from hami_sdk.explain.words import counted, listed

_ABOUT_EQUAL = 1.01


class Run(NamedTuple):
    """The outcome of one fleet under one policy."""

    fleet: Fleet
    policy: str
    departures: bool
    jobs: Sequence[Job]
    outcome: Outcome
    causes: Sequence[Cause]
    out_of_service: dict[str, str]  # It says, by node, why cards there do not count.
    teams: Sequence[Team] = ()

    @property
    def waits(self) -> dict[str, float]:
        """Returns how many seconds the placed pods waited."""
        waits = [wait for wait in self.outcome.waits if wait is not None] or [0]
        return {"mean": float(np.mean(waits)), "p95": float(np.percentile(waits, 95)), "max": max(waits)}

    @property
    def unplaced(self) -> int:
        return sum(cause.pods for cause in self.causes)

    @property
    def nothing_fits(self) -> bool:
        """True if pods were left out, and none of the others got a card."""
        return self.unplaced > 0 and not any(place and place[1] for place in self.outcome.places)


class Figures(NamedTuple):
    """What runs are compared by, as it is shown. Waits are in seconds, and infinite for a pod that never starts."""

    label: str
    cards: int
    unplaced: int
    allocated: float
    stranded: float
    mean_wait: float
    p95_wait: float
    longest_wait: float


def duration(seconds: float) -> str:
    if seconds == math.inf:
        return "forever"
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s" if seconds else "0 s"


class Study:
    """Every run, in the order of fleets and then of policies."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.departures = runs, runs[0].departures
        self.by_fleet: dict[str, list[int]] = {}  # The values are indexes of runs.
        for index, run in enumerate(runs):
            self.by_fleet.setdefault(run.fleet.name, []).append(index)

    @cached_property
    def figures(self) -> list[Figures]:
        """A pod that starts in no run is left out of the mean and the percentile, since it tells no two runs apart."""
        waits = np.array([_comparable_waits(run) for run in self.runs])
        starts_somewhere = np.isfinite(waits).any(axis=0)
        found = []
        for run, own in zip(self.runs, waits, strict=True):
            counted_waits = np.sort(own[starts_somewhere]) if starts_somewhere.any() else np.zeros(1)
            if run.nothing_fits:
                counted_waits = np.array([math.inf])
            mean, p95 = counted_waits.mean(), counted_waits[math.ceil(0.95 * len(counted_waits)) - 1]
            longest = math.inf if run.unplaced else counted_waits[-1]
            label = f"{run.fleet.name}, {run.policy}" if len(self.by_fleet) > 1 else run.policy
            percents = (round(run.outcome.allocated_percent, 2), round(run.outcome.stranded_percent, 2))
            found.append(Figures(label, run.outcome.cards, run.unplaced, *percents, round(mean, 1), p95, longest))
        return found

    def verdict(self) -> list[str]:
        """Returns sentences that say which policy and which fleet are best, and by how much."""
        if all(run.nothing_fits for run in self.runs):
            return ["Nothing fits: no pod that asks for a card is placed."]
        sentences, best_on_each_fleet = [], []
        for fleet, indexes in self.by_fleet.items():
            on_fleet = f"On {fleet}: " if len(self.by_fleet) > 1 else ""
            policies = _levelled([self.figures[i]._replace(label=self.runs[i].policy) for i in indexes])
            ranked = sorted(policies, key=self._by_policy)
            best_on_each_fleet.append(ranked[0]._replace(label=fleet))
            if all(self.runs[index].nothing_fits for index in indexes):
                sentences.append(f"{on_fleet}nothing fits.")
            elif len(ranked) > 1:
                sentences.append(on_fleet + self._compare_policies(ranked))
        if len(best_on_each_fleet) > 1:
            sentences[:0] = self._compare_fleets(_levelled(best_on_each_fleet))
        if len(self.runs) == 1:
            [run] = self.runs
            sentences.append(f"{len(run.jobs) - run.unplaced:,} of {counted(len(run.jobs), 'pod')} can be placed.")
        return sentences

    def _by_policy(self, each: Figures) -> tuple[float, ...]:
        """Where pods never leave, a policy could place more of them by taking only small ones, so cards count first."""
        if self.departures:
            return each.unplaced, each.mean_wait, -each.allocated, each.stranded
        return -each.allocated, each.unplaced, each.stranded

    def _compare_policies(self, ranked: Sequence[Figures]) -> str:
        best = [each.label for each in ranked if self._by_policy(each) == self._by_policy(ranked[0])]
        if len(best) == len(ranked):
            return f"{listed(best)} do equally well."
        runner_up = ranked[len(best)]
        differences = listed(
            [*self._waiting_differences(ranked[0], runner_up), *_card_differences(ranked[0], runner_up)]
        )
        return f"{listed(best)} {'is' if len(best) == 1 else 'are'} best. Against {runner_up.label}: {differences}."

    def _compare_fleets(self, fleets: Sequence[Figures]) -> list[str]:
        """A larger fleet has a smaller part allocated, so only the pods' fate counts. Of equals, the smallest wins."""

        def fate(each: Figures) -> tuple[float, float]:
            return each.unplaced, each.mean_wait if self.departures else 0

        best, *others = sorted(fleets, key=lambda each: (fate(each), each.cards))
        sentences = [f"The best fleet is {best.label}."]
        for other in others:
            if fate(other) != fate(best):
                sentences.append(f"Against {other.label}: {listed(list(self._waiting_differences(best, other)))}.")
            elif other.cards > best.cards:
                sentences.append(f"{other.label} does no better with {counted(other.cards - best.cards, 'more card')}.")
            else:
                sentences.append(f"{other.label} does as well.")
        return sentences

    def _waiting_differences(self, best: Figures, other: Figures) -> Iterator[str]:
        if gap := other.unplaced - best.unplaced:
            pods = counted(abs(gap), "fewer pod" if gap > 0 else "more pod")
            yield f"{pods} unplaced ({best.unplaced:,} against {other.unplaced:,})"
        if self.departures and best.mean_wait != other.mean_wait and math.inf not in (best.mean_wait, other.mean_wait):
            gap_seconds = other.mean_wait - best.mean_wait
            change = f"{duration(abs(gap_seconds))} {'shorter' if gap_seconds > 0 else 'longer'}"
            yield f"a mean wait {change} ({duration(best.mean_wait)} against {duration(other.mean_wait)})"
        elif self.departures and not gap and best.mean_wait != other.mean_wait:
            yield f"a mean wait of {duration(best.mean_wait)} against {duration(other.mean_wait)}"


def _levelled(runs: Sequence[Figures]) -> list[Figures]:
    """Gives each run whose mean wait is about the shortest just that wait, so that chance does not pick the winner."""
    shortest = min(each.mean_wait for each in runs)
    return [each._replace(mean_wait=shortest) if each.mean_wait <= shortest * _ABOUT_EQUAL else each for each in runs]


def _card_differences(best: Figures, other: Figures) -> Iterator[str]:
    for word, own, others in (
        ("allocated", best.allocated, other.allocated),
        ("stranded", best.stranded, other.stranded),
    ):
        if own != others:
            change = f"{abs(own - others):.2f} points {'more' if own > others else 'less'}"
            yield f"{change} {word} ({own:.2f}% against {others:.2f}%)"


def _comparable_waits(run: Run) -> NDArray[np.float64]:
    """Leaves out the pods of DaemonSets, so that every run has the same pods."""
    pairs = zip(run.jobs, run.outcome.waits, strict=True)
    return np.array([math.inf if wait is None else wait for job, wait in pairs if not job.template.on_every_node])
