"""A worker's own `torch.optim` optimizer, at work on a flat vector."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from byzmarina.arrays import Array, Floats, State, copy, stored_under
from byzmarina.config.local import LocalConfig
from byzmarina.config.plugins import lookup
from byzmarina.errors import UserError
from byzmarina.optimizers.first_step import adam_step

Shapes = Sequence[tuple[int, ...]]

SGD_STEP = 0.1
LIKE_SHARE = 0.3
"""A worker on its own needs a shorter step than a dense server: that of one with such blocks."""
_ADAMS = (torch.optim.Adam, torch.optim.AdamW)
_BY_NAME: dict[str, type[torch.optim.Optimizer]] = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if torch.optim.Optimizer in getattr(kind, "__mro__", ())[1:]
}


class Inner:
    """Moves its own copy of x, going on from what `state` returned in the round before."""

    def __init__(self, config: LocalConfig, shapes: Shapes, x: Array, state: State) -> None:
        self.x = copy(x)
        self._name, self._shapes = config.optimizer, shapes
        self._weights = [part.requires_grad_() for part in self._parts(self.x)]
        name = self._name if ":" in self._name else self._name.lower()
        kind: Any = lookup(name, _BY_NAME, torch.optim.Optimizer, "local.optimizer")
        options = config.options | ({} if config.step_size == "auto" else {"lr": config.step_size})
        if kind in _ADAMS and not options.keys() & {"fused", "foreach", "differentiable"}:
            options["fused"] = True
        with self._explaining():
            self._optimizer = kind(self._weights, **options)
        if state:
            self._load(state)

    @classmethod
    def check(cls, config: LocalConfig) -> None:
        """One step on a small matrix shows whether the class takes these options and this use."""
        if "lr" in config.options:
            raise UserError("local.options takes no lr; set local.step_size")
        trial = cls(config, [(2, 2)], torch.ones(4), {})
        trial.step(torch.ones(4), 1e-3)
        trial.state()

    def auto_step(self, first_model: Floats, steps: int) -> float:
        """The server's choice for Adam, and the class's own default for all but it and SGD."""
        if isinstance(self._optimizer, _ADAMS):
            return adam_step(self._shapes, first_model, steps, LIKE_SHARE)
        defaults = self._optimizer.defaults
        if isinstance(self._optimizer, torch.optim.SGD):
            return float(SGD_STEP * (1 - defaults["momentum"]))
        if defaults.get("lr") is None:
            raise UserError(f"local.optimizer = {self._name!r} has no lr; set local.step_size")
        return float(defaults["lr"])

    def step(self, gradient: Array, size: float) -> None:
        for weights, part in zip(self._weights, self._parts(gradient), strict=True):
            weights.grad = part
        for group in self._optimizer.param_groups:
            group["lr"] = size
        with self._explaining():
            self._optimizer.step()

    def state(self) -> State:
        """Under "place.kind.name". A checkpoint cannot tell a number from a tensor of no axes."""
        saved = self._optimizer.state_dict()
        state: State = {}
        for place, entries in saved["state"].items():
            for name, value in entries.items():
                if isinstance(value, Tensor):
                    kind, value = ("as is", value) if value.ndim else ("scalar", value[None])
                    state[f"{place}.{kind}.{name}"] = value
                elif isinstance(value, int | float):
                    state[f"{place}.as is.{name}"] = value
                elif value is not None:
                    raise UserError(
                        f"local.optimizer = {self._name!r} keeps {name!r} as a "
                        f"{type(value).__name__}, but only tensors and numbers can be saved"
                    )
        # Some optimizers count their steps, or estimate a scale, in their groups.
        for place, group in enumerate(saved["param_groups"]):
            numbers = {k: v for k, v in group.items() if isinstance(v, int | float)}
            state |= {f"group {place}.{name}": value for name, value in numbers.items()}
        return state

    def _load(self, state: State) -> None:
        saved = self._optimizer.state_dict()
        for number, group in enumerate(saved["param_groups"]):
            group.update(stored_under(state, f"group {number}."))
        for key, value in state.items():
            if not key.startswith("group "):
                place, kind, name = key.split(".", 2)
                # Copied, since the optimizer works in place and this round may yet be refused.
                own = value if isinstance(value, int | float) else torch.as_tensor(value).clone()
                entries = saved["state"].setdefault(int(place), {})
                entries[name] = torch.as_tensor(own)[0] if kind == "scalar" else own
        self._optimizer.load_state_dict(saved)

    def _parts(self, vector: Array) -> list[Tensor]:
        parts = torch.as_tensor(vector).split([math.prod(shape) for shape in self._shapes])
        return [part.view(shape).detach() for part, shape in zip(parts, self._shapes, strict=True)]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error
        except (TypeError, ValueError, RuntimeError, AssertionError, LookupError) as error:
            raise UserError(
                f"local.optimizer = {self._name!r} cannot step this model with these "
                f"local.options: {type(error).__name__}: {error}"
            ) from error
