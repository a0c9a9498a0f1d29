"""How each team fared. A team is a Queue, or a namespace that has none."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hami_cli.simulate.model import Job
from hami_cli.simulate.outcome import Outcome

_HOUR = 3600


class Team(NamedTuple):
    """The figures of one team in one run. An evicted pod starts over, and has waited until its last start."""

    name: str
    is_queue: bool
    pods: int
    unplaced: int
    mean_wait: float
    p95_wait: float
    longest_wait: float
    evictions: int
    card_hours: float  # This is the work of its pods that end.
    lost_card_hours: float

    @property
    def lost_percent(self) -> float:
        return lost_percent([self])


def lost_percent(teams: Sequence[Team]) -> float:
    """Returns the work that was lost, as a percentage of all that was done."""
    lost = sum(team.lost_card_hours for team in teams)
    return lost and 100 * lost / (lost + sum(team.card_hours for team in teams))


def teams_of(jobs: Sequence[Job], outcome: Outcome, queue_of: Callable[[str], str]) -> list[Team]:
    indexes: defaultdict[tuple[str, bool], list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        namespace = job.template.pod.metadata.namespace
        indexes[queue_of(namespace) or namespace, bool(queue_of(namespace))].append(index)
    teams = []
    for (name, is_queue), own in sorted(indexes.items()):
        waits = [wait for index in own if (wait := outcome.waits[index]) is not None]
        unplaced, waits = len(own) - len(waits), waits or [0]
        ending = (index for index in own if math.isfinite(jobs[index].duration))
        done = sum(outcome.cards_held.get(index, 0) * jobs[index].duration for index in ending)
        namespaces = {jobs[index].template.pod.metadata.namespace for index in own}
        done += sum(outcome.claim_card_seconds.get(namespace, 0) for namespace in sorted(namespaces))
        losses = [loss for index in own for loss in outcome.losses.get(index, ())]
        figures = float(np.mean(waits)), float(np.percentile(waits, 95)), max(waits)
        teams.append(Team(name, is_queue, len(own), unplaced, *figures, len(losses), done / _HOUR, sum(losses) / _HOUR))
    return teams
