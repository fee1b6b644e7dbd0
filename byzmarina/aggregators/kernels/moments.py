"""The sums behind a round's statistics."""

import numpy as np

from byzmarina.aggregators.kernels import helper, kernel
from byzmarina.arrays import Array

COLUMNS = 1024
"""Columns at a time: they are read twice, the second time from the cache."""


@helper("reassoc", "contract")
def _add_squares(sums: Array, a: float, b: float, c: float) -> Array:
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c


@kernel("contract")
def add_moments(
    block: Array, first: int, last: int, point: Array, honest: int, scale: float, sums: Array
) -> bool:
    """Adds each row's squared distances from zero, `point` and the honest mean to `sums[:, i]`.

    All values are first multiplied by `scale`. Returns whether the first two stayed finite.
    """
    mean = np.empty(COLUMNS, np.float64)
    share = scale / max(honest, 1)
    finite = True
    for begin in range(first, last, COLUMNS):
        width, source = np.uintp(min(COLUMNS, last - begin)), np.uintp(begin)
        for k in range(width):
            mean[k] = 0.0
        for i in range(honest):
            for k in range(width):
                mean[k] += share * block[i, source + k]
        for i in range(len(block)):
            found = (0.0, 0.0, 0.0)
            for k in range(width):
                value = scale * block[i, source + k]
                to_point = value - scale * point[source + k]
                found = _add_squares(found, value, to_point, value - mean[k])
            for which in range(3):
                sums[which, i] += found[which]
            finite &= sums[0, i] + sums[1, i] < np.inf
    return finite
