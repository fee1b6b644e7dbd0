"""Where the bytes and the time went."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from byzmarina_cli.report.best import median
from byzmarina_cli.report.canvas import COLOURS, budget_axis, panels, shorten
from byzmarina_cli.report.measures import PHASES, scaled
from byzmarina_cli.report.runs import Run, number

_BYTE_COLOURS = ("#0072b2", "#8fc3e3", "#d55e00", "#f0b48a")
_TIME_COLOURS = (COLOURS[2], COLOURS[1], COLOURS[4], COLOURS[9])


def byte_parts(run: Run) -> dict[str, float]:
    parts: dict[str, float] = {}
    for direction in ("up", "down"):
        payload = number(run.totals, "bytes", direction, "payload")
        framing = number(run.totals, "bytes", direction, run.byte_level) - payload
        parts |= {f"payload {direction}": payload, f"framing {direction}": framing}
    return parts


def time_parts(run: Run) -> dict[str, float]:
    return {phase: number(run.totals, "time", phase) for phase in PHASES}


def cost_figure(bars: Mapping[str, Sequence[Run]]) -> Figure:
    """A pair of stacked bars for each group of runs, each part a median over the group."""
    charts = [
        ([list(map(byte_parts, runs)) for runs in bars.values()], _BYTE_COLOURS, "Bytes", "B"),
        ([list(map(time_parts, runs)) for runs in bars.values()], _TIME_COLOURS, "Seconds", "s"),
    ]
    names = [shorten(name, 48) for name in bars]
    left, height = 0.3 + 0.068 * max(map(len, names)), 0.25 + 0.22 * len(names)
    figure, grid = panels(["\n ", "\n "], 2, {}, height=height, left=left, gap=0.4)
    for axes, (groups, colours, title, unit) in zip(grid, charts, strict=True):
        parts = {
            part: [median(run[part] for run in runs) for runs in groups] for part in groups[0][0]
        }
        _stack(axes, parts, colours, title, unit)
        axes.set_yticks(range(len(names)), names if axes is grid[0] else [""] * len(names))
        axes.set_ylim(len(names) - 0.4, -0.6)
    return figure


def _stack(
    axes: Axes, parts: dict[str, list[float]], colours: Sequence[str], title: str, unit: str
) -> None:
    ends = np.zeros(len(next(iter(parts.values()))))
    legend = []
    for (part, values), colour in zip(parts.items(), colours, strict=True):
        widths = np.nan_to_num(values)
        if widths.any():
            axes.barh(range(len(ends)), widths, 0.7, left=ends, color=colour)
            legend.append(Patch(color=colour, label=part))
            ends = ends + widths
    for row, end in enumerate(ends):
        axes.text(
            end, row, f"\N{NO-BREAK SPACE}{scaled(end or math.nan, unit)}", va="center", size=8
        )
    budget_axis(axes, title, 1.18 * ends.max())
    axes.legend(
        handles=legend,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
        fontsize=8,
    )
