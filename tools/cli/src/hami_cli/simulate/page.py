"""The results as one HTML page, which has no scripts, loads nothing and prints on A4."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

from hami_cli.simulate import plots, report
from hami_cli.simulate.results import Study

_MAX_LINES_IN_A_PLOT = 4  # Beyond this, each fleet gets plots of its own.
_STYLE = """
@page { size: A4; margin: 14mm }
:root { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: white; font-variant-ligatures: none }
body { max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin: 1.8rem 0 .5rem } h3 { font-size: 1rem; margin: 1rem 0 .3rem }
h2, h3 { break-after: avoid } tr, section { break-inside: avoid }
ul { margin: .3rem 0; padding-left: 1.2rem }
.verdict { border-left: 4px solid #0072b2; padding-left: .9rem; margin: 1rem 0 1.4rem }
.verdict p { margin: .4rem 0 } .verdict p:first-child { font-weight: 600 }
.note { color: #555; font-size: .9rem }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35rem 0 .35rem .8rem; text-align: right; vertical-align: top; border-bottom: 1px solid #ddd }
th { vertical-align: bottom; overflow-wrap: normal } td { white-space: nowrap }
tr > :first-child { padding-left: 0; text-align: left; white-space: normal; min-width: 8.5em }
.fleet { break-after: avoid } .fleet th { padding-top: .9rem; overflow-wrap: anywhere }
.summary td:last-child { white-space: normal; overflow-wrap: normal }
.models td, .models th { text-align: left; white-space: normal }
.key { display: flex; flex-wrap: wrap; gap: .1rem 1.4rem; padding: 0; margin-bottom: .6rem; list-style: none }
.key li { display: flex; align-items: center; gap: .4rem } .key svg { flex: none }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: .6rem 1rem }
figure { margin: 0 } figcaption { font-weight: 600; font-size: .9rem }
figure svg { width: 100%; height: auto } svg text { font-family: inherit !important }
@media screen and (max-width: 62rem) {
  thead { display: none }
  tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(6rem, 1fr)); padding: .5rem 0 }
  tr { border-bottom: 1px solid #ddd } td { padding: .1rem 0; border: 0; text-align: left }
  tr > :first-child, .models td { grid-column: 1 / -1 } td:first-child { font-weight: 600 }
  .fleet { background: #f0f0f0 } .fleet th { padding: 0; border: 0 }
  .summary td + td::before { content: attr(data-heading); display: block; color: #555; font-size: .8rem }
}
@media print {
  :root { font-size: 9pt } body { max-width: none; margin: 0; padding: 0 }
  table { font-size: 7.2pt } th, td { padding-left: .5rem }
  .plots { grid-template-columns: repeat(3, 1fr) }
}
"""


def as_html(study: Study, method: Sequence[str], warnings: Sequence[str]) -> str:
    """`method` has sentences about the workload and the flags."""
    verdict = "".join(f"<p>{escape(sentence)}</p>" for sentence in study.verdict())
    parts = [
        f'<h1>HAMi simulation</h1><div class="verdict">{verdict}</div>',
        _table("summary", study, report.summary(study)),
        f'<p class="note">{escape(report.caption(study))}</p>',
        "<h2>What was simulated</h2>",
        _list([*report.describe_fleets(study), *method]),
    ]
    if warnings:
        parts += ["<h2>Warnings</h2>", _list(warnings)]
    if unplaced := [f"<h3>In {escape(runs)}</h3>{_list(causes)}" for runs, causes in report.unplaced(study)]:
        parts += ["<h2>Why pods are unplaced</h2>", *unplaced]
    if teams := [f"<h3>In {escape(run)}</h3>{_teams_table(rows)}" for run, rows in report.team_tables(study)]:
        parts += ["<h2>Teams</h2>", *teams]
    if not all(run.nothing_fits for run in study.runs):
        parts += _line_plots(study) if plots.span(study) else [_bar_plot(study)]
        parts += ["<h2>Allocated by model, at the last arrival</h2>", _table("models", study, _by_model(study))]
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>HAMi simulation</title><style>{_STYLE}</style>
{body}
</html>
"""


def _line_plots(study: Study) -> Iterator[str]:
    heading = "<h2>Over time</h2>" if study.departures else "<h2>As pods are offered</h2>"
    if study.departures and plots.span(study) > study.runs[0].outcome.last_arrival:
        heading += '<p class="note">In the shaded part no more pods arrive, and the waiting ones get their turn.</p>'
    all_together = [list(range(len(study.runs)))]
    one_policy = len(study.runs) == len(study.by_fleet)
    for indexes in all_together if one_policy or len(study.runs) <= _MAX_LINES_IN_A_PLOT else study.by_fleet.values():
        key = "".join(f"<li>{plots.swatch(i)}<span>{escape(study.figures[i].label)}</span></li>" for i in indexes)
        figures = "".join(_figure(each.title, plots.line_plot(study, each, indexes)) for each in plots.measures(study))
        yield f'<section>{heading}<ul class="key">{key}</ul><div class="plots">{figures}</div></section>'
        heading = ""


def _bar_plot(study: Study) -> str:
    key = _list(f"Run {number}: {each.label}" for number, each in enumerate(study.figures, start=1))
    figure = _figure("Allocated and stranded", plots.bar_plot(study))
    return f'<section><h2>Once all pods have arrived</h2><div class="plots">{figure}{key}</div></section>'


def _figure(title: str, svg: str) -> str:
    return f'<figure><figcaption>{title}</figcaption><div role="img" aria-label="{title}">{svg}</div></figure>'


def _by_model(study: Study) -> list[dict[str, str]]:
    """The models share one cell, since a column for each would not fit the page."""
    rows = []
    for run in study.runs:
        parts = (f"{model}: {used / cards:.1%} of {cards:,}" for model, (cards, used) in run.outcome.models.items())
        rows.append({"Run": run.policy, "Models": " · ".join(parts)})
    return rows


def _teams_table(rows: Sequence[Mapping[str, str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in rows[0])
    cells = ("".join(f'<td data-heading="{key}">{escape(text)}</td>' for key, text in row.items()) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f'<table class="summary"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def _table(name: str, study: Study, rows: Sequence[Mapping[str, str]]) -> str:
    """There is one row for each run. A fleet's name may be long, so it has a line of its own above its runs."""
    _, *headings = rows[0]
    body = []
    for fleet, indexes in study.by_fleet.items():
        if len(study.by_fleet) > 1:
            body.append(f'<tr class="fleet"><th colspan="{len(rows[0])}">{escape(fleet)}</th></tr>')
        for index in indexes:
            cells = "".join(f'<td data-heading="{key}">{escape(rows[index][key])}</td>' for key in headings)
            body.append(f"<tr><td>{escape(study.runs[index].policy)}</td>{cells}</tr>")
    head = "".join(f"<th>{heading}</th>" for heading in ("Policy", *headings))
    return f'<table class="{name}"><thead><tr>{head}</tr></thead><tbody>{"".join(body)}</tbody></table>'
