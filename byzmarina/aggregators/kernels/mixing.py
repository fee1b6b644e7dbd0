"""Weighted sums of rows. Weights are not negative and sum to 1 at most.

Such a sum of finite numbers can pass the largest one only by rounding, so results are clamped.
Each kernel returns whether none needed it, which also shows that the rows it read were finite.
"""

import numpy as np

from byzmarina.aggregators.kernels import helper, kernel
from byzmarina.arrays import Array

SPARSE_COLUMNS = 2048
DENSE_COLUMNS = 1024
"""Columns at a time: the running sums should stay in the L1 cache."""
BLOCK = 4
"""`mix_densely` adds this many rows into this many sums at once."""


@helper()
def _clamp(value: float, largest: float) -> float:
    value = largest if value > largest else value
    return -largest if value < -largest else value


@kernel("contract")
def mix_sparsely(
    block: Array, first: int, last: int, out: Array, members: Array, weights: Array, kept: float
) -> bool:
    """out[i] ← kept·out[i] + Σⱼ weights[i, j]·block[members[i, j]], summed in float64."""
    largest = np.finfo(block.dtype).max
    total = np.empty(SPARSE_COLUMNS, np.float64)
    size = members.shape[1]
    in_range = True
    for begin in range(first, last, SPARSE_COLUMNS):
        width = np.uintp(min(SPARSE_COLUMNS, last - begin))
        source, target = np.uintp(begin), np.uintp(begin - first)
        for i in range(len(members)):
            for k in range(width):
                total[k] = kept * out[i, target + k] if kept else 0.0
            for j in range(0, size, 2):
                # Two rows a pass halve the traffic to `total`.
                a, u = members[i, j], weights[i, j]
                b, v = (members[i, j + 1], weights[i, j + 1]) if j + 1 < size else (a, 0.0)
                for k in range(width):
                    total[k] = total[k] + u * block[a, source + k] + v * block[b, source + k]
            for k in range(width):
                in_range &= abs(total[k]) <= largest
                out[i, target + k] = _clamp(total[k], largest)
    return in_range


@helper()
def _four(matrix: Array, i: int, j: int) -> Array:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@helper("contract")
def _add_products(total: float, w: Array, x: Array) -> Array:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]


@kernel()
def mix_densely(block: Array, first: int, last: int, out: Array, matrix: Array) -> bool:
    """out ← matrix @ block, in the block's precision. Zeros pad `matrix` to whole blocks."""
    largest = np.finfo(block.dtype).max
    totals = np.empty(BLOCK * DENSE_COLUMNS, block.dtype)
    second, third = np.uintp(DENSE_COLUMNS), np.uintp(2 * DENSE_COLUMNS)
    fourth = np.uintp(3 * DENSE_COLUMNS)
    top = len(block) - 1
    in_range = True
    for begin in range(first, last, DENSE_COLUMNS):
        width = np.uintp(min(DENSE_COLUMNS, last - begin))
        source, target = np.uintp(begin), np.uintp(begin - first)
        for i in range(0, len(out), BLOCK):
            for k in range(width):
                totals[k] = totals[second + k] = totals[third + k] = totals[fourth + k] = 0
            for a in range(0, len(block), BLOCK):
                b, c, d = min(a + 1, top), min(a + 2, top), min(a + 3, top)
                w0, w1 = _four(matrix, i, a), _four(matrix, i + 1, a)
                w2, w3 = _four(matrix, i + 2, a), _four(matrix, i + 3, a)
                for k in range(width):
                    at = source + k
                    x = block[a, at], block[b, at], block[c, at], block[d, at]
                    totals[k] = _add_products(totals[k], w0, x)
                    totals[second + k] = _add_products(totals[second + k], w1, x)
                    totals[third + k] = _add_products(totals[third + k], w2, x)
                    totals[fourth + k] = _add_products(totals[fourth + k], w3, x)
            for row in range(i, min(i + BLOCK, len(out))):
                at = np.uintp((row - i) * DENSE_COLUMNS)
                for k in range(width):
                    in_range &= abs(totals[at + k]) <= largest
                    out[row, target + k] = _clamp(totals[at + k], largest)
    return in_range
