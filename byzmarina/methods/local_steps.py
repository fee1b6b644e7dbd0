"""Our method with local steps, and the names of all such methods."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from byzmarina.arrays import Array, State, add_at, copy
from byzmarina.compressors import Encoding, Payload
from byzmarina.compressors.ternary import FittedTernary
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods.base import Method
from byzmarina.methods.call import Call
from byzmarina.methods.local import Local
from byzmarina.methods.local_method import LocalMethod as LocalMethod
from byzmarina.methods.masked_gradient import MaskedGradient
from byzmarina.methods.sparseloco import SparseLoCo


class LocalSteps(LocalMethod, MaskedGradient):
    """Each worker keeps a model of its own, and one block of it joins the shared model a round.

    It keeps that model as its lead: the progress that it has not sent, rounding errors included.
    """

    error_feedback = True
    stateful = True

    @classmethod
    def check(cls, config: Config) -> None:
        if not config.compressor.shared:
            raise UserError(
                "'local-steps' has all workers send the same block, so it needs "
                "compressor.shared = true; for masks of their own use method 'diloco'"
            )
        super().check(config)

    def start(self, call: Call, x: Array, state: State) -> Array:
        if "lead" not in state:
            return x
        lead = copy(state["lead"])
        # In a round that it missed, the others' progress took the place of its own.
        for missed in range(state["round"] + 1, call.round)[: self.blocks]:
            lead[(missed - 1) % self.blocks :: self.blocks] = 0
        return x - lead

    def payload(
        self, call: Call, encoding: Encoding, local: Local, rng: np.random.Generator
    ) -> Payload:
        progress = self.vector(call, local)
        payload = encoding.nearest(progress)
        sent = encoding.decode_beside(progress, payload)
        local.state.update(lead=add_at(progress, encoding.coordinates, -sent), round=call.round)
        return payload

    def compressed(self, key: int, phase: int, stream: int) -> Encoding:
        return self._fitted(super().compressed(key, phase, stream))

    def downlink(self, call: Call) -> Encoding:
        return self._fitted(Method.downlink(self, call))

    def gain(self, call: Call) -> float:
        """A block holds all the progress of a pass, so there is nothing to make up for."""
        return 1

    def _fitted(self, encoding: Encoding) -> Encoding:
        is_ternary = self.config.compressor.bits == 2 and encoding.codec is self.compressor.values
        return replace(encoding, codec=self._fitted_ternary) if is_ternary else encoding

    @cached_property
    def _fitted_ternary(self) -> FittedTernary:
        return FittedTernary(self.dtype)


LOCAL_METHODS: dict[str, type[Method]] = {
    "local-steps": LocalSteps,
    "fedavg": LocalMethod,
    "diloco": LocalMethod,
    "sparseloco": SparseLoCo,
}
