"""How a known number of values becomes bytes, and how untrusted bytes become values again."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from byzmarina.arrays import Array, Floats, beside, largest, pieces, take, to_host
from byzmarina.errors import Reason, Refusal

Payload = bytes | memoryview


class Codec(ABC):
    """One way to write values as bytes, and to read them back."""

    lossless = False

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype

    @abstractmethod
    def limit(self, count: int) -> int:
        """The most bytes that `count` values can take."""

    @abstractmethod
    def encode(self, values: Array, rng: np.random.Generator | None) -> Payload:
        """Rounds without bias if given `rng`, and otherwise to the nearest."""

    @abstractmethod
    def decode(self, payload: Payload, count: int) -> Floats:
        """Exactly `count` values, perhaps not finite, or a `Refusal`."""

    def decode_beside(self, reference: Array, payload: Payload, count: int) -> Array:
        """The same values, as the kind and on the device of `reference`."""
        return beside(reference, self.decode(payload, count))

    def decode_pieces(
        self, reference: Array, payload: Payload, count: int
    ) -> Iterator[tuple[slice, Array]]:
        """The same values and their places, a piece at a time, for one who need not hold all."""
        values = self.decode_beside(reference, payload, count)
        return ((piece, values[piece]) for piece in pieces(reference, count))


class Raw(Codec):
    """Little-endian floats."""

    lossless = True

    def limit(self, count: int) -> int:
        return count * self.dtype.itemsize

    def encode(self, values: Array, rng: np.random.Generator | None = None) -> Payload:
        return np.ascontiguousarray(to_host(values), self.dtype).view(np.uint8).data

    def decode(self, payload: Payload, count: int) -> Floats:
        if len(payload) != self.limit(count):
            raise Refusal(Reason.WRONG_LENGTH)
        return np.frombuffer(payload, self.dtype)


class Largest(Codec):
    """The `keep` largest magnitudes: their rising positions, then their values."""

    def __init__(self, keep: int, values: Codec) -> None:
        super().__init__(values.dtype)
        self._keep = keep
        self._values = values

    def limit(self, count: int) -> int:
        return self._keep * np.min_scalar_type(count - 1).itemsize + self._values.limit(self._keep)

    def encode(self, values: Array, rng: np.random.Generator | None) -> Payload:
        positions = largest(abs(values), self._keep)
        packed = positions.astype(np.min_scalar_type(len(values) - 1)).tobytes()
        return packed + self._values.encode(take(values, positions), rng)

    def decode(self, payload: Payload, count: int) -> Floats:
        index_type = np.min_scalar_type(count - 1)
        split = self._keep * index_type.itemsize
        if len(payload) < split:
            raise Refusal(Reason.WRONG_LENGTH)
        positions = np.frombuffer(payload, index_type, self._keep)
        if positions[-1] >= count or (positions[1:] <= positions[:-1]).any():
            raise Refusal(Reason.MALFORMED)
        kept = self._values.decode(payload[split:], self._keep)
        values = np.zeros(count, self.dtype)
        values[positions] = kept
        return values
