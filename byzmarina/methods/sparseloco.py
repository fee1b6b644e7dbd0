"""SparseLoCo: local steps whose progress is sent as a few large entries, with error feedback."""

from functools import cached_property

import numpy as np

from byzmarina.compressors import Encoding, Payload
from byzmarina.compressors.gaps import Sparse
from byzmarina.compressors.quantize import Quantized
from byzmarina.compressors.tiles import FourLevels, LargestOfChunks
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods.call import Call
from byzmarina.methods.local import Local
from byzmarina.methods.local_method import LocalMethod

DOWNLINK_BITS = 4
"""With these, the aggregate takes about the bytes of the other slots' messages."""


class SparseLoCo(LocalMethod):
    """eᵢ ← βeᵢ + progress; the largest of each chunk of eᵢ are sent, and taken off it.

    Sarfi et al., arXiv 2508.15706. There each peer downloads the others' messages. Here the rule
    must come between, so the server sends as many entries of the aggregate as all those hold.
    """

    error_feedback = True

    @classmethod
    def check(cls, config: Config) -> None:
        if config.compressor.name != "top-k":
            raise UserError(
                "'sparseloco' sends the largest entries, so it needs compressor 'top-k'; for "
                "other compressors use method 'local-steps' or 'diloco'"
            )
        super().check(config)

    def payload(
        self, call: Call, encoding: Encoding, local: Local, rng: np.random.Generator
    ) -> Payload:
        error = self.vector(call, local) + self.config.method.beta * local.state.get("error", 0)
        payload = encoding.nearest(error)
        local.state["error"] = error - encoding.decode_beside(error, payload)
        return payload

    def compressed(self, key: int, phase: int, stream: int) -> Encoding:
        return self._up

    def downlink(self, call: Call) -> Encoding:
        if self.config.compressor.downlink is False:
            return self._dense
        keep = min(self.config.cluster.workers * self._chunks.keep, self.dimension)
        return Encoding(Sparse(keep, Quantized(self.dtype, DOWNLINK_BITS)), self.dimension)

    @cached_property
    def _up(self) -> Encoding:
        return Encoding(self._chunks, self.dimension)

    @cached_property
    def _chunks(self) -> LargestOfChunks:
        settings = self.config.compressor
        values = FourLevels(self.dtype) if settings.bits == 2 else self.compressor.values
        return LargestOfChunks([shape for _, shape in self.task.shapes()], settings.ratio, values)
