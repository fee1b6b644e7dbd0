"""Means of order statistics, by column."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from byzmarina.aggregators.kernels import helper, kernel
from byzmarina.arrays import Array

LANES = 64
"""Columns that go through the network together: a tile of n × LANES should fit the L1 cache."""
TILES = 16
"""Tiles fetched at once, so that each row is read in runs long enough for the prefetcher."""
CACHE_LINE = 64


def _lanes(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    """A pointer to the LANES values from `offset` on, as one LLVM vector."""
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(start, vector.as_pointer())


def _exchange_code(_typing: Any, panel: Any, low: Any, high: Any) -> Any:
    """Leaves the smaller of each pair of lanes at offset `low` and the larger at `high`.

    Written as vectors because LLVM cannot prove that the two runs never overlap.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        places = [_lanes(context, builder, panel, arguments[0], at) for at in arguments[1:]]
        a, b = (builder.load(place, align=1) for place in places)
        for place, comparison in zip(places, "<>", strict=True):
            # With these flags it is one min or max instruction. A NaN was caught on fetching.
            flags = ("nnan", "nsz")
            first = builder.fcmp_ordered(comparison, a, b, flags=flags)
            builder.store(builder.select(first, a, b, flags=flags), place, align=1)

    return types.void(panel, types.intp, types.intp), emit


def _fetch_code(_typing: Any, panel: Any, to: Any, block: Any, source: Any) -> Any:
    """Copies LANES values between flat offsets, and tells whether all are finite."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = builder.load(_lanes(context, builder, block, *arguments[2:]), align=1)
        builder.store(values, _lanes(context, builder, panel, *arguments[:2]), align=1)
        zero_or_nan = builder.fsub(values, values)
        bad = builder.fcmp_unordered("uno", zero_or_nan, zero_or_nan)
        bits = builder.bitcast(bad, ir.IntType(LANES))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return types.boolean(panel, types.intp, block, types.intp), emit


_exchange: Any = intrinsic(_exchange_code)
_fetch: Any = intrinsic(_fetch_code)


@helper()
def _slide(panel: Array, tile: int, n: int, keep: int, median: Array) -> None:
    """Brings the `keep` values nearest the median to the first rows of a sorted tile.

    They are consecutive in sorted order, so a window slides up while that brings it nearer.
    """
    lower, upper = np.uintp(tile + (n - 1) // 2 * LANES), np.uintp(tile + n // 2 * LANES)
    for k in range(np.uintp(len(median))):
        median[k] = 0.5 * panel[lower + k] + 0.5 * panel[upper + k]
    for row in range(keep, n):
        held, offered = np.uintp(tile + row % keep * LANES), np.uintp(tile + row * LANES)
        for k in range(np.uintp(len(median))):
            old, new = panel[held + k], panel[offered + k]
            panel[held + k] = new if median[k] - old > new - median[k] else old


@kernel("contract")
def ranked_mean(
    block: Array, first: int, last: int, out: Array, pairs: Array, keep: int, nearest: bool
) -> bool:
    """The mean of `keep` values of each column: the middle ones, or those `nearest` the median.

    `pairs` is a network that orders the column well enough. Returns whether the input was finite.
    """
    n, stride = block.shape
    size = n * LANES
    tiles = min(TILES, (last - first + LANES - 1) // LANES)
    panel = np.empty(tiles * size + CACHE_LINE, block.dtype)
    aligned = -np.intp(panel.ctypes.data) % CACHE_LINE // block.itemsize
    total = np.empty(LANES, np.float64)
    lowest = 0 if nearest else (n - keep) // 2
    # A power of two scales exactly, and this one keeps the sum from overflowing.
    shrink = 1.0
    while shrink * keep > 1:
        shrink /= 2

    finite = True
    for begin in range(first, last, tiles * LANES):
        whole, rest = divmod(min(tiles * LANES, last - begin), LANES)
        for row in range(n):
            to = aligned + row * LANES
            for t in range(whole):
                finite &= _fetch(panel, to + t * size, block, row * stride + begin + t * LANES)
            to_rest, from_rest = np.uintp(to + whole * size), np.uintp(begin + whole * LANES)
            for k in range(np.uintp(rest)):
                value = block[row, from_rest + k]
                panel[to_rest + k] = value
                finite &= value - value == 0

        for t in range(whole + (rest > 0)):
            tile = aligned + t * size
            for step in range(np.uintp(len(pairs))):
                _exchange(panel, tile + pairs[step, 0] * LANES, tile + pairs[step, 1] * LANES)
            if nearest:
                _slide(panel, tile, n, keep, total)
            width = np.uintp(LANES if t < whole else rest)
            for k in range(LANES):
                total[k] = 0.0
            for row in range(lowest, lowest + keep):
                at = np.uintp(tile + row * LANES)
                for k in range(width):
                    total[k] += shrink * panel[at + k]
            at = np.uintp(begin - first + t * LANES)
            for k in range(width):
                out[at + k] = total[k] / (shrink * keep)
    return finite
