"""The sums behind a round's statistics."""

import numpy as np

from byzmarina.aggregators.kernels import kernel
from byzmarina.arrays import Array

COLUMNS = 1024
"""Columns at a time: they are read twice, the second time from the cache."""


@kernel("reassoc", "contract")
def add_moments(
    block: Array, first: int, last: int, point: Array, honest: int, sums: Array
) -> bool:
    """Adds each row's squared distances from zero, `point` and the honest mean to `sums[:, i]`.

    Returns whether the first two stayed finite.
    """
    mean = np.empty(COLUMNS, np.float64)
    share = 1 / max(honest, 1)
    finite = True
    for begin in range(first, last, COLUMNS):
        width, source = np.uintp(min(COLUMNS, last - begin)), np.uintp(begin)
        for k in range(width):
            mean[k] = 0.0
        for i in range(honest):
            for k in range(width):
                mean[k] += share * block[i, source + k]
        for i in range(len(block)):
            from_zero = from_point = from_mean = 0.0
            for k in range(width):
                value = np.float64(block[i, source + k])
                to_point, to_mean = value - point[source + k], value - mean[k]
                from_zero += value * value
                from_point += to_point * to_point
                from_mean += to_mean * to_mean
            sums[0, i] += from_zero
            sums[1, i] += from_point
            sums[2, i] += from_mean
            finite &= sums[0, i] + sums[1, i] < np.inf
    return finite
