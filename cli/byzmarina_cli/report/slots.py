"""Figures of each slot's distance from the aggregate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from byzmarina.arrays import Floats
from byzmarina_cli.report.bands import column_medians
from byzmarina_cli.report.canvas import budget_axis, decades, panels, value_axis
from byzmarina_cli.report.rounds import ordinary
from byzmarina_cli.report.runs import Run, number

_HONEST, _ATTACKER = "#0072b2", "#d55e00"
_TITLE = "Distance from the aggregate"
_FLOOR = 1e-18
_MAX_LINES = 12


@dataclass(frozen=True)
class Distances:
    rounds: Floats
    values: Floats
    """A row for each slot, with NaN where it gave no valid update."""
    honest: int
    """The slots from this one on are the configured attackers."""
    ordinary: NDArray[np.bool_]
    """False for the occasional rounds of full gradients."""

    @property
    def floor(self) -> float:
        """Honest slots that agree exactly differ by rounding, which is not worth showing."""
        usual = self.values[:, self.ordinary]
        return max(float(usual[usual > 0].min()) if (usual > 0).any() else 0, _FLOOR)


def distances_of(run: Run, alone: bool) -> Distances | None:
    """A run that has the page to itself is sampled more finely."""
    records = [record for record in run.trace(400 if alone else 80)[0] if record.get("distances")]
    if not records:
        return None
    slots = max(len(record["distances"]) for record in records)
    values = np.full((slots, len(records)), np.nan)
    for column, record in zip(values.T, records, strict=True):
        column[: len(record["distances"])] = np.array(record["distances"], dtype=float)
    rounds = np.array([number(record, "round") for record in records])
    honest = max(slots - run.settings.get("attack.count", 0), 0)
    return Distances(rounds, values, honest, np.array(ordinary(records)))


def distance_grid(plots: Mapping[str, Distances], columns: int) -> Figure:
    figure, grid = panels(list(plots), columns, _legend(list(plots.values())))
    for axes, distances in zip(grid, plots.values(), strict=True):
        _lines(axes, distances)
    for axes in grid[::columns]:
        axes.set_ylabel(_TITLE)
    return figure


def distance_detail(distances: Distances) -> Figure:
    """One run: the distances, and a map in which every slot has a row."""
    titles = [_TITLE, "The same, relative to the round's median slot"]
    figure, (left, right) = panels(titles, 2, _legend([distances]), height=2.5, gap=1.2)
    _lines(left, distances)

    logarithms = decades(distances.values, distances.floor)
    slots, last = len(logarithms), distances.rounds[-1]
    image = right.imshow(
        logarithms - column_medians(logarithms),
        cmap=colormaps["PuOr_r"].with_extremes(bad="#8a8a8a"),
        vmin=-1,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, last, slots - 0.5, -0.5),
    )
    budget_axis(right, "Rounds", last)
    right.grid(False)
    right.set_xlim(0, last)
    shown = range(slots - 1, -1, -(slots // _MAX_LINES + 1))
    names = [f"{'attacker' if slot >= distances.honest else 'slot'} {slot}" for slot in shown]
    right.set_yticks(shown, names)
    if distances.honest < slots:
        right.axhline(distances.honest - 0.5, color=_ATTACKER)
    bar = figure.colorbar(image, ax=right, fraction=0.06, pad=0.03)
    bar.set_ticks([-1, 0, 1], labels=["÷10", "×1", "×10"])
    bar.ax.tick_params(length=0, pad=4)
    return figure


def _legend(plots: list[Distances]) -> dict[str, Artist]:
    legend: dict[str, Artist] = {"honest slots": Line2D([], [], color=_HONEST)}
    if any(plot.honest < len(plot.values) for plot in plots):
        legend["attackers"] = Line2D([], [], color=_ATTACKER)
    if not all(plot.ordinary.all() for plot in plots):
        legend["rounds of full gradients"] = Line2D([], [], color="#555555", marker=".", ls="")
    return legend


def _lines(axes: Axes, distances: Distances) -> None:
    # A slot that the rule returns as it is lies at distance 0, which a logarithm cannot show.
    floor, usual = distances.floor, distances.ordinary
    values = np.where(distances.values >= floor, decades(distances.values, floor), np.nan)
    rounds = distances.rounds
    for rows, colour in [
        (values[: distances.honest], _HONEST),
        (values[distances.honest :], _ATTACKER),
    ]:
        if len(rows) > _MAX_LINES:
            low, high = np.fmin.reduce(rows)[usual], np.fmax.reduce(rows)[usual]
            axes.fill_between(rounds[usual], low, high, color=colour, alpha=0.25, lw=0)
            rows = column_medians(rows)[np.newaxis]
        for row in rows:
            marker = "." if np.isfinite(row[usual]).sum() < 3 else ""
            axes.plot(rounds[usual], row[usual], color=colour, lw=0.9, alpha=0.75, marker=marker)
        # Some attacks, such as flipped labels on a linear model, show in these rounds alone.
        if not usual.all():
            axes.plot(np.tile(rounds[~usual], len(rows)), rows[:, ~usual].ravel(), ".", c=colour)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    budget_axis(axes, "Rounds", rounds[-1])
    value_axis(axes, finite.min(), finite.max(), "log")
