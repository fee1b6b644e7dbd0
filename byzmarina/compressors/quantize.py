"""Stochastic rounding to a few bits, entropy coded.

Layout: the largest magnitude as one float; a byte for each block, giving its scale as a fraction
of that; then the codes, packed several to a byte and Huffman coded as a bare Zstandard frame.
Only the scales and the packed codes pass between a GPU and the host.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import zstandard

from byzmarina.arrays import Array, Floats, beside, namespace, pieces, to_host
from byzmarina.compressors.codecs import Codec, Payload
from byzmarina.errors import Reason, Refusal

BLOCK = 128

# Eight scales an octave, from square roots alone: unlike powers, they round alike on all machines.
_EIGHTH = math.sqrt(math.sqrt(math.sqrt(0.5)))
_FRACTIONS = np.cumprod([1.0] + [_EIGHTH] * 255)
_RISING = -_FRACTIONS[1:]
_DRAWN = 1 << 16
_WINDOW_BITS = 17
# Codes seldom repeat, so the search for repeats is as brief as it can be made.
_CODING = zstandard.ZstdCompressionParameters(
    format=zstandard.FORMAT_ZSTD1_MAGICLESS,
    strategy=zstandard.STRATEGY_FAST,
    min_match=7,
    hash_log=6,
    window_log=_WINDOW_BITS,
    write_content_size=True,
)


class Quantized(Codec):
    """Whole multiples of a unit, which each block of values has of its own."""

    def __init__(self, dtype: np.dtype[Any], bits: int) -> None:
        super().__init__(dtype)
        self._levels: int = 2 ** (bits - 1) - 1
        self._per_byte = per_byte = 8 // bits
        symbols = 2 * self._levels + 1
        places = symbols ** np.arange(per_byte)
        # Read as one integer and multiplied by this, a byte's codes add up in the highest byte.
        self._packer = int.from_bytes(bytes(places.tolist()), "big", signed=True)
        # Every byte decodes to codes within range, so none needs checking.
        self._codes_of_byte = (np.arange(256)[:, None] // places % symbols - self._levels).astype(
            dtype
        )

    @property
    def variance(self) -> float:
        """A bound on ω, as for QSGD (Alistarh et al., 2017), with the scale rounded up."""
        step = 1 / (_EIGHTH * self._levels)
        return min(BLOCK * step**2 / 4, math.sqrt(BLOCK) * step)

    def limit(self, count: int) -> int:
        blocks, packed = self._sizes(count)
        return self.dtype.itemsize + blocks + packed + packed // 8 + 16

    def peaks(self, grid: Array, count: int) -> Array:
        """For each block, what its highest code stands for. Larger values are cut to that."""
        xp = namespace(grid)
        # Magnitudes are ordered like their bits, NaN last, and integers compare twice as fast.
        bits = abs(grid).view(xp.int32 if grid.itemsize == 4 else xp.int64)
        if xp is np:  # Its maximum along short rows is slow.
            starts = np.arange(0, bits.size, BLOCK)
            return np.maximum.reduceat(bits.ravel(), starts).view(grid.dtype)
        return xp.amax(bits, 1).view(grid.dtype)

    def encode(self, values: Array, rng: np.random.Generator | None) -> Payload:
        xp, (blocks, packed) = namespace(values), self._sizes(len(values))
        parts = [(piece, as_blocks(values[piece])) for piece in pieces(values, len(values))]
        peaks = xp.concatenate([self.peaks(grid, at.stop - at.start) for at, grid in parts])
        peaks = to_host(peaks).astype(self.dtype, copy=False)
        top = peaks.max()
        scales = _RISING.searchsorted(peaks / -(top or 1), "right").astype(np.uint8)
        steps = self._steps(top, scales)
        steps = beside(values, np.where(steps > 0, steps, 1))
        noise = None if rng is None else _noise(rng, parts[0][1])

        words = xp.empty(blocks * BLOCK // self._per_byte, dtype=xp.uint8, device=values.device)
        for piece, grid in parts:
            first = piece.start // BLOCK
            codes = grid / steps[first : first + len(grid)]
            codes += 0.5 if noise is None else noise[: len(grid)]
            part = self._packed(xp.floor(codes, out=codes).reshape(-1))
            start = piece.start // self._per_byte
            words[start : start + len(part)] = part
        coded = zstandard.ZstdCompressor(compression_params=_CODING).compress(
            to_host(words)[:packed].data
        )
        return b"".join([top.tobytes(), scales.tobytes(), coded])

    def decode(self, payload: Payload, count: int) -> Floats:
        values: Floats = self.decode_beside(_FRACTIONS, payload, count)
        return values

    def decode_beside(self, reference: Array, payload: Payload, count: int) -> Array:
        values = None
        for piece, part in self.decode_pieces(reference, payload, count):
            if len(part) == count:
                return part
            if values is None:
                values = namespace(part).empty(count, dtype=part.dtype, device=part.device)
            values[piece] = part
        return values

    def decode_pieces(
        self, reference: Array, payload: Payload, count: int
    ) -> Iterator[tuple[slice, Array]]:
        xp, (blocks, packed) = namespace(reference), self._sizes(count)
        header = self.dtype.itemsize + blocks
        if len(payload) < header:
            raise Refusal(Reason.WRONG_LENGTH)
        words = beside(reference, np.frombuffer(_unzipped(payload[header:], packed), np.uint8))
        top = np.frombuffer(payload, self.dtype, 1)[0]
        scales = np.frombuffer(payload, np.uint8, blocks, self.dtype.itemsize)
        steps = beside(reference, self._steps(top, scales))
        table = beside(reference, self._codes_of_byte)
        for piece in pieces(reference, count):
            own = words[piece.start // self._per_byte : -(-piece.stop // self._per_byte)]
            codes = table.take(own, 0, mode="clip") if xp is np else table[own.long()]
            grid, first = as_blocks(codes.reshape(-1)), piece.start // BLOCK
            grid *= steps[first : first + len(grid)]
            yield piece, grid.reshape(-1)[: piece.stop - piece.start]

    def _packed(self, codes: Array) -> Array:
        xp, levels, width = namespace(codes), self._levels, 8 * self._per_byte
        # Small integers are clipped faster than floats, but must hold a code that is too large.
        digits = xp.asarray(codes, dtype=xp.int16 if width == 8 else xp.int8)
        digits = xp.asarray(xp.clip(digits, -levels, levels, out=digits), dtype=xp.int8)
        digits = digits.view(xp.uint8)
        digits += levels
        if width == 8:
            return digits
        whole = digits.view(getattr(xp, f"int{width}"))
        whole *= self._packer
        whole >>= width - 8
        return whole

    def _sizes(self, count: int) -> tuple[int, int]:
        return -(-count // BLOCK), -(-count // self._per_byte)

    def _steps(self, top: Any, scales: Any) -> Floats:
        """For each block, as a column, the distance between neighbouring codes."""
        steps: Floats = (top * (_FRACTIONS[scales] / self._levels)).astype(self.dtype)
        return steps[:, None]


def as_blocks(values: Array) -> Array:
    """A row for each `BLOCK` values, with zeros after the last. It may be a view."""
    if missing := -len(values) % BLOCK:
        xp = namespace(values)
        values = xp.concatenate(
            [values, xp.zeros(missing, dtype=values.dtype, device=values.device)]
        )
    return values.reshape(-1, BLOCK)


def root_mean_squares(grid: Array, count: int) -> Array:
    """Of each block of a grid that holds `count` values, in float64 so that none overflows."""
    xp = namespace(grid)
    wide = xp.asarray(grid, dtype=xp.float64)
    squares = xp.einsum("ij,ij->i", wide, wide) / BLOCK
    squares[-1] *= BLOCK / (count % BLOCK or BLOCK)
    return xp.asarray(xp.sqrt(squares), dtype=grid.dtype)


def _noise(rng: np.random.Generator, grid: Array) -> Array:
    """Uniform numbers for a grid as large as this one.

    Drawing costs more than all the rest, so they repeat after `_DRAWN` values. The mean and the
    variance of a rounding need only each number by itself to be uniform.
    """
    drawn = beside(grid, rng.random((min(len(grid), _DRAWN // BLOCK), BLOCK), np.float32))
    repeats = -(-len(grid) // len(drawn))
    return drawn if repeats == 1 else namespace(grid).tile(drawn, (repeats, 1))


def _unzipped(frame: Payload, size: int) -> bytes:
    """The size that the frame claims is checked first, since that much is allocated."""
    try:
        claimed = zstandard.get_frame_parameters(frame, format=_CODING.format).content_size
        if claimed != size:
            raise Refusal(Reason.WRONG_LENGTH)
        reader = zstandard.ZstdDecompressor(
            max_window_size=1 << _WINDOW_BITS, format=_CODING.format
        )
        return reader.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise Refusal(Reason.MALFORMED) from None
