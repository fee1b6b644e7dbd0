"""A user's task whose gradient takes no computing: it is one stored random vector."""

import os
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

from byzmarina.config import Config
from byzmarina.tasks import TorchTask


class Idle(nn.Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dimension))
        own = torch.Generator().manual_seed(os.getpid())
        self.stored = torch.randn(dimension, generator=own)

    def forward(self, inputs: torch.Tensor) -> Any:
        return _Stored.apply(self.weight, self.stored)


class _Stored(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        context.stored = stored
        return weight.new_zeros(())

    @staticmethod
    def backward(context: Any, *outer: Any) -> tuple[torch.Tensor, None]:
        return context.stored, None


def make(config: Config) -> TorchTask:
    data = TensorDataset(torch.zeros(config.cluster.workers), torch.zeros(config.cluster.workers))
    return TorchTask(Idle(config.task.options["dimension"]), lambda output, _: output, train=data)
