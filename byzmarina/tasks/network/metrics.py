"""The user's own figures, such as perplexity or AUC."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from byzmarina.arrays import Indices
from byzmarina.errors import UserError
from byzmarina.tasks.network.batches import mapped
from byzmarina.tasks.network.outcome import Outcome
from byzmarina.tasks.network.sources import weight_in_bytes

_RESERVED = ("test_loss", "backdoor_success", "objective", "gradient_norm")
_MOST_BYTES = 1 << 30
_PADDING = -100


class Metrics:
    """Functions of (loss), of (outputs, targets) or of (model), told apart by their parameters."""

    def __init__(self, functions: Any) -> None:
        if not isinstance(functions, Mapping):
            raise UserError("metrics must be a dict from names to functions")
        self._functions: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
            name: (function, _arguments(name, function)) for name, function in functions.items()
        }
        self.need_outputs = any("outputs" in wanted for _, wanted in self._functions.values())

    def compute(self, loss: float, model: nn.Module, gathered: Gathered) -> dict[str, float]:
        """Nothing for a model that has diverged, whose outputs most functions would refuse."""
        if not math.isfinite(loss):
            return {}
        given = {"loss": loss, "model": model} | (gathered.joined() if self.need_outputs else {})
        figures = {}
        for name, (function, wanted) in self._functions.items():
            try:
                with torch.no_grad():
                    value = function(*(given[argument] for argument in wanted))
            except OverflowError:
                continue
            try:
                figure = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError) as error:
                raise UserError(
                    f"the metric {name!r} must give one number, but gave {value!r:.80}"
                ) from error
            if math.isfinite(figure):
                figures[name] = figure
        return figures


class Gathered:
    """The outputs and targets of every chunk, on the CPU."""

    def __init__(self) -> None:
        self._positions: list[Indices] = []
        self._parts: list[tuple[Any, Any]] = []
        self._bytes = 0

    def add(self, chunk: Indices, outcome: Outcome) -> None:
        part = mapped((outcome.outputs, outcome.targets), _on_host, lambda other: other)
        self._bytes += weight_in_bytes(part)
        if self._bytes > _MOST_BYTES:
            raise UserError(
                f"a metric of (outputs, targets) needs them all in memory, and they exceed "
                f"{_MOST_BYTES >> 30} GiB; make it a function of (loss) or of (model)"
            )
        self._positions.append(chunk)
        self._parts.append(part)

    def joined(self) -> dict[str, Any]:
        order = torch.from_numpy(np.concatenate(self._positions).argsort(kind="stable"))
        outputs, targets = zip(*self._parts, strict=True)
        return {"outputs": _joined(outputs, order, 0), "targets": _joined(targets, order, _PADDING)}


def _on_host(tensor: Tensor) -> Tensor:
    half = tensor.is_floating_point() and tensor.itemsize < 4
    return tensor.detach().to("cpu", torch.float32 if half else tensor.dtype)


def _joined(parts: tuple[Any, ...], order: Tensor, padding: int) -> Any:
    """One value like each of the parts, in the data's order. Shorter sequences are padded."""
    first = parts[0]
    if isinstance(first, Mapping):
        return {key: _joined(tuple(part[key] for part in parts), order, padding) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(column, order, padding) for column in zip(*parts, strict=True))
    if not isinstance(first, Tensor):
        return [item for part in parts for item in part] if isinstance(first, list) else list(parts)
    rows = [torch.atleast_1d(part) for part in parts]
    widths = np.max([row.shape for row in rows], axis=0)[1:]
    whole, start = first.new_full((sum(map(len, rows)), *widths), 0), 0
    if any(row.shape[1:] != whole.shape[1:] for row in rows):
        whole.fill_(padding)
    for row in rows:
        whole[(slice(start, start := start + len(row)), *map(slice, row.shape[1:]))] = row
    return whole[order] if len(whole) == len(order) else whole


def _arguments(name: Any, function: Any) -> tuple[str, ...]:
    if not isinstance(name, str) or not name or name in _RESERVED:
        raise UserError(f"a metric needs a name, other than {', '.join(_RESERVED)}, not {name!r}")
    if not callable(function):
        raise UserError(f"the metric {name!r} must be a function, but is {function!r:.80}")
    called = getattr(function, "forward", function)
    try:
        signature = inspect.signature(called, annotation_format=Format.FORWARDREF)
    except ValueError:
        return ("loss",)
    positional = [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [parameter.name for parameter in positional if parameter.default is parameter.empty]
    if len(names) == 1:
        return ("model",) if names == ["model"] else ("loss",)
    if len(names) == 2:
        # scikit-learn's functions take the truth first.
        return ("targets", "outputs") if names[0] == "y_true" else ("outputs", "targets")
    raise UserError(f"the metric {name!r} must take (loss), (outputs, targets) or (model)")
