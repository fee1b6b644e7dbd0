"""Rules that look for the least scattered subset or weighting of the rows."""

from collections.abc import Callable
from itertools import batched, combinations
from math import comb

import numpy as np

from byzmarina.aggregators.base import Context, Rule
from byzmarina.aggregators.frame import Frame
from byzmarina.aggregators.rows import Rows
from byzmarina.arrays import Array, Floats, Indices

MAX_SEARCH = 5 * 10**7
"""The most that C(n, f)·(n − f)² may be: the numbers read in trying every subset."""
BATCH_VALUES = 2**19


def _best_subset(table: Floats, size: int, score: Callable[[Floats], Floats]) -> Indices:
    """The first subset whose part of the n × n `table` has the lowest score."""
    subsets = combinations(range(len(table)), size)
    best, lowest = np.arange(size), np.inf
    for batch in batched(subsets, BATCH_VALUES // size**2 + 1, strict=False):
        chosen = np.array(batch)
        scores = score(table[chosen[:, :, None], chosen[:, None, :]])
        if scores.min() < lowest:
            best, lowest = chosen[scores.argmin()], float(scores.min())
    return best


class Mda(Rule):
    """Minimum diameter averaging: the mean of the n − f rows of least diameter. Needs 2f < n.

    El Mhamdi, Guerraoui, Rouault, ICML 2018.
    """

    commutes_with_translation = True
    pairwise = True

    def objection(self, n: int, f: int) -> str | None:
        if (objection := super().objection(n, f)) or comb(n, f) * (n - f) ** 2 <= MAX_SEARCH:
            return objection
        return (
            f"tries every subset, and C(n, f)·(n − f)² may be at most {MAX_SEARCH:,}; "
            "use caf or multi-krum"
        )

    def apply(self, rows: Rows, context: Context) -> Array:
        size = rows.count - context.f
        return rows.mean_of(_best_subset(rows.distances(), size, lambda d: d.max(axis=(1, 2))))


class Smea(Mda):
    """The mean of the n − f rows whose covariance has the least top eigenvalue. Needs 2f < n.

    Allouah, Guerraoui, Gupta, Pinot, Stephan, ICML 2023.
    """

    def apply(self, rows: Rows, context: Context) -> Array:
        size = rows.count - context.f
        frame = Frame(rows, size)
        if not frame.spread:
            return frame.central_row()

        def top_eigenvalue(grams: Floats) -> Floats:
            grams = grams - grams.mean(axis=1, keepdims=True)
            return np.linalg.eigvalsh(grams - grams.mean(axis=2, keepdims=True))[:, -1]

        return rows.mean_of(_best_subset(frame.gram, size, top_eigenvalue))


class Caf(Rule):
    """Covariance-bound agnostic filter. Needs 2f < n.

    While the weights sum to more than n − 2f, each is multiplied by 1 − tᵢ/max t, where tᵢ is the
    row's squared offset along the top eigenvector of the weighted covariance. The result is the
    weighted mean that had the least top eigenvalue. Allouah, Guerraoui, Stephan, ICML 2025.
    """

    commutes_with_translation = True
    pairwise = True

    def apply(self, rows: Rows, context: Context) -> Array:
        n, f = rows.count, context.f
        if f == 0:
            return rows.mean()
        frame = Frame(rows, n - f)
        if not frame.spread:
            return frame.central_row()
        return frame.point(filtered_weights(frame.gram, f))


def filtered_weights(gram: Floats, f: int) -> Floats:
    """CAF's weights, which sum to 1, from the rows' inner products."""
    n = len(gram)
    weights, best, lowest = np.ones(n), np.full(n, 1 / n), np.inf
    while weights.sum() > n - 2 * f:
        shares = weights / weights.sum()
        alive = np.flatnonzero(weights)
        eigenvalue, offsets = _top_direction(gram[np.ix_(alive, alive)], shares[alive])
        if eigenvalue < lowest:
            best, lowest = shares, eigenvalue
        if eigenvalue <= 0:
            break
        weights[alive] *= 1 - (offsets / np.abs(offsets).max()) ** 2
    return best


def _top_direction(gram: Floats, shares: Floats) -> tuple[float, Floats]:
    """The weighted covariance's top eigenvalue, and the rows' offsets along its eigenvector.

    The offsets share an unknown factor. The d × d covariance has the same spectrum as the n × n
    matrix √w·G·√w, with G taken about the weighted mean.
    """
    centred = gram - shares @ gram
    centred -= (centred @ shares)[:, None]
    roots = np.sqrt(shares)
    values, vectors = np.linalg.eigh(roots[:, None] * centred * roots)
    return float(values[-1]), centred @ (roots * vectors[:, -1])
