"""The work of `recognition` on vectors of length d, for the host and for a torch device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from byzmarina.aggregators import threads
from byzmarina.aggregators.kernels import detection
from byzmarina.aggregators.kernels.detection import BUCKETS
from byzmarina.arrays import DEVICE_PIECE, Array, Floats, Indices, beside, to_host


class Measures(NamedTuple):
    """What one pass over the whitened rows zⱼ finds."""

    responses: Floats
    """⟨detector i, zⱼ⟩."""
    gram: Floats
    """⟨zᵢ, zⱼ⟩."""
    sketches: Floats
    """Each uⱼ, and then each zⱼ, summed into a few buckets with secret signs.

    That about keeps their inner products.
    """


@dataclass
class Detectors(ABC):
    """The present slots' detectors, facing one round's rows.

    Row i deviates by uᵢ = (rowᵢ − centre)·scales[i], and zᵢ = uᵢ/√variance is that, whitened.
    """

    rows: Array
    centre: Array
    scales: Floats
    weights: Array
    """A detector for every slot, over all of the model's coordinates. Changed in place."""
    variance: Array
    """For each of those coordinates, and 0 until it is first seen. Changed in place."""
    slots: Indices
    coordinates: Indices | None

    @abstractmethod
    def respond(self, shares: Floats, rate: float, floor: float, secret: int) -> Measures:
        """Moves the variance by `rate` towards floor + Σ shares[i]·uᵢ², and then measures."""

    @abstractmethod
    def learn(self, steps: Floats) -> None:
        """Adds Σⱼ steps[i, j]·zⱼ to the detector of each row i."""


class HostDetectors(Detectors):
    """On NumPy arrays, by compiled kernels."""

    def respond(self, shares: Floats, rate: float, floor: float, secret: int) -> Measures:
        n, parts = len(self.rows), threads.shares(self.rows.size)
        sums, update = np.zeros((parts, 2, n, n)), (shares, rate, floor, secret)
        spread = np.zeros((parts, 2, n, BUCKETS + detection.COLUMNS), self.rows.dtype)

        def work(part: int, first: int, last: int) -> bool:
            own = sums[part], spread[part]
            detection.respond(self.rows, first, last, *self._arguments(), update, *own)
            return True

        threads.split(work, self.rows.shape[1], parts)
        responses, gram = sums.sum(axis=0)
        sketches = spread.sum(axis=0) if parts > 1 else spread[0]
        sketches[..., : detection.COLUMNS] += sketches[..., BUCKETS:]
        gram = np.where(np.tri(n, dtype=bool), gram.T, gram)
        return Measures(responses, gram, sketches[..., : min(len(self.variance), BUCKETS)])

    def learn(self, steps: Floats) -> None:
        n = len(steps)
        padded = np.zeros((n + 3, n + 3), self.rows.dtype)
        padded[:n, :n] = steps

        def work(_part: int, first: int, last: int) -> bool:
            detection.learn(self.rows, first, last, *self._arguments(), padded)
            return True

        threads.split(work, self.rows.shape[1], threads.shares(self.rows.size))

    def _arguments(self) -> tuple[tuple[Array, Array], tuple[Array, Array, Array, Array]]:
        coordinates = np.empty(0, np.intp) if self.coordinates is None else self.coordinates
        memory = (self.weights, self.variance[None], self.slots, coordinates)
        return (self.centre, self.scales.astype(self.rows.dtype)), memory


class DeviceDetectors(Detectors):
    """On torch tensors, where they are. Only n × n numbers and the sketches reach the host."""

    def respond(self, shares: Floats, rate: float, floor: float, secret: int) -> Measures:
        responses = gram = 0
        sketches = self.rows.new_zeros((2, len(self.rows), min(len(self.variance), BUCKETS)))
        for slots, coordinates, deviations in self._chunks():
            old, new = self.variance[coordinates], floor + self._placed(shares) @ deviations**2
            self.variance[coordinates] = old.lerp(new, rate).where(old > 0, new)
            z = deviations * self.variance[coordinates].rsqrt()
            responses += (self.weights[slots, coordinates] @ z.T).double()
            gram += (z @ z.T).double()
            signs = detection.secret_signs(coordinates, secret)
            for sketch, rows in zip(sketches, (deviations, z), strict=True):
                sketch.index_add_(1, coordinates % BUCKETS, signs * rows)
        return Measures(to_host(responses), to_host(gram), to_host(sketches))

    def learn(self, steps: Floats) -> None:
        for slots, coordinates, deviations in self._chunks():
            z = deviations * self.variance[coordinates].rsqrt()
            self.weights[slots, coordinates] += self._placed(steps) @ z

    def _placed(self, values: Floats) -> Array:
        return beside(self.rows, values).to(self.rows.dtype)

    def _chunks(self) -> Iterator[tuple[Array, Array, Array]]:
        n, width = self.rows.shape
        coordinates = np.arange(width) if self.coordinates is None else self.coordinates
        slots, scales = beside(self.rows, self.slots[:, None]), self._placed(self.scales[:, None])
        step = max(DEVICE_PIECE // n, 1)
        for first in range(0, width, step):
            columns = slice(first, first + step)
            halves = self.rows[:, columns] / 2 - self.centre[columns] / 2
            yield slots, beside(self.rows, coordinates[columns]), halves * (2 * scales)
