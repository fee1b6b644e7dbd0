"""The default for networks: each round, one block of the gradients that were not yet sent."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from byzmarina.arrays import Array, Mask, scaled_sum, to_host
from byzmarina.compressors import Encoding, Payload
from byzmarina.compressors.quantize import Quantized
from byzmarina.compressors.ternary import CappedTernary
from byzmarina.methods.base import Method
from byzmarina.methods.call import Call
from byzmarina.methods.local import Local

SMALLEST_BLOCK = 512
"""Fewer coordinates than this would save little beside a message's own overhead."""
FADING = 1.5
"""A gradient's weight falls by e to this power over a pass, since the model has moved on."""


class MaskedGradient(Method):
    """With B blocks, round t sends every B-th coordinate from t − 1 on, and only those move.

    A worker sends its mean gradient since it last sent them, so no batch reaches a coordinate
    twice: `recognition` needs that. With any compressor but a shared `rand-k`, B is 1.
    """

    moves_in_place = True

    @cached_property
    def _masked(self) -> bool:
        return self.config.compressor.name == "rand-k" and self.config.compressor.shared

    @cached_property
    def blocks(self) -> int:
        wanted = -(-self.dimension // self.compressor.keep) if self._masked else 1
        return max(min(wanted, self.dimension // SMALLEST_BLOCK), 1)

    @property
    def stateful(self) -> bool:  # type: ignore[override]
        return self.blocks > 1

    def vector(self, call: Call, local: Local) -> Array:
        total, state = local.gradient(), local.state
        if self.blocks == 1:
            return total
        weights = np.ones(self.blocks)
        if state:
            # Rounds that the worker missed count too, so what it kept through an outage fades.
            kept = math.exp(-FADING * (call.round - int(state["round"][0])) / self.blocks)
            scaled_sum(total, kept, state["total"], out=total)
            weights += kept * to_host(state["weights"])
        state.update(total=total, weights=weights, round=np.array([call.round]))
        block = slice(call.phase, None, self.blocks)
        mean = total[block] / float(weights[call.phase])
        total[block], weights[call.phase] = 0, 0
        return mean

    def payload(
        self, call: Call, encoding: Encoding, local: Local, rng: np.random.Generator
    ) -> Payload:
        """Rounds a block to the nearest, and sends the error with that block's next turn."""
        if self.blocks == 1 or encoding.codec.lossless:
            return super().payload(call, encoding, local, rng)
        mean = self.vector(call, local)
        payload = encoding.nearest(mean)
        mean -= encoding.decode_beside(mean, payload)
        # By then the total will have faded for a pass, and been divided by a pass's weights.
        mean *= math.expm1(FADING) / -math.expm1(-FADING / self.blocks)
        local.state["total"][encoding.coordinates] = mean
        return payload

    def draw(self, secret: bytes, round_number: int, p: float) -> tuple[int, int]:
        if self._masked:
            return 0, (round_number - 1) % self.blocks
        return super().draw(secret, round_number, p)

    def compressed(self, key: int, phase: int, stream: int) -> Encoding:
        if not self._masked:
            return super().compressed(key, phase, stream)
        count = len(range(phase, self.dimension, self.blocks))
        return Encoding(self.compressor.values, count, slice(phase, self.dimension, self.blocks))

    def kept_at(self, call: Call) -> Mask:
        """Block after block, so that a round touches only the memory of what was sent."""
        if self.support(call) is None or not self._masked:
            return super().kept_at(call)
        shortest, longer = divmod(self.dimension, self.blocks)
        first = call.phase * shortest + min(call.phase, longer)
        return slice(first, first + self.width(call))

    def gain(self, call: Call) -> float:
        return self.blocks

    def downlink(self, call: Call) -> Encoding:
        """Error feedback lets the downlink do with two bits where the uplink needs three."""
        encoding = super().downlink(call)
        if isinstance(encoding.codec, Quantized) and (self.config.compressor.bits or 8) <= 3:
            return replace(encoding, codec=self._ternary)
        return encoding

    @cached_property
    def _ternary(self) -> CappedTernary:
        return CappedTernary(self.dtype)
