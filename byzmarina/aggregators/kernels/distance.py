"""Euclidean distances that are right over the whole range of the floating-point type.

Differences are squared directly, so rows that lie close together far from the origin lose nothing.
A run of columns is summed in the input's precision. If that sum is large or small enough to have
overflowed or underflowed, the run is done again, rescaled, while it is still in the cache.

A distance is gathered in two parts, `sums[0]` and `sums[1]`: the sum of the ordinary runs'
squares, and the length, in UNIT, of the rescaled runs.
"""

import math

import numpy as np

from byzmarina.aggregators.kernels import helper, kernel
from byzmarina.arrays import Array

UNIT = 2.0**32
"""Distances are given in this unit, in which none between finite rows overflows float64."""
PAIR_COLUMNS = 1024
POINT_COLUMNS = 4096
"""The length of a run. For pairs, four rows of it should fit the L1 cache, and all rows the L2."""


@helper()
def _is_safe(squares: float, itemsize: int) -> bool:
    smallest, largest = (2.0**-100, 2.0**127) if itemsize == 4 else (2.0**-900, 2.0**900)
    return smallest <= squares <= largest


@helper("reassoc", "contract")
def _plus(total: float, term: float) -> float:
    """An addition that may be reordered, and so vectorised, while those around it may not."""
    return total + term


@helper()
def _rescaled_length(x: Array, y: Array, squares: float) -> float:
    """‖x − y‖ in UNIT, given a sum of `squares` that was not safe."""
    differ = squares != 0
    for k in range(np.uintp(len(x))):
        differ |= x[k] != y[k]
    if not differ:
        return 0.0
    scale = 1.0 if x.itemsize == 4 else 2.0**560
    before, after = (1.0, scale) if squares < 1 else (1 / scale, 1.0)
    total = 0.0
    for k in range(np.uintp(len(x))):
        gap = (before * x[k] - before * y[k]) * after
        total = _plus(total, gap * gap)
    return math.sqrt(total) / UNIT / before / after


@helper("reassoc", "contract")
def _add_squares(sums: Array, x: float, y: Array) -> Array:
    a, b, c, d = x - y[0], x - y[1], x - y[2], x - y[3]
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d


@kernel()
def add_pairs(block: Array, first: int, last: int, sums: Array) -> None:
    """Adds to `sums[:, i, j]`, for i < j. Four rows meet four others at a time, in registers."""
    n, top = len(block), len(block) - 1
    zero = block.dtype.type(0)
    for begin in range(first, last, PAIR_COLUMNS):
        end = min(begin + PAIR_COLUMNS, last)
        for i0 in range(0, top, 4):
            i1, i2, i3 = min(i0 + 1, top), min(i0 + 2, top), min(i0 + 3, top)
            for j0 in range(i0 + 1, n, 4):
                j1, j2, j3 = min(j0 + 1, top), min(j0 + 2, top), min(j0 + 3, top)
                s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
                for k in range(np.uintp(begin), np.uintp(end)):
                    y = block[j0, k], block[j1, k], block[j2, k], block[j3, k]
                    s0 = _add_squares(s0, block[i0, k], y)
                    s1 = _add_squares(s1, block[i1, k], y)
                    s2 = _add_squares(s2, block[i2, k], y)
                    s3 = _add_squares(s3, block[i3, k], y)
                found = s0 + s1 + s2 + s3
                for i in range(i0, i3 + 1):
                    for j in range(max(j0, i + 1), j3 + 1):
                        squares = found[4 * (i - i0) + j - j0]
                        if _is_safe(squares, block.itemsize):
                            sums[0, i, j] += squares
                        else:
                            x, z = block[i, begin:end], block[j, begin:end]
                            length = _rescaled_length(x, z, squares)
                            sums[1, i, j] = math.hypot(sums[1, i, j], length)


@kernel("contract")
def add_to_point(block: Array, first: int, last: int, point: Array, sums: Array) -> None:
    """Adds to `sums[:, 0, i]` for the distance of row i from `point`."""
    for begin in range(first, last, POINT_COLUMNS):
        end = min(begin + POINT_COLUMNS, last)
        y = point[begin - first : end - first]
        for i in range(len(block)):
            x = block[i, begin:end]
            squares = block.dtype.type(0)
            for k in range(np.uintp(len(x))):
                gap = x[k] - y[k]
                squares = _plus(squares, gap * gap)
            if _is_safe(squares, block.itemsize):
                sums[0, 0, i] += squares
            else:
                sums[1, 0, i] = math.hypot(sums[1, 0, i], _rescaled_length(x, y, squares))


@kernel()
def gather(parts: Array, out: Array) -> bool:
    """Joins each thread's sums into distances, and tells whether all are finite.

    A square `out` with more than one row is for pairs, and is made symmetric.
    """
    pairs = len(out) > 1
    finite = True
    for i in range(len(out)):
        for j in range(i if pairs else 0, out.shape[1]):
            squares = rescaled = 0.0
            for part in range(len(parts)):
                squares += parts[part, 0, i, j]
                if parts[part, 1, i, j] != 0:
                    rescaled = math.hypot(rescaled, parts[part, 1, i, j])
            length = math.sqrt(squares) / UNIT
            out[i, j] = math.hypot(length, rescaled) if rescaled != 0 else length
            finite &= out[i, j] < math.inf
            if pairs:
                out[j, i] = out[i, j]
    return finite
