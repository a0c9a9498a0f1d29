"""The results as JSON and as text. The page shows the same rows and sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from hami_cli.simulate.causes import Cause
from hami_cli.simulate.results import Run, Study, duration
from hami_cli.simulate.teams import Team, lost_percent
from hami_sdk.explain.words import counted, listed

_NAMES_SHOWN = 5
_CAUSES_SHOWN = 8
_TEAMS_SHOWN = 20


def as_json(study: Study) -> dict[str, Any]:
    documents = [_run_as_json(run) for run in study.runs]
    return (documents[0] if len(documents) == 1 else {"runs": documents}) | {"verdict": study.verdict()}


def _run_as_json(run: Run) -> dict[str, Any]:
    outcome, placements = run.outcome, list[dict[str, Any]]()
    for job, place, wait in zip(run.jobs, outcome.places, outcome.waits, strict=True):
        node, cards = place or (None, [])
        placements.append({"pod": job.name, "node": node, "cards": cards})
        if run.departures:
            placements[-1]["waited_seconds"] = wait and round(wait, 3)
    return {
        "fleet": run.fleet.name,
        "policy": run.policy,
        "cards": outcome.cards,
        "out_of_service": run.out_of_service,
        "pods": len(run.jobs),
        "unplaced": run.unplaced,
        "unplaced_causes": [cause._asdict() for cause in run.causes],
        "evictions": outcome.evictions,
        "moves": outcome.moves or 0,
        "gpu_allocated_percent": round(outcome.allocated_percent, 4),
        "gpu_peak_allocated_percent": round(outcome.peak_allocated_percent, 4),
        "gpu_stranded_percent": round(outcome.stranded_percent, 4),
        "waiting_seconds": {name: round(wait, 3) for name, wait in run.waits.items()} if run.departures else None,
        "work_lost_percent": round(lost_percent(run.teams), 4),
        "teams": [_team_as_json(team, run) for team in run.teams],
        "placements": placements,
    }


def _team_as_json(team: Team, run: Run) -> dict[str, Any]:
    waits = {"mean": team.mean_wait, "p95": team.p95_wait, "max": team.longest_wait}
    return {
        "name": team.name,
        "kind": "Queue" if team.is_queue else "Namespace",
        "pods": team.pods,
        "unplaced": team.unplaced,
        "waiting_seconds": {name: round(wait, 3) for name, wait in waits.items()} if run.departures else None,
        "evictions": team.evictions,
        "card_hours": round(team.card_hours, 3),
        "lost_card_hours": round(team.lost_card_hours, 3),
        "work_lost_percent": round(team.lost_percent, 4),
    }


def team_tables(study: Study) -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Yields each run's name and a row for each of its teams, if there is more than one namespace or any Queue."""
    for run, figures in zip(study.runs, study.figures, strict=True):
        if len(run.teams) > 1 or run.fleet.queues:
            worst_first = sorted(run.teams, key=lambda team: (-team.unplaced, -team.mean_wait))
            rest = len(run.teams) - _TEAMS_SHOWN
            title = f"{figures.label} (--json has {rest:,} more, which wait less)" if rest > 0 else figures.label
            yield title, [_team_row(team, run) for team in sorted(worst_first[:_TEAMS_SHOWN])]


def _team_row(team: Team, run: Run) -> dict[str, str]:
    name = f"{team.name} (no queue)" if run.fleet.queues and not team.is_queue else team.name
    row = {"Team": name, "Pods": f"{team.pods:,}", "Unplaced": f"{team.unplaced:,}"}
    if run.departures:
        waits = {"Mean wait": team.mean_wait, "95% wait": team.p95_wait, "Longest wait": team.longest_wait}
        row |= {heading: duration(wait) if team.unplaced < team.pods else "forever" for heading, wait in waits.items()}
    if run.outcome.evictions:
        row["Evictions"] = f"{team.evictions:,}"
        row["Work lost"] = f"{team.lost_card_hours:,.1f} card-h ({team.lost_percent:.2f}%)"
    return row


def summary(study: Study) -> list[dict[str, str]]:
    """One row for each run, by heading."""
    rows = []
    for run, figures in zip(study.runs, study.figures, strict=True):
        row = {"Run": figures.label, "Cards": f"{figures.cards:,}", "Allocated": f"{figures.allocated:.2f}%"}
        if any(each.outcome.timed for each in study.runs):
            row["Peak"] = f"{run.outcome.peak_allocated_percent:.2f}%"
        row["Stranded"] = "n/a" if run.nothing_fits else f"{figures.stranded:.2f}%"
        row["Unplaced"] = f"{figures.unplaced:,}"
        if run.outcome.moves is not None:
            row["Moves"] = f"{run.outcome.moves:,}"
        if any(each.outcome.evictions for each in study.runs):
            row["Evictions"] = f"{run.outcome.evictions:,}"
            row["Work lost"] = f"{lost_percent(run.teams):.2f}%"
        if study.departures:
            for heading, seconds in ("Mean wait", figures.mean_wait), ("95% wait", figures.p95_wait):
                row[heading] = duration(seconds) + "*" * (run.unplaced > 0 and math.isfinite(seconds))
            row["Longest wait"] = duration(figures.longest_wait)
            if run.unplaced and run.waits["max"]:
                row["Longest wait"] += f", else {duration(run.waits['max'])}"
        rows.append(row)
    return rows


def caption(study: Study) -> str:
    timed = study.runs[0].outcome.timed
    when = "means over the time in which pods arrive" if timed else "taken after the last arrival"
    text = (
        f"Percentages are of the cards in service, {when}. Stranded is free room that the workload's pods cannot use."
    )
    if study.departures and any(run.unplaced for run in study.runs):
        text += " An unplaced pod waits forever."
        if any(each.unplaced and math.isfinite(each.p95_wait) for each in study.figures):
            text += " A figure with * leaves out the pods that no run places."
    return text


def unplaced(study: Study) -> Iterator[tuple[str, list[str]]]:
    """Yields the names of runs, and why they left pods out. Runs with the same causes come together."""
    labels: dict[tuple[Cause, ...], list[str]] = {}
    for run, figures in zip(study.runs, study.figures, strict=True):
        if run.causes:
            labels.setdefault(tuple(run.causes), []).append(figures.label)
    for causes, names in labels.items():
        lines = [_about(cause) for cause in causes[:_CAUSES_SHOWN]]
        if others := sum(cause.pods for cause in causes[_CAUSES_SHOWN:]):
            lines.append(f"{counted(others, 'more pod')}, for causes that --json lists")
        yield "every run" if len(names) == len(study.runs) > 1 else "; ".join(names), lines


def _about(cause: Cause) -> str:
    pods = cause.example if cause.pods == 1 else f"{cause.example} and {cause.pods - 1:,} more"
    return f"{pods}: {cause.text}"


def describe_fleets(study: Study) -> Iterator[str]:
    for indexes in study.by_fleet.values():
        run = study.runs[indexes[0]]
        models = _some([f"{cards:,} {model}" for model, (cards, _) in run.outcome.models.items()])
        text = f"{run.fleet.name}: {counted(len(run.fleet.nodes), 'node')}, "
        text += f"{counted(run.outcome.cards, 'card')} in service ({models})."
        if run.fleet.residents:
            text += f" It starts with {counted(len(run.fleet.residents), 'running pod')}."
        if run.out_of_service:
            text += f" Not counted: {_some([f'{node} ({why})' for node, why in run.out_of_service.items()])}."
        yield text


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return listed([*names[:_NAMES_SHOWN], f"{rest:,} more"] if rest > 0 else names)


def _aligned(rows: Sequence[dict[str, str]]) -> list[str]:
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table]


def as_text(study: Study) -> list[str]:
    lines = [*_aligned(summary(study)), "", *study.verdict()]
    for run, rows in team_tables(study):
        lines += ["", f"Teams in {run}:", *(f"  {line}" for line in _aligned(rows))]
    for runs, causes in unplaced(study):
        lines += ["", f"Unplaced in {runs}:", *(f"  {cause}" for cause in causes)]
    return [*lines, "", *describe_fleets(study), f"{counted(len(study.runs[0].jobs), 'pod')}. {caption(study)}"]
