"""Byz-VR-MARINA and its relatives, which toss one coin a round for everybody."""

import math

from byzmarina.arrays import Array
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods.base import Base, Call, Local, Method
from byzmarina.randomness import coin, derive
from byzmarina.tasks.base import Constants

TAILS, HEADS = 0, 1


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

    base = Base.AGGREGATE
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

    base = Base.MIRROR
    mirror_rate = 1.0

    def vector(self, call: Call, local: Local) -> Array:
        if call.phase == HEADS:
            return local.full_gradient()
        # Δ spans one step, so after a missed round it would leave gᵢ biased until the next heads.
        return local.full_gradient() - local.mirror if local.missed else local.difference()
