"""Figures of a measure against what it cost, with bands over seeds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from byzmarina_cli.report.bands import Band
from byzmarina_cli.report.best import Cell
from byzmarina_cli.report.canvas import budget_axis, decades, panels, value_axis
from byzmarina_cli.report.layout import Layout
from byzmarina_cli.report.measures import ACCURACY, BUDGETS, GAP, OBJECTIVE, VARIANCE, Measure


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
            band
            for axes, (title, budget) in row
            for band in _draw(axes, layout, layout.panels[title], measure, budget, points)
        ]
        for axes, _ in row:
            value_axis(axes, *_limits(drawn, measure), _scale(measure))
        grid[start].set_ylabel(measure.title)
    return figure


def _draw(
    axes: Axes, layout: Layout, lines: dict[str, Cell], measure: Measure, budget: str, points: int
) -> list[Band]:
    drawn = []
    for name, cell in lines.items():
        band = _as_drawn(cell.band(measure.key, budget), measure, points)
        if not band.x.size:
            continue
        style = layout.styles[name]
        if len(cell.runs) > 1:
            axes.fill_between(band.x, band.low, band.high, color=style["color"], alpha=0.16, lw=0)
        axes.plot(band.x, band.median, marker="o" if band.x.size < 3 else "", ms=3, **style)
        if cell.loss == np.inf:
            # At the panel's upper edge, since the last value is usually far beyond it.
            where = axes.get_xaxis_transform()
            axes.plot(band.x[-1], 1, "x", color=style["color"], transform=where, clip_on=False)
        drawn.append(band)
    title = BUDGETS[budget]
    if budget == "bytes":
        levels = {run.byte_level for cell in lines.values() for run in cell.runs if run.summary}
        title = f"{' or '.join(sorted(levels))} {title.lower()}".strip().capitalize()
    budget_axis(axes, title, max((band.x.max() for band in drawn), default=1))
    return drawn


def _as_drawn(band: Band, measure: Measure, points: int) -> Band:
    keep = np.unique(np.linspace(0, band.x.size - 1, min(points, band.x.size)).round().astype(int))
    values = [values[keep] for values in (band.low, band.median, band.high)]
    if measure.floor is not None:
        values = [decades(column, measure.floor) for column in values]
    # The renderer overflows on the values of a run that blew up.
    return Band(band.x[keep], *(np.clip(column, -1e9, 1e9) for column in values))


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
        high = min(high, start + {GAP: 2, VARIANCE: 8}.get(measure, 4))
    return min(low, high), high


def _scale(measure: Measure) -> str:
    return "percent" if measure is ACCURACY else "linear" if measure.floor is None else "log"
