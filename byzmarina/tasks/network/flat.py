"""One module that serves every slot of a process, and the server, without mixing their state.

Copying the module for each slot would break any loss or hook that refers to it. So it stays the
same object, and before each use its parameters are pointed at a flat vector and its layers are
given the attributes, buffers among them, of whoever is using it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from byzmarina.arrays import Array, Floats, beside, to_host
from byzmarina.config import MAX_DIMENSION
from byzmarina.errors import UserError

State = list[dict[str, Any]]
"""The `__dict__` of each layer."""

CPU = torch.device("cpu")


def as_tensor(vector: Array) -> Tensor:
    tensor: Tensor = vector if isinstance(vector, Tensor) else beside(torch.empty(0), vector)
    return tensor


class FlatModel:
    def __init__(self, model: nn.Module, loss: Any, dtype: torch.dtype) -> None:
        whole = nn.ModuleList([model, *([loss] if isinstance(loss, nn.Module) else [])])
        _check(model, whole)
        whole.to(CPU, dtype)
        # A layer that the factory left in eval mode, such as a frozen BatchNorm, stays so.
        if not model.training:
            model.train()
        self.module, self.dtype, self._whole = model, dtype, whole
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self._frozen = [(p, p.data) for p in whole.parameters() if not p.requires_grad]
        self._sizes = [p.numel() for p in self.parameters]
        self.dimension = sum(self._sizes)
        if not 0 < self.dimension <= MAX_DIMENSION:
            raise UserError(
                f"the model has {self.dimension:,} trainable parameters, "
                f"but needs from 1 to {MAX_DIMENSION:,}"
            )
        self._layers = list(whole.modules())
        self._initial_state: State = [layer.__dict__ for layer in self._layers]
        self._buffer_places = self._find_buffers()
        self.buffer_size = sum(buffer.numel() for buffer in self._buffers(self._initial_state))
        self._workspaces: dict[Any, tuple[Array, list[tuple[Tensor, Tensor]]]] = {}
        self._pointing_at: list[tuple[Tensor, Tensor]] | None = None

    def take_parameters(self) -> Floats:
        """Moves the trainable parameters, as the factory left them, out into one vector."""
        vector = to_host(torch.cat([p.detach().reshape(-1) for p in self.parameters]))
        self.release()
        return vector

    def load(self, x: Array, state: State) -> None:
        """Makes the module that of `state` at a copy of x, on x's device.

        The copy is aligned the same way in every process, so that BLAS rounds the same way.
        """
        if (workspace := self._workspaces.get(x.device)) is None:
            flat = torch.empty_like(as_tensor(x))
            alike = flat if isinstance(x, Tensor) else flat.numpy()
            workspace = self._workspaces[x.device] = alike, self._views(flat)
        workspace[0][:] = x
        self._point_at(workspace[1], state)

    def borrow(self, x: Tensor, state: State) -> None:
        """Like `load`, but on x's own memory, until `release`."""
        # Such an embedding rescales its weights as it is used.
        overwrites = any(getattr(layer, "max_norm", None) for layer in self._layers)
        self._point_at(self._views(x.clone() if overwrites else x), state)

    def release(self) -> None:
        """Leaves the module holding neither a vector nor a gradient."""
        self._pointing_at = None
        for parameter in self.parameters:
            parameter.grad = None
            parameter.data = torch.zeros((), dtype=self.dtype).expand(parameter.shape)

    def fork(self, state: State | None = None, device: torch.device = CPU) -> State:
        """An independent copy of `state`, or of the state that the factory made."""
        copies: dict[int, Tensor] = {}

        def copied(value: Any) -> Any:
            if type(value) in (list, dict):
                return value.copy()
            if not isinstance(value, Tensor) or isinstance(value, nn.Parameter):
                return value
            if id(value) not in copies:
                copies[id(value)] = value.detach().to(device, copy=True)
            return copies[id(value)]

        def forked(table: dict[str, Any]) -> dict[str, Any]:
            return {name: copied(value) for name, value in table.items()}

        return [
            forked(attributes) | {"_buffers": forked(attributes["_buffers"])}
            for attributes in state or self._initial_state
        ]

    def switch_to_eval(self) -> None:
        """Changes the state that was loaded last."""
        self._whole.eval()

    def read_buffers(self, state: State) -> Floats:
        parts = [to_host(buffer).reshape(-1) for buffer in self._buffers(state)]
        return np.concatenate([np.empty(0), *parts])

    def write_buffers(self, state: State, values: Floats) -> None:
        buffers = self._buffers(state)
        pieces = torch.tensor(values).split([buffer.numel() for buffer in buffers])
        for buffer, piece in zip(buffers, pieces if buffers else [], strict=True):
            # A median of counters may lie halfway between two.
            fitted = piece if buffer.is_floating_point() else piece.round()
            buffer.detach().copy_(fitted.view(buffer.shape))

    def _views(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        pieces = zip(self.parameters, flat.split(self._sizes), strict=True)
        trainable: list[tuple[Tensor, Tensor]] = [(p, piece.view(p.shape)) for p, piece in pieces]
        return trainable + [(p, values.to(flat.device)) for p, values in self._frozen]

    def _point_at(self, views: list[tuple[Tensor, Tensor]], state: State) -> None:
        if views is not self._pointing_at:
            for parameter, view in views:
                parameter.data = view
            self._pointing_at = views
        for layer, attributes in zip(self._layers, state, strict=True):
            object.__setattr__(layer, "__dict__", attributes)

    def _buffers(self, state: State) -> list[Tensor]:
        return [state[layer]["_buffers"][name] for layer, name in self._buffer_places]

    def _find_buffers(self) -> list[tuple[int, str]]:
        """The saved buffers, less masks of infinities, which no worker would be allowed to send."""
        saved = {id(tensor) for tensor in self.module.state_dict(keep_vars=True).values()}
        places = {
            id(buffer): (index, name)
            for index, layer in enumerate(self._layers)
            for name, buffer in layer.named_buffers(recurse=False)
            if id(buffer) in saved and bool(buffer.isfinite().all())
        }
        return list(places.values())


def _check(model: nn.Module, whole: nn.Module) -> None:
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in whole.modules()):
        raise UserError("the model holds TorchScript; return the plain nn.Module")
    for name, value in model.state_dict(keep_vars=True).items():
        if nn.parameter.is_lazy(value):
            raise UserError(f"{name} is lazy; pass one batch through the model in the factory")
        if not isinstance(value, Tensor) or value.is_complex():
            raise UserError(f"{name} cannot be saved: the state_dict must hold only real tensors")
    own = set(model.parameters())
    if any(p.requires_grad and p not in own for p in whole.parameters()):
        raise UserError("the loss has trainable parameters; move them to the model, or freeze them")
