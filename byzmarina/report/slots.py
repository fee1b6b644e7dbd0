"""Figures of what was recorded for each slot: its distance, score and weight."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from byzmarina.arrays import Floats
from byzmarina.report.canvas import budget_axis, drawable, panels, value_axis
from byzmarina.results.bands import column_medians
from byzmarina.results.rounds import ordinary
from byzmarina.results.runs import Run

TITLES = {"scores": "Score", "weights": "Weight", "distances": "Distance from the aggregate"}
_COLOURS = {"slots": "#0072b2", "configured attackers": "#d55e00", "other suspects": "#222222"}
_MAX_LINES = 12


@dataclass(frozen=True)
class Series:
    """One quantity of one run, for each slot over time."""

    run: Run
    key: str
    rounds: Floats
    values: Floats
    """A row for each slot, with NaN where nothing was recorded."""
    ordinary: NDArray[np.bool_]
    """False for distances in the occasional rounds of full gradients."""

    def kind(self, slot: int) -> str:
        if slot in self.run.attackers:
            return "configured attackers"
        return "other suspects" if slot in self.run.suspects else "slots"

    @property
    def floor(self) -> float:
        """Slots that agree exactly differ by rounding, which is not worth showing."""
        usual = self.values[:, self.ordinary]
        return max(float(usual[usual > 0].min()) if (usual > 0).any() else 0, 1e-18)


def series_of(run: Run, alone: bool) -> dict[str, Series]:
    """Those that the run recorded. One that has the page to itself is sampled more finely."""
    # Where slots are sampled, only evaluation rounds have lists by slot.
    records, found = run.trace(400 if alone else 80, "distances"), {}
    rounds = np.array([record["round"] for record in records], dtype=float)
    for key in TITLES:
        lists = [record.get(key) or [] for record in records]
        values = np.full((max(map(len, lists), default=0), len(lists)), np.nan)
        for column, by_slot in zip(values.T, lists, strict=True):
            column[: len(by_slot)] = np.array(by_slot, dtype=float)
        if np.isfinite(values).any():
            usual = np.array(ordinary(records)) | (key != "distances")
            found[key] = Series(run, key, rounds, values, usual)
    return found


def slot_figure(plots: Mapping[str, Series], columns: int) -> Figure:
    """A panel for each plot, and beside a single one a map in which every slot has a row."""
    first = next(iter(plots.values()))
    kinds = {plot.kind(slot) for plot in plots.values() for slot in range(len(plot.values))}
    legend = {kind: Line2D([], [], color=_COLOURS[kind]) for kind in _COLOURS if kind in kinds}
    if not all(plot.ordinary.all() for plot in plots.values()):
        legend["rounds of full gradients"] = Line2D([], [], color="#555555", marker=".", ls="")
    if len(plots) == 1:
        figure, grid = panels([*plots, ""], columns := 2, legend, height=3.1)
        _map(figure, grid[1], first)
    else:
        figure, grid = panels(list(plots), columns, legend)
    for axes, plot in zip(grid, plots.values(), strict=False):
        _lines(axes, plot)
    for axes in grid[::columns]:
        axes.set_ylabel(TITLES[first.key])
    return figure


def _lines(axes: Axes, plot: Series) -> None:
    values, rounds, usual = drawable(plot.values), plot.rounds, plot.ordinary
    if log := plot.key != "weights" and not (values < 0).any():
        # A slot that the rule returns as it is lies at distance 0, which a logarithm cannot show.
        values = np.where(values >= plot.floor, values, np.nan)
    for kind, colour in _COLOURS.items():
        rows = values[[plot.kind(slot) == kind for slot in range(len(values))]]
        if len(rows) > _MAX_LINES:
            low, high = np.fmin.reduce(rows)[usual], np.fmax.reduce(rows)[usual]
            axes.fill_between(rounds[usual], low, high, color=colour, alpha=0.25, lw=0)
            rows = column_medians(rows)[np.newaxis]
        for row in rows:
            # With few slots asked in a round, no two points in a row would make a line.
            known = usual & np.isfinite(row)
            marker = "." if known.sum() < 3 else ""
            axes.plot(rounds[known], row[known], color=colour, lw=0.9, alpha=0.75, marker=marker)
        # Some attacks, such as flipped labels on a linear model, show in these rounds alone.
        if len(rows) and not usual.all():
            axes.plot(np.tile(rounds[~usual], len(rows)), rows[:, ~usual].ravel(), ".", c=colour)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.ones(1)
    budget_axis(axes, "Rounds")
    least = float(finite.min() if log else finite.min(initial=0))
    value_axis(axes, least, float(finite.max()), "log" if log else "linear")


def _map(figure: Figure, axes: Axes, plot: Series) -> None:
    if plot.key == "weights":
        values, colours, low, high = drawable(plot.values), "Blues", 0, None
        axes.set_title("The same, by slot")
    else:
        logarithms = np.log10(drawable(plot.values, plot.floor))
        values, colours, low, high = logarithms - column_medians(logarithms), "PuOr_r", -1, 1
        axes.set_title("The same, relative to the round's median slot")
    image = axes.imshow(
        values,
        colormaps[colours].with_extremes(bad="#8a8a8a"),
        vmin=low,
        vmax=high,
        aspect="auto",
        interpolation="none",
        extent=(0, plot.rounds[-1], len(values) - 0.5, -0.5),
    )
    bar = figure.colorbar(image)
    bar.ax.tick_params(length=0, pad=4)
    if high:
        bar.set_ticks([-1, 0, 1], labels=["÷10", "×1", "×10"])
    shown = range(len(values) - 1, -1, -(len(values) // (_MAX_LINES + 9) + 1))
    names = [f"{'attacker' if slot in plot.run.attackers else 'slot'} {slot}" for slot in shown]
    axes.set_yticks(shown, names)
    axes.grid(False)
    budget_axis(axes, "Rounds")
