"""Sorting networks: fixed lists of compare-and-swap steps, so many columns can sort at once."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from byzmarina.arrays import Indices


def _layers(n: int) -> Iterator[Indices]:
    """Batcher's merge exchange, as arrays of pairs that share no wire."""
    powers = [1 << bit for bit in reversed(range((n - 1).bit_length()))]
    for p in powers:
        for gap, residue in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            low = np.flatnonzero((np.arange(n - gap) & p) == residue)
            yield np.stack([low, low + gap], axis=1)


@lru_cache(maxsize=256)
def network(n: int, trim: int | None) -> Indices:
    """Pairs (i, j), each of which leaves the smaller value at i.

    With `trim` they only part the `trim` smallest and the `trim` largest values from the rest;
    with None they sort fully.
    """
    wires = np.arange(n)
    group = wires.copy() if trim is None else -np.digitize(wires, [trim, n - trim]) - 1
    kept = [np.empty((0, 2), np.intp)]
    # From the end backwards: a swap within a group is needless until a later step reads the wire.
    for layer in reversed(list(_layers(n))):
        needed = layer[group[layer[:, 0]] != group[layer[:, 1]]]
        group[needed] = needed
        kept.append(needed)
    return np.concatenate(kept[::-1]).astype(np.uint32)
