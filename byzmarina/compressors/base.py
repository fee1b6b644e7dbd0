"""What a compressor is: a choice of coordinates that both ends can derive, and a codec."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from byzmarina.arrays import Array, Floats, Mask, take
from byzmarina.compressors.codecs import Codec, Payload, Raw
from byzmarina.compressors.quantize import Quantized
from byzmarina.config import CompressorConfig


@dataclass(frozen=True, slots=True)
class Encoding:
    """The form that one vector must take on the wire in one round."""

    codec: Codec
    count: int
    coordinates: Mask = None
    gain: float = 1.0
    """The factor that makes up for the coordinates left out."""

    @property
    def limit(self) -> int:
        return self.codec.limit(self.count)

    def unbiased(self, vector: Array, rng: np.random.Generator) -> Payload:
        """Q(vector), whose expectation is the vector."""
        values = self._sent(vector)
        return self.codec.encode(values if self.gain == 1 else values * self.gain, rng)

    def nearest(self, vector: Array) -> Payload:
        """C(vector), the closest thing that can be sent. It is biased but contractive."""
        return self.codec.encode(self._sent(vector), None)

    def decode(self, payload: Payload) -> Floats:
        """The values at `coordinates`."""
        return self.codec.decode(payload, self.count)

    def decode_beside(self, reference: Array, payload: Payload) -> Array:
        """The same, as the kind and on the device of `reference`."""
        return self.codec.decode_beside(reference, payload, self.count)

    def _sent(self, vector: Array) -> Array:
        """A shorter vector than the model is taken to be just the coordinates that are sent."""
        is_cut = isinstance(self.coordinates, slice) and len(vector) == self.count
        return vector if is_cut else take(vector, self.coordinates)


class Compressor:
    """Sends every coordinate, quantised if `bits` is set. Subclasses choose fewer."""

    unbiased = True

    def __init__(self, config: CompressorConfig, dimension: int, dtype: np.dtype[Any]) -> None:
        self.config = config
        self.dimension = dimension
        self.values: Codec = Quantized(dtype, config.bits) if config.bits else Raw(dtype)
        # Rounded first, because 0.07 * 100 is slightly more than 7.
        self.keep = max(1, math.ceil(round(config.ratio * dimension, 6)))

    @property
    def variance(self) -> float:
        """ω, for which E‖Q(v) − v‖² ≤ ω‖v‖²."""
        return self.values.variance if isinstance(self.values, Quantized) else 0.0

    def encoding(self, key: int, stream: int) -> Encoding:
        """A function of its arguments alone. With shared masks all slots get the same stream."""
        return Encoding(self.values, self.dimension)
