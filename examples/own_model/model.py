"""A network with BatchNorm and dropout that learns to tell three spirals apart."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

from byzmarina.config import Config
from byzmarina.tasks import TorchTask


def spirals(samples: int) -> TensorDataset:
    labels, radius = torch.randint(3, (samples,)), 0.1 + torch.rand(samples)
    angle = 4 * radius + 2 * torch.pi * labels / 3 + 0.2 * torch.randn(samples)
    return TensorDataset(radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels)


def make(config: Config) -> TorchTask:
    width = config.task.options.get("width", 64)
    model = nn.Sequential(
        nn.Linear(2, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 3)
    )
    return TorchTask(model, nn.CrossEntropyLoss(), train=spirals(4000), test=spirals(1000))
