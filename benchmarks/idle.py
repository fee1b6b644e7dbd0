"""Tasks of a user's whose gradient is a stored random vector, and so takes no computing."""

import os
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from byzmarina.config import Config
from byzmarina.tasks import Task, TorchTask
from byzmarina.tasks.base import Batch, Evaluation, Objective


def _stored(config: Config) -> Any:
    """Different in each process, about a common mean, so that the objective falls."""
    rng = np.random.default_rng(os.getpid())
    return 1 + rng.standard_normal(config.task.options["dimension"], np.float32)


class Plain(Task, Objective):
    """Hands over a NumPy array, as Flower's client does."""

    samples, has_training_data = 1, True

    def __init__(self, config: Config) -> None:
        self.stored = _stored(config)
        self.dimension, self.dtype = len(self.stored), self.stored.dtype

    def initial(self) -> Any:
        return np.zeros_like(self.stored)

    def objective(self, slot: int, *, flip_labels: bool = False) -> Objective:
        return self

    def gradient(self, x: Any, batch: Batch) -> Any:
        return self.stored.copy()

    def measure(self, x: Any) -> tuple[float, float]:
        return 0.0, np.nan

    def evaluate(self, x: Any, buffers: Any) -> Evaluation:
        return Evaluation()

    def tensors(self, x: Any, buffers: Any) -> dict[str, Any]:
        return {"weight": x}


class Noisy(Plain):
    """Turns the vector anew for each batch, so that a defence has rows that differ."""

    def gradient(self, x: Any, batch: Batch) -> Any:
        return np.roll(self.stored, batch.seed % self.dimension)


class _Module(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.stored = torch.from_numpy(_stored(config))
        self.weight = nn.Parameter(torch.zeros_like(self.stored))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.weight.dot(self.stored)


def autograd(config: Config) -> TorchTask:
    """The least that a PyTorch model can do: a batch, a forward pass and a backward one."""
    zeros = torch.zeros(config.cluster.workers)
    return TorchTask(_Module(config), lambda output, _: output, train=TensorDataset(zeros, zeros))
