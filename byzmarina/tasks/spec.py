"""What a user's factory returns."""

# Or `inspect.signature(TorchTask)` would look for torch, which is not imported here.
from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

# torch 2.13 hands some eager CUDA operations to Triton, which fails where there is no C compiler.
# torch reads this as it is imported, and this module is loaded before any task's code.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


@dataclass(frozen=True)
class TorchTask:
    """A PyTorch model with its loss and data. A sample is (input, target), or a dict."""

    model: torch.nn.Module
    loss: Callable[[Any, Any], torch.Tensor] | None = None
    """loss(model(inputs), targets): the mean over the batch. None takes `model(**batch).loss`."""
    train: Any = None
    """A Dataset or DataLoader to share by `task.partition`, or a function from a slot to its
    private one. None takes the files that the settings name."""
    test: Any = None
    """A Dataset or DataLoader, or a function without arguments that only the server calls."""
    collate_fn: Callable[[list[Any]], Any] | None = None
    """Joins a list of samples into a batch. A DataLoader brings its own."""
    classes: int | None = None
    """How many classes `label-flip` reverses; by default, found from the model's output."""
    chunk_size: int = 256
    """The most samples that go through the model at once."""
    metrics: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Further figures by name: each a function of (loss), of (outputs, targets), or of (model)."""
    autocast: torch.dtype | None = None
    """torch.bfloat16 runs the model and the loss under `torch.autocast`."""
    save_frozen: bool | None = None
    """Whether model.safetensors holds the frozen weights. By default, unless they are a base."""
