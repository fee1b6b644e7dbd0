"""A method, a rule, a compressor and an attack of your own. config.toml uses all four."""

import numpy as np

from byzmarina.aggregators import Rule
from byzmarina.arrays import Array, Floats
from byzmarina.attacks import Attack, View
from byzmarina.compressors import Compressor, Encoding
from byzmarina.methods import Call, Local, Method
from byzmarina.randomness import generator


class Nesterov(Method):
    """Momentum that leans a little further towards the newest gradient."""

    def vector(self, call: Call, local: Local) -> Array:
        beta, gradient = self.config.method.beta, local.gradient()
        local.state["momentum"] = beta * local.state.get("momentum", 0) + (1 - beta) * gradient
        return beta * local.state["momentum"] + (1 - beta) * gradient


class MidRange(Rule):
    """By coordinate, halfway between the extremes that remain after trimming f at each end."""

    commutes_with_translation = True

    def aggregate(self, vectors: Array, f: int) -> Array:
        ordered = np.sort(vectors, axis=0)
        return ordered[f] / 2 + ordered[-1 - f] / 2


class Window(Compressor):
    """K neighbouring coordinates from a random start."""

    @property
    def variance(self) -> float:
        return self.dimension / self.keep - 1

    def encoding(self, key: int, stream: int) -> Encoding:
        start = generator(key, stream).integers(self.dimension)
        window = (start + np.arange(self.keep)) % self.dimension
        return Encoding(self.values, self.keep, window, gain=self.dimension / self.keep)


class Edge(Attack):
    """Pushes each coordinate against the honest mean, to the edge of the honest range."""

    def craft(self, view: View) -> Floats:
        honest = view.honest
        return np.where(honest.mean(axis=0) > 0, honest.min(axis=0), honest.max(axis=0))
