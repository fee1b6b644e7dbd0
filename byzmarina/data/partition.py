"""Shares the training samples among the honest slots."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from byzmarina.arrays import Floats, Indices
from byzmarina.config import Config
from byzmarina.errors import UserError


class Partition:
    """Which samples each slot holds. `labels` is called only if the split depends on them."""

    def __init__(self, config: Config, samples: int, labels: Callable[[], NDArray[Any]]) -> None:
        kind, slots = config.task.partition, config.honest
        self.samples = samples
        self._shares: list[Indices] = []
        if kind == "full":
            return
        if samples < slots:
            raise UserError(
                f"task.partition = {kind!r} cannot share {samples} samples among {slots} honest "
                "workers; use fewer workers, or 'full'"
            )
        generator = np.random.default_rng(config.seed or 0)
        order = generator.permutation(samples)
        if kind != "iid":
            values = labels()
            order = order[np.argsort(values[order], kind="stable")]
        if kind == "dirichlet":
            ends = np.cumsum(np.unique(values, return_counts=True)[1])
            shares = _dirichlet(np.split(order, ends[:-1]), slots, config.task.alpha, generator)
        else:
            shares = np.array_split(order, slots)
        self._shares = [np.sort(share) for share in shares]

    def share(self, slot: int) -> Indices | None:
        """None is everything, which is what an attacker holds."""
        return self._shares[slot] if slot < len(self._shares) else None

    def weights(self) -> Floats:
        """1/(G·mᵢ) for each sample of slot i, so that a weighted sum is the mean of the fᵢ."""
        weights = np.full(self.samples, 1 / self.samples)
        for share in self._shares:
            weights[share] = 1 / (len(self._shares) * len(share))
        return weights


def _dirichlet(
    classes: list[NDArray[Any]], slots: int, alpha: float, generator: np.random.Generator
) -> list[NDArray[Any]]:
    """Cuts each class in proportions drawn from Dirichlet(α, ..., α)."""
    owners = []
    for members in classes:
        cuts = np.cumsum(generator.dirichlet(np.full(slots, alpha)))[:-1] * len(members)
        owners.append(np.searchsorted(cuts, np.arange(len(members)) + 0.5))
    owner = np.concatenate(owners)
    by_owner = np.concatenate(classes)[np.argsort(owner, kind="stable")]
    shares = np.split(by_owner, np.cumsum(np.bincount(owner, minlength=slots))[:-1])
    for slot in range(slots):
        if not len(shares[slot]):
            largest = max(range(slots), key=lambda other: len(shares[other]))
            shares[slot], shares[largest] = shares[largest][-1:], shares[largest][:-1]
    return shares
