"""Compressors that keep K = ⌈ratio·d⌉ coordinates."""

import numpy as np

from byzmarina.compressors.base import Compressor, Encoding
from byzmarina.compressors.codecs import Largest
from byzmarina.randomness import generator


class RandK(Compressor):
    """Random coordinates, times d/K. No indices are sent: both ends derive them from the key."""

    @property
    def variance(self) -> float:
        return (1 + super().variance) * self.dimension / self.keep - 1

    def encoding(self, key: int, stream: int) -> Encoding:
        mask = generator(key, stream).choice(self.dimension, self.keep, False, shuffle=False)
        return Encoding(self.values, self.keep, np.sort(mask), self.dimension / self.keep)


class TopK(Compressor):
    """The largest magnitudes, unscaled."""

    unbiased = False

    @property
    def variance(self) -> float:
        """That of RandK, which top-k is never worse than; only automatic steps read it."""
        return self.dimension / self.keep - 1

    def encoding(self, key: int, stream: int) -> Encoding:
        return Encoding(Largest(self.keep, self.values), self.dimension)
