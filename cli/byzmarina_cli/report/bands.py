"""The spread of a curve over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from byzmarina.arrays import Floats
from byzmarina_cli.report.measures import Measure
from byzmarina_cli.report.runs import LOST, Run


@dataclass(frozen=True)
class Band:
    x: Floats
    low: Floats
    median: Floats
    high: Floats


def band_over(runs: Sequence[Run], measure: Measure, budget: str) -> Band:
    """The median and range at equal rounds, placed at the median budget spent by then.

    A lost run counts as the worst value after its end, so that the median never improves by
    dropping it. Where that makes the median infinite, the band ends.
    """
    curves = [run.curve() for run in runs]
    rounds = max((curve["round"] for curve in curves), key=lambda rounds: rounds[-1])

    def aligned(key: str) -> Floats:
        return np.array(
            [np.interp(rounds, curve["round"], curve[key], right=np.nan) for curve in curves]
        )

    x, y = aligned(budget), aligned(measure.key)
    y[~np.isfinite(y)] = np.nan
    ranked = y.copy()
    for row, run in zip(ranked, runs, strict=True):
        if run.status in LOST:
            row[np.isnan(row) & (rounds > 0)] = measure.worst
    median = column_medians(ranked)
    keep = np.isfinite(median) & np.isfinite(x).any(axis=0)
    low, high = np.fmin.reduce(y)[keep], np.fmax.reduce(y)[keep]
    return Band(column_medians(x)[keep], low, median[keep], high)


def column_medians(rows: Floats) -> Floats:
    """By column, without the NaNs. Unlike `nanmedian`, it is silent about empty columns."""
    ordered = np.sort(rows, axis=0)
    count = (~np.isnan(rows)).sum(axis=0)
    column = np.arange(rows.shape[1])
    middle: Floats = ordered[(count - 1) // 2, column] / 2 + ordered[count // 2, column] / 2
    return middle
