"""The results as one HTML page with SVG plots. It has no scripts and loads nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

from hami_cli.simulate.replay import Sample
from hami_cli.simulate.report import Run, caption, duration, labels, summary

# People with colour blindness can tell these apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#888888")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN, _TICKS = 460, 280, 56, 50, 22, 4
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .9rem; text-align: right; border-bottom: 1px solid #8884 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 }
svg text { fill: currentColor; font-size: 16px } svg line { stroke: #8884 }
svg polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
.key { margin-right: 1.5rem; white-space: nowrap }
"""


def as_html(runs: Sequence[Run]) -> str:
    keys = "".join(
        f'<span class="key"><b style="color:{_colour(i)}">&#9632;</b> {escape(label)}</span> '
        for i, label in enumerate(labels(runs))
    )
    plots = (
        _plot("Allocated, % of all cards", runs, lambda sample: sample.allocated_percent),
        _plot("Stranded, % of all cards", runs, lambda sample: sample.stranded_percent),
        _plot("Pods waiting" if runs[0].departures else "Pods unplaced", runs, lambda sample: sample.waiting),
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>HAMi simulation</title><style>{_STYLE}</style>
<h1>HAMi simulation</h1>
{_table(summary(runs))}
<p>{escape(caption(runs))}</p>
<p>{keys}</p>
<div class="plots">{"".join(plots)}</div>
<h2>Allocated by model, at the last arrival</h2>
{_table(_by_model(runs))}
</html>
"""


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _by_model(runs: Sequence[Run]) -> list[dict[str, str]]:
    rows = {model: {"Model": model} for run in runs for model in run.outcome.models}
    for label, run in zip(labels(runs), runs, strict=True):
        for model, row in rows.items():
            cards, used = run.outcome.models.get(model, (0, 0))
            row[label] = f"{100 * used / cards:.1f}% of {cards:,}" if cards else ""
    return list(rows.values())


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    head = "".join(f"<th>{escape(heading)}</th>" for heading in rows[0])
    body = ("".join(f"<td>{escape(cell)}</td>" for cell in row.values()) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in (head, *body))}</table>"


def _round_top(value: float) -> float:
    """The least end of an axis that holds the value and gives round ticks."""
    step = max(value, _TICKS) / _TICKS
    power = 10 ** math.floor(math.log10(step))
    return float(_TICKS * next(power * each for each in (1, 2, 2.5, 5, 10) if power * each >= step - 1e-9))


def _plot(title: str, runs: Sequence[Run], value: Callable[[Sample], float]) -> str:
    samples = [sample for run in runs for sample in run.outcome.samples]
    right, top = max(sample.at for sample in samples) or 1, _round_top(max(map(value, samples)))

    def x(at: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - 2 * _MARGIN) * at / right, 1)

    def y(amount: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _MARGIN) * amount / top, 1)

    axis = "time since the first arrival" if runs[0].departures else "pods offered"
    parts = [f'<text x="{x(right / 2)}" y="{_HEIGHT - 4}" text-anchor="middle">{axis}</text>']
    for tick in range(_TICKS + 1):
        level, at = top * tick / _TICKS, right * tick / _TICKS
        moment = duration(at) if runs[0].departures else f"{at:,.0f}"
        parts += (
            f'<line x1="{x(0)}" x2="{x(right)}" y1="{y(level)}" y2="{y(level)}"/>',
            f'<text x="{_LEFT - 6}" y="{y(level) + 4}" text-anchor="end">{level:,g}</text>',
            f'<text x="{x(at)}" y="{y(0) + 22}" text-anchor="middle">{moment}</text>',
        )
    for index, run in enumerate(runs):
        points = [f"{x(sample.at)},{y(value(sample))}" for sample in run.outcome.samples]
        if len(points) == 1:  # All pods arrived at once.
            points.append(f"{x(right)},{y(value(run.outcome.samples[0]))}")
        parts.append(f'<polyline stroke="{_colour(index)}" points="{" ".join(points)}"/>')
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
