"""The loss log(1 + exp(−y·s)) of a score s = ⟨a, x⟩ and a label y = ±1."""

import numpy as np

from byzmarina.arrays import Array, Floats, namespace

MAX_CURVATURE = 0.25


def losses(scores: Floats, signs: Floats) -> Floats:
    result: Floats = np.logaddexp(0, -signs * scores)
    return result


def doubled_slopes(scores: Array, signs: Array) -> Array:
    """Twice the derivative in s, written with tanh because that cannot overflow."""
    return namespace(scores).tanh(scores * 0.5) - signs


def slope_change(scores: Array, previous: Array) -> Array:
    """The difference of `doubled_slopes` at two scores."""
    tanh = namespace(scores).tanh
    return tanh(scores * 0.5) - tanh(previous * 0.5)


def curvatures(scores: Floats) -> Floats:
    decay = np.exp(-np.abs(scores))
    result: Floats = decay / (1 + decay) ** 2
    return result


def accuracy(scores: Floats, signs: Floats) -> float:
    return float(np.mean((scores > 0) == (signs > 0)))
