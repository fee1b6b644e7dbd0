"""A script's model as the protocol needs it: flat vectors in, flat vectors out."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from byzmarina.arrays import Array, Floats, beside, copy, namespace, to_host
from byzmarina.errors import UserError
from byzmarina.tasks.base import Batch, Objective
from byzmarina.tasks.script import Blueprint, Entry, ScriptTask, as_tensors

_ON_HOST = torch.empty(0)


class Tensors:
    """The parameters that an optimizer trains, and the model's buffers."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, model: nn.Module, local_steps: int
    ) -> None:
        self.optimizer = optimizer
        # torch.compile wraps a model, and would put its own name before every tensor's.
        self._model = getattr(model, "_orig_mod", model)
        stepped = {
            id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad
        }
        trained = _named(self._model.named_parameters(remove_duplicate=False), stepped)
        if len(trained) < len(stepped):
            raise UserError("the optimizer trains parameters that are not the model's")
        saved = {id(tensor) for tensor in self._model.state_dict(keep_vars=True).values()}
        buffers = _named(self._model.named_buffers(remove_duplicate=False), saved)
        # A mask of infinities is the same everywhere, and could not be sent.
        buffers = [(tensor, entry) for tensor, entry in buffers if tensor.isfinite().all()]
        self.parameters = [tensor for tensor, _ in trained]
        self._known = set(map(id, self.parameters))
        self.blueprint = Blueprint(
            parameters=[entry for _, entry in trained],
            buffers=[entry for _, entry in buffers],
            momentum=_momentum(optimizer) if local_steps == 1 else 0.0,
            # Optimizers that divide by the gradient's size have an ε, and Lion has only betas.
            normalises=local_steps == 1 and bool({"eps", "betas"} & optimizer.defaults.keys()),
        )

    @property
    def buffers(self) -> list[Tensor]:
        """By name, since a layer may replace its buffer."""
        return [self._model.get_buffer(entry.names[0]) for entry in self.blueprint.buffers]

    def steps_of_adam(self) -> int:
        """How many its state has seen; 0 for an optimizer of another family."""
        is_adam = "betas" in self.optimizer.param_groups[0]
        steps = (state.get("step", 0) for state in self.optimizer.state.values())
        return int(next(steps, 0)) if is_adam else 0

    def check_nothing_else_trains(self) -> None:
        for group in self.optimizer.param_groups:
            if any(p.grad is not None and id(p) not in self._known for p in group["params"]):
                raise UserError(
                    "a parameter that was frozen or unknown when DistributedOptimizer was made now "
                    "has a gradient; give it to the optimizer from the start, with a step of 0"
                )


class ScriptSide(ScriptTask, Objective):
    """The task and the objective of one script, whose "gradient" is how far it has just moved."""

    samples = 1

    def __init__(self, tensors: Tensors, agreed: Any) -> None:
        super().__init__(agreed)
        if self.blueprint.tensors_as_text() != tensors.blueprint.tensors_as_text():
            difference = _difference(tensors.blueprint, self.blueprint)
            raise UserError(f"this script's model is not the run's: {difference}")
        self._tensors = tensors
        self._first = _flat(tensors.parameters, self.dtype)
        self._round = 0
        self.last_move: Array = None
        self.reuses_vectors = False
        """Whether each "gradient" may overwrite the last. New memory costs more than the sums."""
        self._spare: Array = None
        first, *others = {parameter.device for parameter in tensors.parameters}
        # A model that is spread over several devices is put together on the host.
        self._like = (
            torch.empty(0, device=first) if first.type == "cuda" and not others else np.empty(0)
        )

    def device_name(self) -> str:
        return str(self._tensors.parameters[0].device)

    def initial(self) -> Floats:
        return to_host(self._first)

    def place(self, vector: Floats) -> Array:
        return beside(self._like, vector)

    def load(self, x: Array, round_number: int) -> None:
        self._first, self._round = x, round_number
        _write(self._tensors.parameters, as_tensors(x, self.blueprint.parameters))

    def gradient(self, x: Array, batch: Batch) -> Array:
        move = namespace(x).empty_like(x) if self._spare is None else self._spare
        entries = self.blueprint.parameters
        for now, *views in zip(
            self._tensors.parameters, as_tensors(x, entries), as_tensors(move, entries), strict=True
        ):
            before, out = map(_tensor, views)
            # A model in half precision started from the rounded weights.
            torch.sub(before.to(now.dtype).to(out.dtype), now.detach().to(out), out=out)
        fresh = self._without_momentum(move) if self.blueprint.momentum else move
        self._spare = fresh if self.reuses_vectors else None
        return fresh

    def _without_momentum(self, move: Array) -> Array:
        momentum, steps = self.blueprint.momentum, self._tensors.steps_of_adam()
        # A new Adam stretches its first steps to make up for an empty momentum, but the run's is on
        # the server. With that undone, a late worker at once sends what it would have all along.
        if steps and (share := (1 - momentum**steps) / (1 - momentum ** (self._round + 1))) < 0.999:
            move *= share
        last, self.last_move = self.last_move, move
        if last is None:
            return copy(move)
        torch.sub(_tensor(move), _tensor(last), alpha=momentum, out=_tensor(last))
        return last

    def measure(self, x: Floats) -> tuple[float, float]:
        return 0.0, np.nan

    def buffers(self) -> Floats:
        return _flat(self._tensors.buffers, np.dtype(np.float64))

    def load_buffers(self, buffers: Floats) -> None:
        _write(self._tensors.buffers, as_tensors(buffers, self.blueprint.buffers))


def _named(named: Any, wanted: set[int]) -> list[tuple[Tensor, Entry]]:
    names: dict[int, list[str]] = defaultdict(list)
    tensors = {}
    for name, tensor in named:
        if id(tensor) in wanted:
            if nn.parameter.is_lazy(tensor) or tensor.is_complex():
                raise UserError(
                    f"{name} is lazy or complex; only real tensors of known size can be trained"
                )
            names[id(tensor)].append(name)
            tensors[id(tensor)] = tensor
    return [
        (t, Entry(names=names[key], shape=tuple(t.shape), dtype=_stored_type(t)))
        for key, t in tensors.items()
    ]


def _stored_type(tensor: Tensor) -> Any:
    if tensor.is_floating_point():
        return "float64" if tensor.dtype == torch.float64 else "float32"
    return "bool" if tensor.dtype == torch.bool else "int64"


def _momentum(optimizer: torch.optim.Optimizer) -> float:
    """Any value gives the same mean. The optimizer's own makes what is sent freshest."""
    group = optimizer.param_groups[0]
    value = group.get("momentum") or group.get("betas", [0])[0]
    return float(value) if isinstance(value, float | Tensor) and 0 <= value < 1 else 0.0


def _difference(own: Blueprint, agreed: Blueprint) -> str:
    ours, theirs = ([*b.parameters, *b.buffers] for b in (own, agreed))
    for a, b in zip(ours, theirs, strict=False):
        if a != b:
            return "it has {}, and the run {}".format(
                *(f"{e.names} {e.dtype} {e.shape}" for e in (a, b))
            )
    return f"it has {len(ours)} tensors, and the run {len(theirs)}"


def _tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else beside(_ON_HOST, array)


def _flat(tensors: list[Tensor], dtype: np.dtype[Any]) -> Floats:
    parts = [each.detach().to("cpu", getattr(torch, dtype.name)).numpy() for each in tensors]
    flat: Floats = np.concatenate([np.empty(0, dtype), *parts], axis=None)
    return flat


@torch.no_grad()
def _write(tensors: list[Tensor], values: list[Array]) -> None:
    for tensor, part in zip(tensors, values, strict=True):
        tensor.copy_(_tensor(part))
