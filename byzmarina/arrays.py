"""The few operations that NumPy arrays and torch tensors spell differently.

Everything else that a worker does to a vector is written with operators, so it runs wherever the
vector lives. torch is imported only by those who already hold a tensor.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = Any
"""A NumPy array, or a torch tensor on any device."""

type Floats = NDArray[np.floating[Any]]
type Indices = NDArray[np.integer[Any]]
type Mask = Indices | slice | None
"""Some coordinates of a vector, or None for all. A slice takes no memory and no copy to a GPU."""
type State = dict[str, Array]
"""What a stage of a round keeps, by name. It is checkpointed without the stage's help."""

HOST_PIECE, DEVICE_PIECE = 1 << 18, 1 << 24


def namespace(array: Array) -> ModuleType:
    """`numpy` or `torch`, for the functions that both name alike."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_host(array: Array) -> NDArray[Any]:
    """A NumPy view of `array`, or a copy if it lives on a GPU."""
    host: NDArray[Any] = array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()
    return host


def beside(reference: Array, host: NDArray[Any]) -> Array:
    """`host`, with its own dtype, as the kind and on the device of `reference`."""
    if isinstance(reference, np.ndarray):
        return host
    # torch warns about read-only memory, which is what arrives from the wire.
    writable = host if host.flags.writeable else host.copy()
    return namespace(reference).from_numpy(writable).to(reference.device)


def copy(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def index(array: Array, mask: Mask) -> Any:
    """What selects the masked coordinates of `array`, to read or to write."""
    if mask is None:
        return slice(None)
    return mask if isinstance(mask, slice) else beside(array, mask)


def take(array: Array, mask: Mask) -> Array:
    """A copy of the masked coordinates, or the vector itself if they are all."""
    if mask is None:
        return array
    return copy(array[mask]) if isinstance(mask, slice) else array[beside(array, mask)]


def pieces(array: Array, length: int) -> list[slice]:
    """Cuts work on `length` values: on the host to fit the cache, on a GPU into few calls."""
    size = HOST_PIECE if isinstance(array, np.ndarray) else DEVICE_PIECE
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def scaled_sum(array: Array, factor: float, other: Array, out: Array) -> Array:
    """Writes array + factor·other into `out`, which may be either, in one pass over memory."""
    add = namespace(array).add
    if len(array) <= HOST_PIECE:
        return add(array, factor * other, out=out)
    for piece in pieces(array, len(array)):
        add(array[piece], factor * other[piece], out=out[piece])
    return out


def largest(array: Array, count: int) -> Indices:
    """On the host and in rising order, the positions of the `count` largest entries."""
    if isinstance(array, np.ndarray):
        # Finding the least of them is several times faster, and enough unless it has equals.
        found = np.flatnonzero(~(array < np.partition(array, -count)[-count]))
        return found if len(found) == count else np.sort(np.argpartition(array, -count)[-count:])
    return np.sort(to_host(array.topk(count, sorted=False).indices))


def add_at(array: Array, mask: Mask, values: Array) -> Array:
    """A new vector: `array` with `values` added at the masked coordinates."""
    if mask is None:
        return array + values
    result = copy(array)
    result[index(array, mask)] += values
    return result


def storable(state: State, prefix: str) -> dict[str, NDArray[Any]]:
    """`state` as contiguous host arrays, with `prefix` before each name."""
    hosted = {name: to_host(v) if hasattr(v, "detach") else v for name, v in state.items()}
    return {prefix + name: np.asarray(value, order="C") for name, value in hosted.items()}


def stored_under(arrays: State, prefix: str) -> State:
    """The inverse of `storable`."""
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
