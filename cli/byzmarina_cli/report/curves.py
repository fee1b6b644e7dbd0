"""Figures of a measure against what it cost, with bands over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from byzmarina_cli.report.bands import Band
from byzmarina_cli.report.best import Cell
from byzmarina_cli.report.canvas import budget_axis, decades, panels, value_axis
from byzmarina_cli.report.layout import Layout
from byzmarina_cli.report.measures import ACCURACY, BUDGETS, GAP, OBJECTIVE, Measure

_WIDE = 8
_HUGE = 1e30


def measured(layout: Layout, measure: Measure) -> bool:
    runs = (run for cell in layout.cells for run in cell.runs)
    return any(np.isfinite(run.curve()[measure.key][1:]).any() for run in runs)


def curve_figure(layout: Layout, measure: Measure, budgets: Sequence[str]) -> Figure:
    """Every panel of the layout against one budget, or its only panel against several."""
    plots = [(title, budget) for title in layout.panels for budget in budgets]
    columns = len(budgets) if len(budgets) > 1 else layout.columns
    legend = {name: Line2D([], [], **style) for name, style in layout.styles.items()}
    titles = [title for title, _ in plots]
    figure, grid = panels(titles, columns, legend if len(legend) > 1 else {})
    points = 400 if len(layout.cells) <= 12 else 60
    for start in range(0, len(plots), columns):
        row = list(zip(grid[start : start + columns], plots[start : start + columns], strict=True))
        drawn = [
            _draw(axes, layout, layout.panels[title], measure, budget, points)
            for axes, (title, budget) in row
        ]
        limits = _limits([band for bands in drawn for band in bands.values()], measure)
        for (axes, (title, _)), bands in zip(row, drawn, strict=True):
            value_axis(axes, *limits, _scale(measure))
            for name, band in bands.items():
                if layout.panels[title][name].loss == math.inf:
                    end = band.x[-1], np.clip(band.median[-1], *limits)
                    axes.plot(*end, "x", color=layout.styles[name]["color"], clip_on=False)
        grid[start].set_ylabel(measure.title)
    return figure


def _draw(
    axes: Axes, layout: Layout, lines: dict[str, Cell], measure: Measure, budget: str, points: int
) -> dict[str, Band]:
    bands = {name: cell.band(measure.key, budget) for name, cell in lines.items()}
    bands = {name: band for name, band in bands.items() if band.x.size and band.x[-1] > 0}
    ends = [band.x[-1] for name, band in bands.items() if not lines[name].lost]
    # On a linear axis, a method that is far cheaper than the rest would be a vertical line.
    wide = budget != "round" and max(ends, default=0) > _WIDE * min(ends, default=0)
    drawn = {}
    for name, raw in bands.items():
        band, style = _as_drawn(raw, measure, points, wide), layout.styles[name]
        if len(lines[name].runs) > 1:
            axes.fill_between(band.x, band.low, band.high, color=style["color"], alpha=0.16, lw=0)
        axes.plot(band.x, band.median, marker="o" if band.x.size < 3 else "", ms=3, **style)
        drawn[name] = band
    title = BUDGETS[budget]
    if budget == "bytes":
        levels = {run.byte_level for name in bands for run in lines[name].runs if run.totals}
        title = f"{' or '.join(sorted(levels))} {title.lower()}".strip().capitalize()
    smallest = math.log10(min(ends)) - 1.5 if wide else None
    budget_axis(axes, title, max((band.x[-1] for band in drawn.values()), default=1), smallest)
    return drawn


def _as_drawn(band: Band, measure: Measure, points: int, wide: bool) -> Band:
    size = band.x.size
    spacing = np.geomspace(1, size, points) - 1 if wide else np.linspace(0, size - 1, points)
    keep = np.unique(spacing.round().astype(int))
    keep = keep[band.x[keep] > 0] if wide else keep
    values = [values[keep] for values in (band.low, band.median, band.high)]
    if measure.floor is not None:
        values = [decades(column, measure.floor) for column in values]
    x = np.log10(band.x[keep]) if wide else band.x[keep]
    # The renderer overflows on the values of a run that blew up.
    return Band(x, *(np.clip(column, -_HUGE, _HUGE) for column in values))


def _limits(bands: list[Band], measure: Measure) -> tuple[float, float]:
    if not bands:
        return 0, 1
    low = min(float(band.low.min()) for band in bands)
    high = max(float(band.high.max()) for band in bands)
    # One run that blows up must not flatten all the others.
    start = float(np.median([band.median[0] for band in bands]))
    if measure is OBJECTIVE:
        high = min(high, start + 2 * abs(start))
    elif measure is not ACCURACY:
        high = min(high, max(start, 0) + (2 if measure is GAP else 4))
    return min(low, high), high


def _scale(measure: Measure) -> str:
    return "percent" if measure is ACCURACY else "linear" if measure.floor is None else "log"
