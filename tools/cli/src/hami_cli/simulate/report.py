"""The results as JSON and as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hami_cli.simulate.model import Job
from hami_cli.simulate.replay import Outcome


class Run(NamedTuple):
    """The outcome of one fleet under one policy."""

    fleet: str
    policy: str
    departures: bool
    outcome: Outcome

    @property
    def waits(self) -> dict[str, float]:
        """Returns how many seconds the placed pods waited."""
        waits = [wait for wait in self.outcome.waits if wait is not None] or [0]
        return {"mean": float(np.mean(waits)), "p95": float(np.percentile(waits, 95)), "max": max(waits)}


def as_json(run: Run, jobs: Sequence[Job]) -> dict[str, Any]:
    outcome, placements = run.outcome, list[dict[str, Any]]()
    for job, place, wait in zip(jobs, outcome.places, outcome.waits, strict=True):
        node, cards = place or (None, [])
        placements.append({"pod": job.name, "node": node, "cards": cards})
        if run.departures:
            placements[-1]["waited_seconds"] = wait and round(wait, 3)
    return {
        "fleet": run.fleet,
        "policy": run.policy,
        "cards": outcome.cards,
        "pods": len(jobs),
        "unplaced": outcome.places.count(None),
        "evictions": outcome.evictions,
        "gpu_allocated_percent": round(outcome.allocated_percent, 4),
        "gpu_peak_allocated_percent": round(outcome.peak_allocated_percent, 4),
        "gpu_stranded_percent": round(outcome.stranded_percent, 4),
        "waiting_seconds": {name: round(wait, 3) for name, wait in run.waits.items()} if run.departures else None,
        "placements": placements,
    }


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s" if seconds else "0 s"


def labels(runs: Sequence[Run]) -> list[str]:
    several_fleets = len({run.fleet for run in runs}) > 1
    return [f"{run.fleet}, {run.policy}" if several_fleets else run.policy for run in runs]


def summary(runs: Sequence[Run]) -> list[dict[str, str]]:
    """One row for each run, by heading."""
    rows = []
    for label, run in zip(labels(runs), runs, strict=True):
        outcome = run.outcome
        row = {"Run": label, "Cards": f"{outcome.cards:,}", "Allocated": f"{outcome.allocated_percent:.2f}%"}
        if outcome.timed:
            row["Peak"] = f"{outcome.peak_allocated_percent:.2f}%"
        row |= {"Stranded": f"{outcome.stranded_percent:.2f}%", "Unplaced": f"{outcome.places.count(None):,}"}
        if any(each.outcome.evictions for each in runs):
            row["Evictions"] = f"{outcome.evictions:,}"
        if run.departures:
            row |= {"Mean wait": duration(run.waits["mean"]), "95% wait": duration(run.waits["p95"])}
        rows.append(row)
    return rows


def caption(runs: Sequence[Run]) -> str:
    when = "means over the time in which pods arrive" if runs[0].outcome.timed else "taken after the last arrival"
    return (
        f"{len(runs[0].outcome.places):,} pods. Percentages are of all cards, {when}. "
        "Stranded is free room that the workload's pods cannot use."
    )


def as_text(runs: Sequence[Run]) -> str:
    rows = summary(runs)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    table = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)
    return "\n".join([*table, "", caption(runs)])
