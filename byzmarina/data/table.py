"""Samples that a file gives as arrays."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

MAX_FEATURES = 10**8

type Matrix = Any
"""One row a sample: a NumPy array, or a SciPy CSR array."""


@dataclass(frozen=True)
class Table:
    """One file's samples as it gives them, before the run's schema is applied."""

    features: Matrix
    """In a sparse matrix, a feature's column is its index as written, whether from 0 or from 1."""
    labels: NDArray[Any] | None
    """None in a file to predict on, whose labels are not read."""
    image: tuple[int, ...] | None = None
    """(channels, height, width), if the rows are flattened images."""
    standardised: tuple[tuple[float, float], ...] | None = None
    """The mean and the deviation that the reader has already taken out of each feature."""
    test: Table | None = None

    def __len__(self) -> int:
        return int(self.features.shape[0])
