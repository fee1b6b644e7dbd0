"""What the records say about each round's vectors."""

import numpy as np

from byzmarina.aggregators import threads
from byzmarina.aggregators.host import as_plain
from byzmarina.aggregators.kernels.moments import add_moments
from byzmarina.arrays import Floats

SHRINK = 2.0**-560


def statistics(rows: Floats, aggregate: Floats, honest: int) -> tuple[Floats, Floats, float]:
    """Each row's norm, each row's distance from `aggregate`, and the honest rows' variance.

    The variance is the mean squared distance of the first `honest` rows from their own mean, and 0
    if there are none. All are float64, and infinite only if the true value is too large for it.
    """
    honest, aggregate = min(honest, len(rows)), as_plain(aggregate, rows.dtype)
    squares, finite = _moments(rows, aggregate, honest, 1.0)
    lengths = np.sqrt(squares)
    if not finite:
        # Squares overflow float64 long before lengths do.
        shrunk = np.sqrt(_moments(rows, aggregate, honest, SHRINK)[0])
        with np.errstate(over="ignore"):
            lengths = np.where(np.isfinite(lengths), lengths, shrunk / SHRINK)
    return lengths[0], lengths[1], sum(squares[2, :honest].tolist()) / max(honest, 1)


def _moments(rows: Floats, point: Floats, honest: int, scale: float) -> tuple[Floats, bool]:
    parts = threads.shares(rows.size)
    sums = np.zeros((parts, 3, len(rows)))

    def work(part: int, first: int, last: int) -> bool:
        return add_moments(rows, first, last, point, honest, scale, sums[part])

    finite = threads.split(work, rows.shape[1], parts)
    if parts == 1:
        return sums[0], finite
    with np.errstate(over="ignore"):
        total = sums.sum(axis=0)
    return total, bool(np.isfinite(total).all())
