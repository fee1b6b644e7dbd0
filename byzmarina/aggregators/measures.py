"""What the records say about each round's vectors."""

import numpy as np

from byzmarina.aggregators import threads
from byzmarina.aggregators.host import HostRows
from byzmarina.aggregators.kernels.distance import UNIT
from byzmarina.aggregators.kernels.moments import add_moments
from byzmarina.arrays import Floats


def statistics(rows: Floats, aggregate: Floats, honest: int) -> tuple[Floats, Floats, float]:
    """Each row's norm, each row's distance from `aggregate`, and the honest rows' variance.

    The variance is the mean squared distance of the first `honest` rows from their own mean, and 0
    if there are none. All are float64, and infinite only if the true value is too large for it.
    """
    honest = min(honest, len(rows))
    if aggregate.dtype != rows.dtype or not aggregate.flags.carray:
        aggregate = np.array(aggregate, rows.dtype)
    parts = threads.shares(rows.size)
    sums = np.zeros((parts, 3, len(rows)))

    def work(part: int, first: int, last: int) -> bool:
        return add_moments(rows, first, last, aggregate, honest, sums[part])

    finite = threads.split(work, rows.shape[1], parts)
    if parts > 1:
        with np.errstate(over="ignore"):
            sums = sums.sum(axis=0, keepdims=True)
        finite = bool(np.isfinite(sums[0, :2]).all())
    variance = sum(sums[0, 2, :honest].tolist()) / max(honest, 1)
    if finite:
        roots = np.sqrt(sums[0])
        return roots[0], roots[1], variance
    # Squares overflow float64 long before lengths do.
    careful = HostRows(rows)
    with np.errstate(over="ignore"):
        return careful.distances_to() * UNIT, careful.distances_to(aggregate) * UNIT, variance
