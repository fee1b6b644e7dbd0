"""Turns positions into batches, from a data file or from a user's Dataset."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from byzmarina.arrays import Indices, to_host
from byzmarina.data.samples import Samples
from byzmarina.errors import UserError
from byzmarina.tasks.network.randomness import seed_globals

Collate = Callable[[list[Any]], Any]


class Source(ABC):
    size: int
    draws_randomness = False

    @abstractmethod
    def fetch(self, indices: Indices) -> Sequence[Any]:
        """The model's inputs, then the targets, in memory of their own."""

    @abstractmethod
    def labels(self) -> NDArray[Any]: ...

    def fingerprint(self) -> str:
        return str(self.size)


class FileSource(Source):
    """`shape` is that of one sample; None asks for sparse batches."""

    def __init__(self, samples: Samples, shape: tuple[int, ...] | None, dtype: str) -> None:
        self.size = len(samples)
        self._samples, self._shape, self._dtype = samples, shape, np.dtype(dtype)

    def fetch(self, indices: Indices) -> Sequence[Any]:
        targets = torch.from_numpy(self._samples.classes[indices])
        if self._shape is None:
            rows = self._samples.stored[indices].tocoo()
            places, values = map(torch.from_numpy, (np.stack(rows.coords), rows.data))
            sparse = torch.sparse_coo_tensor(places, values, rows.shape, check_invariants=False)
            return sparse, targets
        rows = self._samples.dense(indices, self._dtype).reshape(-1, *self._shape)
        # BLAS rounds by alignment, which NumPy leaves to chance and torch fixes.
        return torch.from_numpy(rows).clone(), targets

    def labels(self) -> NDArray[Any]:
        return self._samples.classes

    def fingerprint(self) -> str:
        return self._samples.fingerprint()


class TensorSource(Source):
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = [tensor.detach().cpu() for tensor in _with_target(tensors)]
        self.size = len(tensors[0])

    def fetch(self, indices: Indices) -> Sequence[Any]:
        positions = torch.from_numpy(indices.astype(np.int64))
        return [tensor.index_select(0, positions) for tensor in self._tensors]

    def labels(self) -> NDArray[Any]:
        return to_host(self._tensors[-1])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for tensor in self._tensors:
            digest.update(tensor.to_dense().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]


class DatasetSource(Source):
    """Loads in this process: a DataLoader's workers would fork it, which gRPC does not survive."""

    draws_randomness = True

    def __init__(self, dataset: Any, collate: Collate) -> None:
        self.size = len(dataset)
        self._dataset, self._collate = dataset, collate

    def fetch(self, indices: Indices) -> Sequence[Any]:
        dataset, positions = self._dataset, indices.tolist()
        many = getattr(dataset, "__getitems__", None)
        samples = many(positions) if many else [dataset[position] for position in positions]
        return _with_target(self._collate(samples))

    def labels(self) -> NDArray[Any]:
        # torchvision's data sets list their labels, which spares decoding every image.
        listed = getattr(self._dataset, "targets", None)
        if listed is not None and len(listed) == self.size:
            return to_host(listed) if isinstance(listed, torch.Tensor) else np.asarray(listed)
        seed_globals(0, 0)
        pieces = np.array_split(np.arange(self.size), -(-self.size // 256))
        return np.concatenate([to_host(self.fetch(piece)[-1]) for piece in pieces])


def is_deferred(data: Any) -> bool:
    """Whether `data` is a function that makes a data set, rather than one itself."""
    return callable(data) and not hasattr(data, "__getitem__")


def user_source(data: Any, collate: Collate | None, role: str) -> Source:
    if isinstance(data, DataLoader):
        if data.batch_sampler is None:
            raise UserError(f"{role}: give the DataLoader a batch_size, over single samples")
        collate = collate or data.collate_fn
        # A sampler that picks a subset is often what keeps validation data out of training.
        sampler = getattr(data.batch_sampler, "sampler", None)
        subset = sampler if isinstance(sampler, list | range) else getattr(sampler, "indices", None)
        data = data.dataset if subset is None else Subset(data.dataset, [*map(int, subset)])
    if isinstance(data, tuple) and all(isinstance(a, torch.Tensor | np.ndarray) for a in data):
        data = TensorDataset(*map(torch.as_tensor, data))
    indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, IterableDataset) or not indexable:
        raise UserError(
            f"{role} must be a Dataset with __len__ and __getitem__, or a DataLoader over one, "
            f"but is a {type(data).__name__}"
        )
    if not len(data):
        raise UserError(f"{role} holds no samples")
    if collate in (None, default_collate) and (tensors := _plain_tensors(data)):
        return TensorSource(tensors)
    return DatasetSource(data, collate or default_collate)


def _plain_tensors(dataset: Any) -> Sequence[torch.Tensor]:
    """The tensors of a data set that only indexes them; a subclass may do more."""
    if type(dataset) is TensorDataset:
        return dataset.tensors
    if type(dataset) is Subset:
        positions = torch.as_tensor(dataset.indices)
        return [tensor[positions] for tensor in _plain_tensors(dataset.dataset)]
    return []


def _with_target(batch: Any) -> Sequence[Any]:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise UserError(
            "each sample must be a pair (input, target), or a collate_fn must return "
            "(inputs, targets); for an autoencoder, give the input twice"
        )
    return batch


def moved(value: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Part of a batch on `device`, with its floating-point tensors as `dtype`."""
    if isinstance(value, torch.Tensor):
        wanted = dtype if value.dtype.is_floating_point else value.dtype
        return (
            value if (value.device, value.dtype) == (device, wanted) else value.to(device, wanted)
        )
    if hasattr(value, "to"):
        return value.to(device)
    return _mapped(value, lambda item: moved(item, device, dtype))


def cloned(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else _mapped(value, cloned)


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value
