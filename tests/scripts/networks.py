"""Users' models for the tests of the services."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from byzmarina.tasks import TorchTask


class Awkward(nn.Module):
    """BatchNorm, dropout, a frozen layer and a tied one."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(6, 8).requires_grad_(False)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.norm, self.drop, self.head = nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.second(self.drop(self.norm(self.first(self.frozen(x))).relu())))


def points(count, seed):
    x = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, (x[:, 0] + x[:, 1] > 0).long())


def awkward():
    return TorchTask(Awkward(), nn.CrossEntropyLoss(), train=points(600, 0), test=points(300, 1))


def with_loader():
    loader = DataLoader(list(points(600, 0)), batch_size=32, num_workers=2)
    return TorchTask(nn.Linear(6, 2), nn.CrossEntropyLoss(), train=loader)
