"""What a method is: a worker half that makes a vector, and a server half that places it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from byzmarina.arrays import Array, Floats, Indices
from byzmarina.compressors import Encoding, Raw, compressor_class
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.randomness import derive
from byzmarina.tasks.base import Batch, Constants, Objective

State = dict[str, Array]


class Kind(IntEnum):
    TRAIN = 0
    REPORT = 1
    SAVE = 2


class Call(NamedTuple):
    """What the server announces when it opens an exchange, as in the proto file."""

    round: int
    kind: int = Kind.TRAIN
    key: int = 0
    phase: int = 0
    dense: bool = False


class Base(Enum):
    """What the server adds a worker's vector to, before the rule sees it."""

    NOTHING = 0
    AGGREGATE = 1
    MIRROR = 2


@dataclass(slots=True)
class Local:
    """What a worker knows when it makes its vector."""

    objective: Objective
    x: Array
    previous: Array
    """The model before the last step, for methods that set `variance_reduced`."""
    mirror: Array
    """The server's copy of this worker's vector, for methods that set `mirror_rate`."""
    state: State
    """Replace its entries, never change them in place: it is kept only if the round counts."""
    missed: bool
    """The server did not get this worker's update in the last round."""
    batch: Batch
    full_batch: Batch
    """All samples, or `method.large_batch` of them."""
    clip: float

    def gradient(self) -> Array:
        """The batch's gradient, no longer than `method.gradient_clip` if that is set."""
        gradient = self.objective.gradient(self.x, self.batch)
        if self.clip:
            gradient *= self.clip / ((gradient @ gradient) ** 0.5).clip(min=self.clip)
        return gradient

    def full_gradient(self) -> Array:
        return self.objective.gradient(self.x, self.full_batch)

    def difference(self) -> Array:
        """Δ: the batch's gradient at x, less the same batch's at the previous model."""
        return self.objective.difference(self.x, self.previous, self.batch)


class Method(ABC):
    base = Base.NOTHING
    mirror_rate = 0.0
    """If positive, both ends move the worker's mirror this far towards each accepted vector."""
    error_feedback = False
    """Whether the method makes up for a biased compressor."""
    variance_reduced = False
    """Whether workers need the previous model."""
    stateful = True
    """Whether a worker keeps anything in `Local.state`."""
    converges_linearly = False
    network_step = 0.1
    """The automatic step where the task's smoothness is unknown."""

    def __init__(self, config: Config, dimension: int, dtype: np.dtype[Any]) -> None:
        self.config = config
        self.dimension = dimension
        self.dtype = dtype
        self.compressor = compressor_class(config.compressor.name)(
            config.compressor, dimension, dtype
        )
        self._dense = Encoding(Raw(dtype), dimension)
        # Drawing a mask costs more than using it, and a round asks for each several times.
        masks = 2 if config.compressor.shared else config.cluster.workers + 1
        self._compressed = lru_cache(maxsize=masks)(self.compressed)

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuses settings with which the method is unsound."""
        if not (cls.error_feedback or compressor_class(config.compressor.name).unbiased):
            raise UserError(
                f"compressor {config.compressor.name!r} is biased, and {config.method.name!r} has "
                "no error feedback to make up for that; use method 'byz-ef21' or "
                "'byz-ef21-momentum', or compressor 'rand-k'"
            )
        if config.method.gradient_clip and (cls.variance_reduced or cls.converges_linearly):
            raise UserError(
                f"method.gradient_clip would bias {config.method.name!r}, which needs exact "
                "gradients; leave it out, or use a method such as 'momentum'"
            )

    # The worker half.

    @abstractmethod
    def vector(self, call: Call, local: Local) -> Array:
        """What the worker sends, before compression."""

    # The server half.

    def draw(self, secret: bytes, round_number: int, p: float) -> tuple[int, int]:
        """The round's key and phase."""
        return derive(secret, "mask", round_number), 0

    def direction(self, call: Call, aggregate: Floats, state: State) -> Floats:
        """What the model steps against. `state` is the server's own, and is checkpointed."""
        return aggregate

    def gradients(self, call: Call, full_batch: float) -> float:
        """How many sample gradients a worker computes in this round."""
        return self.config.method.batch_size

    def auto_step(self, constants: Constants, p: float) -> float:
        noise = np.sqrt(constants.sample_variance)
        return float(1 / (2 * (constants.smoothness + noise) * (1 + self.compressor.variance)))

    # The layout of a round, which both halves derive from the call.

    def is_full(self, call: Call) -> bool:
        """Whether this round's vectors go uncompressed and stand alone."""
        return False

    def base_of(self, call: Call) -> Base:
        return Base.NOTHING if self.is_full(call) else self.base

    def compressed(self, key: int, phase: int, stream: int) -> Encoding:
        return self.compressor.encoding(key, stream)

    def uplink(self, call: Call, slot: int) -> Encoding:
        if self.is_full(call):
            return self._dense
        stream = 0 if self.config.compressor.shared else 1 + slot
        return self._compressed(call.key, call.phase, stream)

    def support(self, call: Call) -> Indices | None:
        """The only coordinates on which the slots' vectors can differ; None for all."""
        if call.dense or self.base is Base.MIRROR or not self.config.compressor.shared:
            return None
        return self.uplink(call, 0).coordinates

    def width(self, call: Call) -> int:
        """The length of the vectors that the rule sees."""
        support = self.support(call)
        return self.dimension if support is None else len(support)

    def downlink(self, call: Call) -> Encoding:
        if self.is_full(call):
            return self._dense
        wanted, support = self.config.compressor.downlink, self.support(call)
        if wanted and support is None:
            return self._compressed(call.key, call.phase, 0)
        codec = self._dense.codec if wanted is False else self.compressor.values
        return Encoding(codec, self.width(call), support)

    def moved_mirror(self, mirror: Array, vector: Array) -> Array:
        """Both ends call this on the same numbers, so that their mirrors stay equal."""
        rate = self.mirror_rate
        return vector if rate == 1 else (1 - rate) * mirror + rate * vector
