"""Byz-VR-MARINA and its relatives, which toss one coin a round for everybody."""

import math

import numpy as np

from byzmarina.arrays import Array, Floats, Mask, State, add_at, take
from byzmarina.compressors import Payload
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods.base import Method
from byzmarina.methods.call import Call
from byzmarina.methods.estimator import Estimator, Known, lengths_of, shorten
from byzmarina.methods.local import Local
from byzmarina.methods.mirror import MirrorEstimator
from byzmarina.optimizers import optimizer_class
from byzmarina.randomness import coin, derive, generator
from byzmarina.tasks.base import Constants

TAILS, HEADS = 0, 1


class _OnAggregate(Estimator):
    def bound(self, slots: list[int], rows: Floats, is_sample: bool, known: Known) -> None:
        """Byz-VR-MARINA-PP: a change is clipped to 2L‖x⁺ − x‖, which vanishes with the step."""
        if is_sample:
            g: Array = self.offset(known.call, 0, known.state, known.shared)
            step = np.linalg.norm(known.shared["x"] - known.shared["previous"])
            rows -= g
            shorten(rows, lengths_of(rows), float(2 * known.smoothness * step))
            rows += g


class AggregateEstimator(_OnAggregate):
    """Adds each vector to the last aggregate g. Replicas hold g, so only its change is sent."""

    @classmethod
    def of(cls, method: Method) -> Estimator:
        plain = optimizer_class(method.config.optimizer.name).passes_through
        return cls(method) if plain and not method.scales_on_server else _KeptAggregate(method)

    def needs_whole_vectors(self, defence_commutes: bool) -> bool:
        return not defence_commutes

    def offset(self, call: Call, slot: int, state: State, shared: State) -> Floats | None:
        return None if self.method.is_full(call) else take(shared["g"], self.method.support(call))

    def encode(
        self, call: Call, direction: Floats, state: State, shared: State, seed: int
    ) -> Payload:
        if self.method.is_full(call):
            return super().encode(call, direction, state, shared, seed)
        encoding, support = self.method.downlink(call), self.method.support(call)
        change = direction - take(shared["g"], support)
        if support is None and encoding.coordinates is not None:
            change = change[encoding.coordinates] * encoding.gain
        return encoding.codec.encode(change, None if encoding.codec.lossless else generator(seed))

    def first_shared(self, x: Floats) -> State:
        return super().first_shared(x) | {"g": np.zeros_like(x)}

    def follow(
        self, call: Call, change: Array, coordinates: Mask, shared: State
    ) -> tuple[Array, Mask, State]:
        g = change if self.method.is_full(call) else add_at(shared["g"], coordinates, change)
        return g, None, super().follow(call, change, coordinates, shared)[2] | {"g": g}


class _KeptAggregate(_OnAggregate):
    """The same where the model steps against something else, and the server keeps g."""

    def first_state(self) -> State:
        return {"g": np.zeros(self.method.dimension, self.method.dtype)}

    def needs_whole_vectors(self, defence_commutes: bool) -> bool:
        return True

    def offset(self, call: Call, slot: int, state: State, shared: State) -> Floats | None:
        return None if self.method.is_full(call) else state["g"]

    def accept(self, slots: list[int], rows: Floats, aggregate: Floats, state: State) -> None:
        state["g"] = aggregate.copy()


class CoinMethod(Method):
    """Heads, with probability p and in the first round, is a full gradient; tails is Δ."""

    variance_reduced = True
    converges_linearly = True
    network_step = 0.02

    def draw(self, secret: bytes, round_number: int, p: float) -> tuple[int, int]:
        heads = round_number == 1 or coin(secret, round_number, p)
        return derive(secret, "mask", round_number), HEADS if heads else TAILS

    def is_full(self, call: Call) -> bool:
        return call.phase == HEADS

    def gradients(self, call: Call, full_batch: float) -> float:
        return full_batch if call.phase == HEADS else 2 * self.config.method.batch_size

    def auto_step(self, constants: Constants, p: float) -> float:
        """MARINA's step without attackers, taking no credit for averaging over workers."""
        omega, smoothness = self.compressor.variance, constants.smoothness
        sampling = (1 + omega) * constants.sample_variance / self.config.method.batch_size
        return 1 / (smoothness + math.sqrt((1 - p) / p * (omega * smoothness**2 + sampling)))


class Marina(CoinMethod):
    """Heads: gᵢ = ∇fᵢ(x⁺). Tails: gᵢ = g + Q(Δᵢ), with g the server's last aggregate.

    Gorbunov, Horváth, Richtárik and Gidel, arXiv 2206.00529.
    """

    base = AggregateEstimator
    stateful = False

    def vector(self, call: Call, local: Local) -> Array:
        return local.full_gradient() if call.phase == HEADS else local.difference()

    def auto_step(self, constants: Constants, p: float) -> float:
        step = super().auto_step(constants, p)
        if self.config.compressor.shared or not self.compressor.variance:
            return step
        # Under independent masks a robust rule sees mostly zeros, so g barely moves between
        # heads. The steps taken until the next one must add up to no more than 1/L.
        return min(step, p / constants.smoothness)


class Page(Marina):
    """Byz-VR-MARINA without compression. With one worker it is PAGE."""

    @classmethod
    def check(cls, config: Config) -> None:
        if config.compressor.name != "none":
            raise UserError(
                "'byz-page' is 'byz-vr-marina' without compression; "
                "set compressor.name = 'none', or method.name = 'byz-vr-marina'"
            )
        super().check(config)


class Marina2(CoinMethod):
    """Heads: gᵢ = ∇fᵢ(x⁺). Tails: gᵢ ← gᵢ + Q(Δᵢ). Rammal et al., arXiv 2310.09804."""

    base = MirrorEstimator
    mirror_rate = 1.0

    def vector(self, call: Call, local: Local) -> Array:
        if call.phase == HEADS:
            return local.full_gradient()
        # Δ spans one step, so after a missed round it would leave gᵢ biased until the next heads.
        return local.full_gradient() - local.mirror if local.missed else local.difference()
