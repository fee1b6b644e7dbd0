"""What methods and engines need from a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from byzmarina.arrays import Array, Floats, Indices
from byzmarina.errors import UserError


@dataclass(frozen=True)
class Batch:
    """Samples of one slot. The same batch gives the same dropout masks and augmentation."""

    indices: Indices | None
    """Positions within the slot's own samples, perhaps repeated; None is all of them."""
    seed: int
    weights: Floats | None = None
    """A factor for each sample's loss, under importance sampling."""


@dataclass(frozen=True)
class Constants:
    """What the automatic settings read from one slot's data. NaN where it cannot be bounded."""

    samples: float
    smoothness: float = np.nan
    """L of the slot's objective, penalties included."""
    sample_variance: float = np.nan
    """A bound on 𝓛±², the Hessian variance between samples, under the configured sampling."""


@dataclass(frozen=True)
class Evaluation:
    """How good a model is, on the data that the server holds."""

    objective: float | None = None
    """The mean of the honest fᵢ, penalties included. None without training data."""
    gradient_norm: float | None = None
    accuracy: float | None = None
    """On the test data if there is any, otherwise on the training data."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Further figures by name, with "test_loss" if there is test data."""


class Objective(ABC):
    """One slot's fᵢ. Vectors are flat, never changed in place, and live on the slot's device."""

    samples: int

    def place(self, vector: Floats) -> Array:
        """A host vector as the kind of array, and on the device, that this objective works on."""
        return vector

    @abstractmethod
    def gradient(self, x: Array, batch: Batch) -> Array:
        """The batch's mean gradient at x, penalties included, in memory of its own."""

    def difference(self, x: Array, previous: Array, batch: Batch) -> Array:
        """The batch's gradient at x less that at `previous`, with the same randomness."""
        return self.gradient(x, batch) - self.gradient(previous, batch)

    @abstractmethod
    def measure(self, x: Array) -> tuple[float, float]:
        """fᵢ(x) and the accuracy on the slot's own data; the latter is NaN if it has no meaning."""

    def constants(self) -> Constants:
        return Constants(self.samples)

    def fingerprint(self) -> str:
        """Changes when the slot's private data does. It never leaves the worker."""
        return ""

    def position(self) -> int | None:
        """How far the slot has read data that comes in an order. None if batches are drawn."""
        return None

    def seek(self, position: int) -> None:  # noqa: B027
        """Goes back, or on, to what `position` returned."""

    def buffers(self) -> Floats:
        """A float64 copy of the model's buffers, such as BatchNorm's statistics."""
        return np.empty(0)

    def load_buffers(self, buffers: Floats) -> None:  # noqa: B027
        """Restores what `buffers` returned."""


class LinearObjective(Objective):
    """An objective in which a sample's gradient is a scalar, its slope, times its features."""

    @abstractmethod
    def slopes(self, x: Array, indices: Indices | None) -> Array:
        """The derivative of each sample's loss with respect to its score."""

    @abstractmethod
    def combine(self, slopes: Array, indices: Indices | None) -> Array:
        """The sum over the samples of slope times features."""

    @abstractmethod
    def penalty_gradient(self, x: Array) -> Array: ...

    @abstractmethod
    def sample_smoothness(self) -> Floats:
        """Lⱼ for each sample, all positive."""


class Task(ABC):
    """A model with its data. Making one reads no private file, and no GPU is touched."""

    dimension: int
    dtype: np.dtype[Any]
    buffer_size: int = 0
    has_training_data: bool
    """False when every slot has a private file, so that the server must rely on reports."""
    linear: ClassVar[bool] = False
    """Whether its objectives are `LinearObjective`s that bound their own smoothness."""

    @abstractmethod
    def initial(self) -> Floats:
        """The starting point, equal in every process of a run."""

    @abstractmethod
    def objective(self, slot: int, *, flip_labels: bool = False) -> Objective:
        """Honest slots share the training data by the partition; an attacker holds all of it."""

    @abstractmethod
    def evaluate(self, x: Floats, buffers: Floats | None) -> Evaluation:
        """Measures the model on the data that the server holds. None is the initial buffers."""

    @abstractmethod
    def tensors(self, x: Floats, buffers: Floats | None) -> dict[str, NDArray[Any]]:
        """The model as it is saved: contiguous arrays under their `state_dict` names."""

    def poisoned(self, slot: int) -> Objective:
        """The slot's objective with `attack.poisoned` of each batch triggered and relabelled."""
        raise UserError("a backdoor needs a network that classifies; this task cannot be poisoned")

    def device_name(self) -> str:
        """Where this process computes, such as "cpu" or "cuda:0 (NVIDIA A100)"."""
        return "cpu"

    def evaluated_samples(self) -> int:
        """How many samples one evaluation runs through the model, or 0 if that costs little."""
        return 0

    def optimum(self) -> float | None:
        """f*, where it can be computed."""
        return None

    def fingerprint(self) -> str:
        """Changes when the training data does, so that a run cannot resume on other data."""
        return ""

    def model_fingerprint(self) -> str:
        """Changes when the model's layers or frozen weights do."""
        return ""

    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and shape of each trained tensor, in their order within a vector."""
        return [("weight", (self.dimension,))]

    def vector(self, tensors: Mapping[str, NDArray[Any]]) -> tuple[Floats, Floats | None]:
        """The x and the buffers of a saved model: the inverse of `tensors`."""
        parts = [tensors[name].reshape(shape).ravel() for name, shape in self.shapes()]
        return np.concatenate(parts).astype(self.dtype), None

    def export(self, folder: Path, x: Floats, buffers: Floats | None) -> None:  # noqa: B027
        """Writes into an empty folder whatever else a user needs to apply the saved model."""

    def description(self) -> dict[str, str]:
        """What the task made of the data, as short lines by heading, for the user to check."""
        return {}

    def shortfall(self, evaluation: Evaluation) -> str:
        """Why this final evaluation is no better than a constant predictor's, if it is not."""
        return ""


class Survey(ABC):
    """What the slots must agree on before the task can be made, such as a table's encoding.

    Summaries and the agreement are JSON values.
    """

    @abstractmethod
    def summary(self, slot: int) -> Any:
        """What a worker discloses of its private data, or None if it has none."""

    @abstractmethod
    def settle(self, summaries: Mapping[int, Any]) -> Any:
        """The agreement. At least n − f slots have a summary, of which f may be anything."""
