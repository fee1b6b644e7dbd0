"""Three values a coordinate, chosen for a small error rather than for no bias."""

from typing import Any

import numpy as np

from byzmarina.arrays import Array, namespace, pieces
from byzmarina.compressors.codecs import Payload
from byzmarina.compressors.quantize import Quantized, as_blocks, root_mean_squares

DEAD_ZONE = 0.8
"""In root mean squares. 0.6 has the least error; this has a tenth more, in a tenth fewer bits."""
CAP = 1.5


class CappedTernary(Quantized):
    """−1, 0 or 1, in a unit of at most `CAP` times each block's root mean square.

    With the largest value as the unit, most would round to 0. Error feedback sends the rest later.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(dtype, 2)

    def peaks(self, grid: Array, count: int) -> Array:
        caps = CAP * root_mean_squares(grid, count)
        return namespace(grid).minimum(super().peaks(grid, count), caps)


class FittedTernary(Quantized):
    """Small values become 0, and the others their group's mean magnitude, with their own sign.

    The error is then never longer than the vector, as error feedback needs.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(dtype, 2)

    def encode(self, values: Array, rng: np.random.Generator | None) -> Payload:
        if rng is not None:
            return super().encode(values, rng)
        xp = namespace(values)
        fitted = xp.empty_like(values)
        for piece in pieces(values, len(values)):
            grid, count = as_blocks(values[piece]), piece.stop - piece.start
            sizes = abs(grid)
            cuts = xp.minimum(DEAD_ZONE * root_mean_squares(grid, count), self.peaks(grid, count))
            # Written so that a NaN is kept, for the server to see.
            kept = xp.asarray(~(sizes < cuts[:, None]), dtype=grid.dtype)
            kept *= (xp.einsum("ij,ij->i", sizes, kept) / xp.einsum("ij->i", kept))[:, None]
            fitted[piece] = xp.copysign(kept, grid, out=kept).reshape(-1)[:count]
        return super().encode(fitted, None)
