"""SparseLoCo's compressor: the same share of each chunk of a model, in two bits a value."""

import math
from collections.abc import Sequence

import numpy as np

from byzmarina.arrays import Array, Floats, Indices, largest, to_host
from byzmarina.compressors.codecs import Codec, Payload
from byzmarina.compressors.gaps import Sparse
from byzmarina.errors import Reason, Refusal

SIDE = 64
CHUNK = SIDE * SIDE
GROUP = 256


class LargestOfChunks(Sparse):
    """A chunk is a 64 × 64 tile of a matrix that such tiles fill, or else 4,096 entries in a row.

    No chunk spans two tensors, and each sends at least one entry.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], ratio: float, values: Codec) -> None:
        self._chunks: list[tuple[Indices, int]] = []
        start = 0
        for shape in shapes:
            places = np.arange(start, start := start + math.prod(shape), dtype=np.int32)
            if len(shape) == 2 and not (shape[0] % SIDE or shape[1] % SIDE):
                tiles = places.reshape(shape[0] // SIDE, SIDE, shape[1] // SIDE, SIDE)
                places = tiles.swapaxes(1, 2).ravel()
            for first in range(0, len(places), CHUNK):
                chunk = places[first : first + CHUNK]
                self._chunks.append((chunk, max(1, round(ratio * len(chunk)))))
        super().__init__(sum(keep for _, keep in self._chunks), values)

    def choose(self, values: Array) -> Indices:
        sizes = abs(to_host(values))
        kept = [chunk[largest(sizes.take(chunk), keep)] for chunk, keep in self._chunks]
        return np.sort(np.concatenate(kept))


class FourLevels(Codec):
    """A sign, and a choice between the two magnitudes that fit each group of 256 values best.

    Layout: the largest magnitude as one float; each group's two as half floats, in units of that;
    then two bits a value. It always rounds to the nearest.
    """

    def limit(self, count: int) -> int:
        return self.dtype.itemsize + 4 * -(-count // GROUP) + -(-count // 4)

    def encode(self, values: Array, rng: np.random.Generator | None) -> Payload:
        host = to_host(values).astype(self.dtype)
        top = abs(host).max()
        sizes, groups = abs(host) / (top or 1), np.arange(len(host)) // GROUP
        cuts = np.bincount(groups, sizes) / np.bincount(groups)
        # Lloyd's algorithm, which has all but settled by then.
        for _ in range(4):
            is_large = sizes > cuts[groups]
            bins, count = 2 * groups + is_large, 2 * len(cuts)
            levels = np.bincount(bins, sizes, count) / np.bincount(bins, None, count).clip(min=1)
            cuts = levels.reshape(-1, 2).mean(axis=1)
        codes = np.packbits(np.stack([host < 0, is_large], axis=1))
        return b"".join([top.tobytes(), levels.astype("<f2").tobytes(), codes.tobytes()])

    def decode(self, payload: Payload, count: int) -> Floats:
        if len(payload) != self.limit(count):
            raise Refusal(Reason.WRONG_LENGTH)
        top = np.frombuffer(payload, self.dtype, 1)[0]
        levels = np.frombuffer(payload, "<f2", 2 * -(-count // GROUP), self.dtype.itemsize)
        codes = np.frombuffer(payload, np.uint8, offset=self.dtype.itemsize + levels.nbytes)
        is_negative, is_large = np.unpackbits(codes, count=2 * count).reshape(count, 2).T
        sizes = (top * levels.astype(self.dtype))[2 * (np.arange(count) // GROUP) + is_large]
        values: Floats = np.where(is_negative, -sizes, sizes)
        return values
