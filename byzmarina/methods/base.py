"""What a method is: a worker's half that makes a vector, and an estimator that places it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from byzmarina.arrays import Array, Floats, Indices, Mask, State
from byzmarina.compressors import Encoding, Payload, Raw, compressor_class
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods.call import Call
from byzmarina.methods.estimator import Estimator
from byzmarina.methods.local import Local
from byzmarina.randomness import derive
from byzmarina.tasks.base import Constants


class Method(ABC):
    """A way to estimate the gradient from the workers. A user's method overrides `vector`."""

    base: type[Estimator] = Estimator
    """The server's half."""
    mirror_rate = 0.0
    """For a base that keeps mirrors: how far one moves towards each accepted vector."""
    error_feedback = False
    """Whether the method makes up for a biased compressor."""
    variance_reduced = False
    """Whether workers need the previous model."""
    stateful = True
    """Whether a worker keeps anything in `Local.state`."""
    moves_in_place = False
    """Whether a step may overwrite `Local.x`, which the method must then never keep."""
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
        self._compressed = lru_cache(maxsize=masks)(self._in_order)
        for name in ("support", "downlink"):
            setattr(self, name, lru_cache(maxsize=1)(getattr(self, name)))
        self.estimator = self.base.of(self)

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

    def payload(
        self, call: Call, encoding: Encoding, local: Local, rng: np.random.Generator
    ) -> Payload:
        """The vector as it is sent."""
        vector = self.vector(call, local)
        return encoding.nearest(vector) if self.error_feedback else encoding.unbiased(vector, rng)

    # The server half.

    def draw(self, secret: bytes, round_number: int, p: float) -> tuple[int, int]:
        """The round's key and phase."""
        return derive(secret, "mask", round_number), 0

    def direction(self, call: Call, aggregate: Floats, state: State) -> Floats:
        """What the optimizer gets. `state` is the server's own, and is checkpointed.

        An override is given whole vectors, and so makes the downlink dense.
        """
        return aggregate

    @property
    def scales_on_server(self) -> bool:
        return type(self).direction is not Method.direction

    def gain(self, call: Call) -> float:
        """What the server multiplies the aggregate by, if workers leave that to it."""
        return 1

    def span(self, call: Call) -> float:
        """A coordinate is in the estimate once in this many rounds."""
        return 1 if self.support(call) is None else self.uplink(call, 0).gain * self.gain(call)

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

    def compressed(self, key: int, phase: int, stream: int) -> Encoding:
        return self.compressor.encoding(key, stream)

    def uplink(self, call: Call, slot: int) -> Encoding:
        if self.is_full(call):
            return self._dense
        stream = 0 if self.config.compressor.shared else 1 + slot
        return self._compressed(call.key, call.phase, stream)

    def support(self, call: Call) -> Mask:
        """The only coordinates on which the slots' vectors can differ; None for all."""
        if call.dense or self.estimator.spans_model or not self.config.compressor.shared:
            return None
        return self.uplink(call, 0).coordinates

    def columns(self, call: Call) -> Indices | None:
        """The support as rules and attacks are given it."""
        mask = self.support(call)
        return np.arange(*mask.indices(self.dimension)) if isinstance(mask, slice) else mask

    def kept_at(self, call: Call) -> Mask:
        """Where the support's coordinates lie in the vectors that the optimizer keeps."""
        return self.support(call)

    def width(self, call: Call) -> int:
        """The length of the vectors that the rule sees."""
        return self.dimension if self.support(call) is None else self.uplink(call, 0).count

    def downlink(self, call: Call) -> Encoding:
        if self.is_full(call):
            return self._dense
        wanted, support = self.config.compressor.downlink, self.support(call)
        if wanted and support is None:
            return self._compressed(call.key, call.phase, 0)
        codec = self._dense.codec if wanted is False else self.compressor.values
        return Encoding(codec, self.width(call), support)

    def _in_order(self, key: int, phase: int, stream: int) -> Encoding:
        """An encoding that keeps every coordinate sends them in their own order."""
        encoding = self.compressed(key, phase, stream)
        if encoding.coordinates is None or encoding.count < self.dimension:
            return encoding
        return replace(encoding, coordinates=None)
