"""What a user's factory returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class TorchTask:
    """A PyTorch model with its loss and data. Each sample is a pair (input, target)."""

    model: "nn.Module"
    loss: Callable[[Any, Any], "Tensor"]
    """loss(model(inputs), targets): the mean over the batch."""
    train: Any = None
    """A Dataset or DataLoader to share by `task.partition`, or a function from a slot to its
    private one. None takes the files that the settings name."""
    test: Any = None
    """A Dataset or DataLoader, or a function without arguments that only the server calls."""
    collate_fn: Callable[[list[Any]], Any] | None = None
    """Joins a list of samples into (inputs, targets). A DataLoader brings its own."""
    classes: int | None = None
    """How many classes `label-flip` reverses; by default, found from the model's output."""
    chunk_size: int = 256
    """The most samples that go through the model at once."""
