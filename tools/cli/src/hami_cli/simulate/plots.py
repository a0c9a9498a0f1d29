"""The report's plots, as SVG. No text of the user's goes into them: the page's key names the runs."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from hami_cli.simulate.results import Run, Study

# Colour, dash and marker all differ between runs, so that lines can be told apart in grey and with colour blindness.
_COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#222222",
    "#56b4e9",
    "#7b3294",
    "#8c6d31",
    "#888888",
)
_DASHES = ("solid", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)))
_MARKERS = "os^DvPX*<>h"
_MARKERS_ON_A_LINE = 5
_MAX_POINTS = 600
_ROOM_AFTER_THE_END = 1.06  # What happens at the last moment would otherwise be hidden by the frame.
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hami",  # The same study then gives the same page.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#dddddd",
}
Floats = NDArray[np.float64]


class Measure(NamedTuple):
    """One quantity that is plotted for every run."""

    title: str
    series: Callable[[Run], Floats]  # Each row is a moment, and the value from then on.
    is_count: bool = False


def measures(study: Study) -> list[Measure]:
    return [
        Measure("Allocated, % of the cards", lambda run: _timeline(run)[:, [0, 1]]),
        Measure("Stranded, % of the cards", lambda run: np.array(run.outcome.samples, float)),
        Measure("Pods waiting" if study.departures else "Pods unplaced", lambda run: _timeline(run)[:, [0, 2]], True),
    ]


def _timeline(run: Run) -> Floats:
    return np.array(run.outcome.timeline, float).reshape(-1, 3)


def span(study: Study) -> float:
    """The plots go on until every pod has arrived, and the last one that ever starts has started."""
    return max(max(run.outcome.last_arrival, run.outcome.last_start) for run in study.runs)


def line_plot(study: Study, measure: Measure, indexes: Sequence[int]) -> str:
    """Draws the runs with those indexes, on axes that would hold all of the study's."""
    end = span(study) * _ROOM_AFTER_THE_END
    name, unit = next((each for each in _TIME_UNITS if end >= 3 * each[1]), _TIME_UNITS[-1])
    label, unit = (f"{name} since the first arrival", unit) if study.departures else ("pods offered", 1)
    all_series = [_until(measure.series(run), end) for run in study.runs]

    def draw(axes: Axes) -> None:
        for position, index in enumerate(indexes):
            moments, values = _thinned(all_series[index]).T
            axes.plot(moments / unit, values, drawstyle="steps-post", **_style(index, marker=""))
            # Each run has its markers at other moments, so that runs with the same line still show.
            marked = (np.arange(_MARKERS_ON_A_LINE) + (position + 0.5) / len(indexes)) * end / _MARKERS_ON_A_LINE
            levels = values[np.maximum(np.searchsorted(moments, marked, "right") - 1, 0)]
            axes.plot(marked / unit, levels, clip_on=False, zorder=3, **_style(index, linestyle=""))
        last_arrival = study.runs[0].outcome.last_arrival
        if study.departures and span(study) > last_arrival:
            axes.axvspan(last_arrival / unit, end / unit, color="#f0f0f0", zorder=0)
        top = max(1, *(series[:, 1].max() for series in all_series))
        axes.set(xlim=(0, end / unit), ylim=(-0.02 * top, 1.06 * top), xlabel=label)
        for axis, whole in (axes.xaxis, not study.departures), (axes.yaxis, measure.is_count):
            axis.set_major_locator(MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.grid(axis="y")

    return _svg(draw, 3.4, 2.4)


def bar_plot(study: Study) -> str:
    """This is for a study in which everything happens at one moment."""
    numbers = [f"Run {number}" for number in range(1, len(study.runs) + 1)]
    allocated, stranded = np.array([(each.allocated, each.stranded) for each in study.figures]).T

    def draw(axes: Axes) -> None:
        axes.barh(numbers, allocated, color=_COLOURS[0], label="Allocated")
        axes.barh(numbers, stranded, left=allocated, color=_COLOURS[4], hatch="///", label="Stranded")
        axes.set(xlim=(0, 100), xlabel="% of the cards")
        axes.invert_yaxis()
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        axes.grid(axis="x")

    return _svg(draw, 3.8, 1.1 + 0.3 * len(numbers))


def swatch(index: int) -> str:
    """A piece of a run's line, for the key."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 1, 2], [0, 0, 0], markevery=[1], clip_on=False, **_style(index))
        axes.set_axis_off()
        axes.set_position((0, 0, 1, 1))

    return _svg(draw, 0.6, 0.2, has_labels=False)


def _style(index: int, **changes: str) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 5.5,
        "linewidth": 1.4,
        **changes,
    }


def _until(series: Floats, end: float) -> Floats:
    shown = series[: max(int(np.searchsorted(series[:, 0], end)), 1)]
    return np.vstack([shown, [end, shown[-1, 1]]])


def _thinned(series: Floats) -> Floats:
    """Keeps the lowest, highest and last point of each stretch of time, so that no peak is lost."""
    if len(series) <= _MAX_POINTS:
        return series
    edges = np.unique(np.searchsorted(series[:, 0], np.linspace(0, series[-1, 0], _MAX_POINTS // 3)))
    kept = {0}
    for start, stop in zip(edges, [*edges[1:], len(series)], strict=True):
        values = series[start:stop, 1]
        kept |= {start + values.argmin(), start + values.argmax(), stop - 1}
    return series[sorted(kept)]


def _svg(draw: Callable[[Axes], None], width: float, height: float, has_labels: bool = True) -> str:
    """The size is in inches."""
    with matplotlib.rc_context(_SETTINGS):
        figure, text = Figure((width, height), layout="constrained" if has_labels else None), io.StringIO()
        draw(figure.add_subplot())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
