"""The state that the server and every worker keep equal by replaying the same steps."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from byzmarina.arrays import Array, Floats, copy, index, namespace, scaled_sum, take, to_host
from byzmarina.compressors import Payload
from byzmarina.methods import Call, Method


class Step(NamedTuple):
    """How a training round ended: all that a replica needs to follow."""

    call: Call
    change: Payload
    size: float


class Overflow(Exception):
    """A step would have left the model not finite, and was not taken."""


@dataclass
class Replica:
    """The model as one party holds it. Its successor may take its memory, unless it is shared."""

    vectors: dict[str, Array]
    """The model "x" and, if the method needs them, its "previous" value and the aggregate "g"."""
    round: int = 0
    step_size: float = 0.0
    is_shared: bool = True

    @classmethod
    def starting_at(cls, x: Array, method: Method) -> Self:
        return cls({"x": x} | method.estimator.first_shared(x))

    @property
    def x(self) -> Array:
        return self.vectors["x"]

    def placed(self, place: Callable[[Floats], Array]) -> Self:
        return replace(self, vectors={name: place(v) for name, v in self.vectors.items()})

    def checksum(self) -> int:
        return zlib.crc32(to_host(self.x).data)

    def shared(self) -> Self:
        """Itself, for one who reads it while the run goes on."""
        self.is_shared = True
        return self

    def after(self, step: Step, method: Method, *, checked: bool = False) -> Replica:
        """x⁺ = x − γg. Products and sums are kept apart, so every device rounds them alike."""
        encoding, x = method.downlink(step.call), self.x
        kept = 1 - step.size * method.config.method.weight_decay
        is_own = method.moves_in_place and not self.is_shared
        if is_own and not checked and encoding.coordinates is None and len(self.vectors) == 1:
            # A second vector of a large model's size would cost more than the arithmetic.
            for piece, change in encoding.codec.decode_pieces(x, step.change, encoding.count):
                scaled_sum(_scaled(x[piece], kept), -step.size, change, out=x[piece])
            return Replica(self.vectors, step.call.round, step.size, is_shared=False)

        change = encoding.decode_beside(x, step.change)
        direction, mask, vectors = method.estimator.follow(
            step.call, change, encoding.coordinates, self.vectors
        )
        moved = _scaled(take(x, mask), kept)
        out = namespace(x).empty_like(x) if moved is x else moved
        moved = scaled_sum(moved, -step.size, direction, out)
        if checked and not np.isfinite(moved).all():
            raise Overflow
        if mask is not None:
            x = x if is_own else copy(x)
            if kept != 1:
                x *= kept
            x[index(x, mask)] = moved
        vectors["x"] = moved if mask is None else x
        return Replica(vectors, step.call.round, step.size, is_shared=False)


def _scaled(vector: Array, factor: float) -> Array:
    return vector if factor == 1 else vector * factor
