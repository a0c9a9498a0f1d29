"""Reads from Prometheus what each pod has booked and used within a period.

It does not use `increase`, which guesses at a series' ends and misses what no scrape saw. A counter of bookings says
from when to when its pod held how many cards, so the part that falls into a period is exact.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from hami_cli.history.periods import Period, now
from hami_cli.history.prometheus import Prometheus, with_exported
from hami_sdk.model.errors import HamiError
from hami_sdk.wire import usage_metrics as names

_SECONDS_IN_A_QUERY = 86400  # A longer period is read in parts, so that no query runs into Prometheus' limits.
_SECONDS_AROUND = 3600  # The samples next to a period tell what a counter was at its ends.
_MAX_STEPS_OF_COVERAGE, _MIN_SECONDS_IN_A_STEP = 2000, 300
_BOOKING_LABELS = ("team", "namespace", "workload", "model", "pod_uid", "claim_uid", "cards", "since")
_USE_LABELS = ("pod_uid", "since")
Ranges = dict[tuple[str, ...], tuple[float, float]]  # Each series has its lowest and its highest value.


class Entry(NamedTuple):
    """What one pod has booked of one model, under one team."""

    team: str
    namespace: str
    workload: str
    model: str
    booked_hours: float
    used_hours: float | None = None  # It is None if the pod was not measured.


class CardHours(NamedTuple):
    """All of a period's entries."""

    entries: list[Entry]
    gaps: list[Period]  # Prometheus has nothing from the filter for these.


class _Span(NamedTuple):
    """A series of bookings was first and last scraped at these times."""

    first: float
    last: float
    since: float
    cards: float
    entry: Entry


class _Stretch(NamedTuple):
    """A time within the period in which one series counts for a pod."""

    start: float
    end: float
    pod_uid: str
    span: _Span


async def read_card_hours(prometheus: Prometheus, period: Period) -> CardHours:
    with_later = Period(period.start, min(period.end + _SECONDS_AROUND, now()))
    covered = await _covered_parts(prometheus, with_later)
    if not covered:
        raise HamiError(
            f"Prometheus has no {names.ACCOUNTED_PODS} in that period: does it scrape the scheduler filter, and keep "
            "samples that long?"
        )
    known = Period(covered[0].start, covered[-1].end)
    bookings, uses, earlier_uses = await asyncio.gather(
        _ranges(prometheus, names.BOOKED, _BOOKING_LABELS, known),
        _ranges(prometheus, names.USED, _USE_LABELS, Period(known.start, min(known.end, period.end))),
        _ranges(prometheus, names.USED, _USE_LABELS, Period(period.start - _SECONDS_AROUND, period.start)),
    )
    used_hours = _used_hours(uses, earlier_uses, period)
    entries: list[Entry] = []
    for uid, own in _booked_hours(bookings, period).items():
        booked, used = sum(entry.booked_hours for entry in own), used_hours.get(uid)
        entries += (e if used is None else e._replace(used_hours=used * e.booked_hours / booked) for e in own)
    edges = [period.start, *(min(edge, period.end) for part in covered for edge in part), period.end]
    gaps = [Period(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
    return CardHours(entries, gaps)


async def _covered_parts(prometheus: Prometheus, period: Period) -> list[Period]:
    length = period.end - period.start
    step = max(math.ceil(length / _MAX_STEPS_OF_COVERAGE), _MIN_SECONDS_IN_A_STEP)
    first = period.end - step * ((length - 1) // step)
    query = f"count(count_over_time({prometheus.select(names.ACCOUNTED_PODS)}[{step}s]))"
    parts: list[Period] = []
    for series in await prometheus.over(first, period.end, step, query):
        for time, _ in series.values:
            start = parts.pop().start if parts and parts[-1].end == time - step else int(time) - step
            parts.append(Period(max(start, period.start), int(time)))
    return parts


async def _ranges(prometheus: Prometheus, metric: str, labels: Sequence[str], period: Period) -> Ranges:
    """Replicas, and jobs that scrape the same target, give the same series several times. Each counts once."""
    ranges: Ranges = {}

    def query(function: str, seconds: int) -> str:
        return (
            f"{function} by ({with_exported(*labels)}) ({function}_over_time({prometheus.select(metric)}[{seconds}s]))"
        )

    async def read(function: str, start: int) -> None:
        end = min(start + _SECONDS_IN_A_QUERY, period.end)
        for series in await prometheus.at(end, query(function, end - start)):
            key, value = tuple(map(series.label, labels)), series.value[1]
            lowest, highest = ranges.get(key, (value, value))
            ranges[key] = min(lowest, value), max(highest, value)

    starts = range(period.start, period.end, _SECONDS_IN_A_QUERY)
    await asyncio.gather(*(read(function, start) for start in starts for function in ("min", "max")))
    return ranges


def _used_hours(uses: Ranges, earlier_uses: Ranges, period: Period) -> dict[str, float]:
    """Each run of an agent has a series of its own, which starts at 0."""
    hours: defaultdict[str, float] = defaultdict(float)
    for (uid, since), (lowest, highest) in uses.items():
        _, at_the_start = earlier_uses.get((uid, since), (0, 0 if int(since) >= period.start else lowest))
        hours[uid] += (highest - at_the_start) / 3600
    return hours


def _booked_hours(bookings: Ranges, period: Period) -> dict[str, list[Entry]]:
    """Returns each pod's entries, by its UID."""
    spans: defaultdict[tuple[str, str, str], list[_Span]] = defaultdict(list)
    for (team, namespace, workload, model, pod_uid, claim_uid, cards, since), values in bookings.items():
        first, last = (int(since) + card_seconds / float(cards) for card_seconds in values)
        entry = Entry(team, namespace, workload, model, 0)
        spans[pod_uid, claim_uid, model].append(_Span(first, last, int(since), float(cards), entry))
    by_holder: defaultdict[tuple[str, str], list[_Stretch]] = defaultdict(list)
    for (pod_uid, claim_uid, model), own in spans.items():
        for start, end, span in _in_turn(own):
            stretch = _Stretch(max(start, period.start), min(end, period.end), pod_uid, span)
            if stretch.start < stretch.end:
                by_holder[claim_uid or pod_uid, model].append(stretch)
    entries = defaultdict(list)
    for stretches in by_holder.values():
        for (_, _, pod_uid, span), seconds in zip(stretches, _divided_seconds(stretches), strict=True):
            entries[pod_uid].append(span.entry._replace(booked_hours=span.cards * seconds / 3600))
    return entries


def _divided_seconds(stretches: Sequence[_Stretch]) -> list[float]:
    """Pods that share a claim have stretches that overlap. Each moment is divided evenly between them."""
    changes: Counter[float] = Counter()
    for stretch in stretches:
        changes[stretch.start] += 1
        changes[stretch.end] -= 1
    times = sorted(changes)
    seconds_until, pods = {times[0]: 0.0}, 0  # These are the seconds of a pod that is there from the first moment.
    for start, end in pairwise(times):
        pods += changes[start]
        seconds_until[end] = seconds_until[start] + ((end - start) / pods if pods else 0)
    return [seconds_until[stretch.end] - seconds_until[stretch.start] for stretch in stretches]


def _in_turn(spans: list[_Span]) -> Iterator[tuple[float, float, _Span]]:
    """Gives each moment to one series. There is a new one when a team or share changes.

    A moment goes to the series that was scraped then, and else to the next one. A team that the pod has left and
    joined again spans the one in between, so the shortest span counts.
    """
    if len(spans) == 1:
        yield spans[0].since, spans[0].last, spans[0]
        return
    times = sorted({time for span in spans for time in (span.since, span.first, span.last)})
    for start, end in pairwise(times):
        if candidates := [span for span in spans if span.since <= start and end <= span.last]:
            yield start, end, min(candidates, key=lambda span: (max(span.first, start), span.last - span.first))
