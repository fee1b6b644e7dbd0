"""One slot's logistic objective."""

from collections.abc import Callable
from typing import Any

import numpy as np

from byzmarina.arrays import Array, Floats, Indices, beside, take, to_host
from byzmarina.data.samples import squared_norms
from byzmarina.data.table import Matrix
from byzmarina.tasks.base import Batch, Constants, LinearObjective
from byzmarina.tasks.logistic import loss
from byzmarina.tasks.logistic.curvature import top_eigenvalue
from byzmarina.tasks.logistic.rows import Rows
from byzmarina.tasks.penalty import Penalty


class LogisticObjective(LinearObjective):
    """fᵢ(x) = mean of log(1 + exp(−yⱼ⟨aⱼ, x⟩)) + penalty, computed wherever `like` lives.

    `remember` lets slots and runs that hold the same rows share one computation of the constants.
    """

    def __init__(
        self,
        features: Matrix,
        signs: Floats,
        penalty: Penalty,
        like: Array,
        *,
        importance: bool = False,
        remember: Callable[[Callable[[], Constants]], Constants] = lambda compute: compute(),
    ) -> None:
        self.samples = len(signs)
        self._features, self._penalty, self._like = features, penalty, like
        self._importance, self._remember = importance, remember
        self._rows = Rows(features, like)
        self._signs = self.place(signs)

    def place(self, vector: Floats) -> Array:
        return beside(self._like, vector.astype(self._features.dtype, copy=False))

    def gradient(self, x: Array, batch: Batch) -> Array:
        rows = self._rows.take(batch.indices)
        slopes = loss.doubled_slopes(rows @ x, take(self._signs, batch.indices))
        gradient = self._mean(slopes, rows, batch)
        gradient += self._penalty.gradient(x)
        return gradient

    def difference(self, x: Array, previous: Array, batch: Batch) -> Array:
        rows = self._rows.take(batch.indices)
        # The labels cancel.
        difference = self._mean(loss.slope_change(rows @ x, rows @ previous), rows, batch)
        difference += self._penalty.difference(x, previous)
        return difference

    def slopes(self, x: Array, indices: Indices | None) -> Array:
        return loss.doubled_slopes(self._rows.take(indices) @ x, take(self._signs, indices)) / 2

    def combine(self, slopes: Array, indices: Indices | None) -> Array:
        return slopes @ self._rows.take(indices)

    def penalty_gradient(self, x: Array) -> Array:
        return self._penalty.gradient(x)

    def measure(self, x: Array) -> tuple[float, float]:
        signs = to_host(self._signs)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = to_host(self._rows.take(None) @ x).astype(np.float64)
            value = float(loss.losses(scores, signs).mean()) + self._penalty.value(x)
        return value, loss.accuracy(scores, signs)

    def sample_smoothness(self) -> Floats:
        bounds = loss.MAX_CURVATURE * self._squared_norms() + self._penalty.smoothness
        # An empty row without a penalty would never be drawn, and get an infinite weight.
        floored: Floats = np.maximum(bounds, 1e-6 * bounds.mean() or 1.0)
        return floored

    def constants(self) -> Constants:
        return self._remember(self._constants)

    def _constants(self) -> Constants:
        """A step h changes sample j's gradient by at most ‖aⱼ‖·|⟨aⱼ, h⟩|/4, times its weight."""
        share = np.full(self.samples, loss.MAX_CURVATURE / self.samples)
        smoothness = top_eigenvalue(self._features, share) + self._penalty.smoothness
        second_moments = share * loss.MAX_CURVATURE * self._squared_norms()
        if self._importance:
            bounds = self.sample_smoothness()
            second_moments *= bounds.mean() / bounds
        return Constants(self.samples, smoothness, top_eigenvalue(self._features, second_moments))

    def _squared_norms(self) -> Floats:
        return squared_norms(self._features).astype(np.float64)

    def _mean(self, doubled_slopes: Array, rows: Any, batch: Batch) -> Array:
        doubled_slopes *= 0.5 / len(doubled_slopes)
        if batch.weights is not None:
            doubled_slopes *= self.place(batch.weights)
        return doubled_slopes @ rows
