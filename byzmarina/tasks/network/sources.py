"""Turns positions into batches, from tensors or from a user's Dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from byzmarina.arrays import Indices, to_host
from byzmarina.errors import UserError
from byzmarina.tasks.network.batches import TARGET_KEYS, as_values, leaves, targets_of
from byzmarina.tasks.network.digest import digest
from byzmarina.tasks.network.randomness import seed_globals

Collate = Callable[[list[Any]], Any]
Epochs = Callable[[int], Iterator[Iterable[Any]]]
"""Given a seed, starts afresh and yields one pass over some items after another."""

_DIGESTED_SAMPLES, _DIGESTED_BYTES, _DIGESTED_AT_ONCE = 20_000, 32 << 20, 64


class Source(ABC):
    """Samples that can be fetched by their positions."""

    size: int
    draws_randomness = False
    batched = False
    """Whether each position holds a whole batch."""
    sampler: Epochs | None = None
    """The positions in the order in which the user wants them drawn."""

    @abstractmethod
    def fetch(self, indices: Indices) -> Any:
        """A batch in memory of its own: the model's inputs and then the targets, or a mapping."""

    @abstractmethod
    def labels(self) -> NDArray[Any]: ...

    def fingerprint(self) -> str:
        return str(self.size)


class TensorSource(Source):
    """Tensors with a row for each sample, from which a batch is taken in one operation."""

    def __init__(self, tensors: Sequence[torch.Tensor] | Mapping[str, torch.Tensor]) -> None:
        self._keys = list(tensors) if isinstance(tensors, Mapping) else None
        self._tensors = [tensor.detach().cpu() for tensor in leaves(tensors)]
        self.size = len(self._tensors[0])

    def fetch(self, indices: Indices) -> Any:
        positions = torch.from_numpy(indices.astype(np.int64))
        return self._named([tensor.index_select(0, positions) for tensor in self._tensors])

    def labels(self) -> NDArray[Any]:
        return _labels(self._named(self._tensors))

    def fingerprint(self) -> str:
        return digest(self._tensors)

    def _named(self, tensors: list[torch.Tensor]) -> Any:
        return tensors if self._keys is None else dict(zip(self._keys, tensors, strict=True))


class DatasetSource(Source):
    """Loads in this process: a DataLoader's workers would fork it, which gRPC does not survive."""

    draws_randomness = True

    def __init__(self, dataset: Any, collate: Collate, *, batched: bool = False) -> None:
        self.size, self.collate, self.batched = len(dataset), collate, batched
        self._dataset = dataset

    def fetch(self, indices: Indices) -> Any:
        dataset, positions = self._dataset, indices.tolist()
        many = getattr(dataset, "__getitems__", None)
        samples = many(positions) if many else [dataset[position] for position in positions]
        return self.collate(samples)

    def labels(self) -> NDArray[Any]:
        # torchvision's data sets list their labels, which spares decoding every image.
        listed = getattr(self._dataset, "targets", None)
        if listed is not None and len(listed) == self.size:
            return to_host(listed) if isinstance(listed, torch.Tensor) else np.asarray(listed)
        seed_globals(0, 0)
        pieces = np.array_split(np.arange(self.size), -(-self.size // 256))
        return np.concatenate([_labels(self.fetch(piece)) for piece in pieces])

    def fingerprint(self) -> str:
        return f"{self.size}/{self._steady_digest(self)}"

    def _steady_digest(self, again: DatasetSource) -> str:
        """Of the fields that come out alike under two seeds: augmentation changes the others."""
        first, second = self._field_digests(1), again._field_digests(2)
        return digest(one for one, other in zip(first, second, strict=False) if one == other)

    def _field_digests(self, seed: int) -> list[str]:
        """Of each field of the batches, over all samples or a fixed part of a large data set."""
        seed_globals(seed, 0)
        count, step = min(self.size, _DIGESTED_SAMPLES), 1 if self.batched else _DIGESTED_AT_ONCE
        order = np.random.default_rng(0).choice(self.size, count, replace=False)
        rows, read = [], 0
        for start in range(0, count, step):
            batch = as_values(self.fetch(order[start : start + step]))
            fields = batch.values() if isinstance(batch, dict) else batch
            rows.append([digest(leaves(field)) for field in fields])
            if (read := read + weight_in_bytes(batch)) > _DIGESTED_BYTES:
                break
        return [digest(column) for column in zip(*rows, strict=False)]


def weight_in_bytes(value: Any) -> int:
    arrays = (item for item in leaves(value) if isinstance(item, torch.Tensor | np.ndarray))
    return sum(int(np.prod(array.shape)) * array.itemsize for array in arrays)


def _labels(batch: Any) -> NDArray[Any]:
    targets = targets_of(as_values(batch))
    if not isinstance(targets, torch.Tensor):
        raise UserError(
            "task.partition needs the labels as one tensor, last in the batch or under one of the "
            f"keys {', '.join(TARGET_KEYS)}; use 'iid', or give each slot its own data"
        )
    return to_host(targets.float() if targets.dtype == torch.bfloat16 else targets)
