"""BR-DIANA: compressed differences from a learnt shift."""

from typing import Any

import numpy as np

from byzmarina.arrays import Array
from byzmarina.config import Config
from byzmarina.methods.base import Base, Call, Local, Method


class Diana(Method):
    """Sends uᵢ = Q(batch gradient − hᵢ). The rule sees hᵢ + uᵢ; then hᵢ ← hᵢ + uᵢ/(1+ω)."""

    base = Base.MIRROR
    stateful = False

    def __init__(self, config: Config, dimension: int, dtype: np.dtype[Any]) -> None:
        super().__init__(config, dimension, dtype)
        self.mirror_rate = 1 / (1 + self.compressor.variance)

    def vector(self, call: Call, local: Local) -> Array:
        return local.gradient() - local.mirror
