"""Users' models whose data, speed or frozen weights a test controls."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from byzmarina.tasks import TorchTask


class Paced(nn.Module):
    """Sleeps for the seconds in a file, and so stands in for a model of any size."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def forward(self, x):
        if self.training:
            # The test may delete the file at any moment, even just after a look at it.
            with suppress(FileNotFoundError):
                time.sleep(float(self.file.read_text() or 0))
        return x


def paced(config):
    x = 5 + torch.randn(600, 4)
    layers = Paced(config.task.options["pace"]), nn.BatchNorm1d(4, momentum=0.01), nn.Linear(4, 2)
    return TorchTask(
        nn.Sequential(*layers), nn.CrossEntropyLoss(), train=(x, (x[:, 0] > x[:, 1]).long())
    )


def pretrained():
    x, head = torch.randn(200, 4), nn.Linear(8, 2)
    torch.manual_seed(int(os.environ.get("BACKBONE", "1")))
    model = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.ReLU(), head)
    return TorchTask(model, nn.CrossEntropyLoss(), train=(x, (x[:, 0] > 0).long()))
