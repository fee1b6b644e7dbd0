"""The features and labels of a run: fixed once, then imposed on each of its files."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from byzmarina.config import TaskConfig
from byzmarina.data.labels import Label, class_numbers, label_set, show
from byzmarina.data.samples import Samples, scale_rows, squared_norms
from byzmarina.data.table import MAX_FEATURES, Matrix, Table
from byzmarina.errors import UserError

# Private files must all be scaled alike without anyone seeing the others: bytes go to [-1, 1].
_FIXED_PIXEL_SCALE = (127.5, 127.5)
# The square of anything larger overflows float32.
_MAX_VALUE = 1e18


@dataclass(frozen=True)
class Schema:
    width: int
    labels: tuple[Label, ...]
    normalize: bool
    columns: tuple[str, ...] | None = None
    image: tuple[int, ...] | None = None
    first_index: int = 1
    """Of the features in LIBSVM files."""
    pixel_scale: tuple[float, float] = _FIXED_PIXEL_SCALE

    @classmethod
    def from_settings(cls, task: TaskConfig) -> Self:
        if task.features is None or task.labels is None:
            raise UserError(
                "the server has no data, so set task.features (how many) and task.labels "
                "(a list, such as [0, 1]), or give it task.test_data to read them from"
            )
        return cls(task.features, label_set(task.labels), task.normalize)

    @classmethod
    def from_table(cls, table: Table, task: TaskConfig) -> Self:
        """The schema of `table`, except where the settings give it."""
        features = table.features
        sparse = not isinstance(features, np.ndarray)
        first_index = 0 if sparse and (features.indices == 0).any() else 1
        width = task.features or features.shape[1] - (first_index if sparse else 0)
        if width == 0:
            raise UserError("it has labels but no features")
        labels = label_set(np.unique(table.labels).tolist() if task.labels is None else task.labels)
        scale = _pixel_scale(features) if features.dtype == np.uint8 else _FIXED_PIXEL_SCALE
        return cls(width, labels, task.normalize, table.columns, table.image, first_index, scale)

    def __post_init__(self) -> None:
        if self.width > MAX_FEATURES:
            raise UserError(f"{self.width:,} features are above the limit of {MAX_FEATURES:,}")

    def apply(self, table: Table, *, drop_unseen: bool = False) -> Samples:
        """`drop_unseen` lets sparse test data have features that training never met."""
        dense = isinstance(table.features, np.ndarray)
        features = self._arrange(table) if dense else self._widen(table.features, drop_unseen)
        values = features if dense else features.data
        largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        if largest > _MAX_VALUE:
            raise UserError(f"a feature of size {largest:g} is above {_MAX_VALUE:g}; rescale it")
        classes = class_numbers(table.labels, self.labels)
        scale = self.pixel_scale if features.dtype == np.uint8 else None
        if self.normalize:
            features, scale = _unit_rows(Samples(features, classes, scale).matrix()), None
        if features.shape[1] > self.width:
            features = features[:, : self.width]
        return Samples(features, classes, scale)

    def _arrange(self, table: Table) -> Matrix:
        features, ours, theirs = table.features, self.columns, table.columns
        if ours and theirs and ours != theirs:
            if sorted(ours) != sorted(theirs):
                raise UserError(
                    f"its columns are not the run's: it lacks {show(sorted({*ours} - {*theirs}))} "
                    f"and adds {show(sorted({*theirs} - {*ours}))}"
                )
            positions = {name: position for position, name in enumerate(theirs)}
            features = features.take([positions[name] for name in ours], axis=1)
        if features.shape[1] != self.width:
            raise UserError(f"it has {features.shape[1]} features, but the run has {self.width}")
        return features

    def _widen(self, features: Matrix, drop_unseen: bool) -> Matrix:
        if self.first_index and (features.indices == 0).any():
            raise UserError("it has a feature index 0, but the run's indices start at 1")
        width = features.shape[1] - self.first_index
        if width > self.width and not drop_unseen:
            raise UserError(
                f"it has {width} features, but the run has {self.width}; raise task.features"
            )
        parts = (features.data, features.indices - self.first_index, features.indptr)
        return type(features)(parts, shape=(features.shape[0], max(width, self.width)))


def _unit_rows(features: Matrix) -> Matrix:
    norms = np.sqrt(squared_norms(features))
    return scale_rows(features, 1 / np.where(norms > 0, norms, 1))


def _pixel_scale(pixels: Matrix) -> tuple[float, float]:
    # Integer sums are exact, so every machine finds the same scale, and need no float copy.
    mean = int(pixels.sum(dtype=np.uint64)) / pixels.size
    mean_square = int(np.einsum("ij,ij->", pixels, pixels, dtype=np.uint64)) / pixels.size
    return mean, math.sqrt(max(mean_square - mean**2, 0)) or 1.0
