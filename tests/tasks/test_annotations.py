"""Annotations may name what only a type checker has imported."""

import inspect
from typing import TYPE_CHECKING

import torch
from own_models import task_of

from byzmarina.tasks import TorchTask

if TYPE_CHECKING:
    from torch import Tensor

    from byzmarina.config import Config


def test_in_a_factory_and_a_metric():
    def rows(outputs: Tensor, targets: Tensor):
        return len(targets)

    def factory(config: Config):
        data = torch.randn(12, 4), torch.randn(12, 1)
        model, loss = torch.nn.Linear(4, 1), torch.nn.MSELoss()
        return TorchTask(model, loss, data, data, metrics={"rows": rows})

    task = task_of(factory)
    assert task.evaluate(task.initial(), None).metrics["rows"] == 12


def test_in_torch_task_itself():
    assert list(inspect.signature(TorchTask).parameters)[:2] == ["model", "loss"]
