"""Work on n or n × n numbers that would take many NumPy calls."""

import math

import numpy as np

from byzmarina.aggregators.kernels import kernel
from byzmarina.arrays import Array

SMOOTHING = 1e-9
"""Weiszfeld's smallest distance, in spreads."""
SETTLED = 1e-12
"""Weiszfeld stops once a step moves less than this many spreads."""
NEAR = 32.0
"""Up to this many spreads from the centre, distances give a row's direction accurately."""
HORIZON = 1e50
"""Rows beyond this many spreads count as lying there, so that products cannot overflow."""


@kernel()
def deal(n: int, seed: int, members: Array, weights: Array) -> None:
    """Shuffles n rows into buckets, by Fisher–Yates on SplitMix64, and weights each to a mean."""
    size = members.shape[1]
    state = np.uint64(seed)
    for i in range(n):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        j = np.intp((bits ^ (bits >> np.uint64(31))) % np.uint64(i + 1))
        members[i // size, i % size] = members[j // size, j % size]
        members[j // size, j % size] = i
        weights[i // size, i % size] = 1 / min(size, n - i // size * size)


@kernel()
def inner_products(distances: Array, centre: int, spread: float, radii: Array, out: Array) -> bool:
    """⟨vᵢ − c, vⱼ − c⟩ in spreads, by the law of cosines. Tells whether all rows were NEAR.

    `radii` are the rows' true distances from the centre c. `distances` may be between rows that
    were drawn in towards it, since only their directions are used.
    """
    n = len(radii)
    stretch = np.empty(n, np.float64)
    near = True
    for i in range(n):
        near &= radii[i] / spread <= NEAR
        seen = distances[centre, i] / spread
        # A direction that rounding has wiped out counts as at right angles to all others.
        stretch[i] = min(radii[i] / spread, HORIZON) / seen if seen > 0 else 0.0
    for i in range(n):
        for j in range(n):
            a, b = distances[centre, i] / spread, distances[centre, j] / spread
            c = distances[i, j] / spread
            out[i, j] = (a * a + b * b - c * c) / 2 * stretch[i] * stretch[j]
        radius = min(radii[i] / spread, HORIZON)
        out[i, i] = radius * radius
    return near


@kernel("reassoc", "contract")
def weiszfeld(gram: Array, steps: int, weights: Array) -> None:
    """Smoothed Weiszfeld steps on the point Σ weights[i]·vᵢ, from the mean of the central rows."""
    n = len(weights)
    along = np.empty(n, np.float64)
    total = 0.0
    for i in range(n):
        weights[i] = 1.0 if gram[i, i] <= 1 else 0.0
        total += weights[i]
    for i in range(n):
        weights[i] /= total
    for _ in range(steps):
        square = 0.0
        for i in range(n):
            product = 0.0
            for j in range(np.uintp(n)):
                product += gram[i, j] * weights[j]
            along[i] = product
            square += weights[i] * product
        total = 0.0
        for i in range(n):
            along[i] = 1 / math.sqrt(max(gram[i, i] - 2 * along[i] + square, SMOOTHING * SMOOTHING))
            total += along[i]
        moved = 0.0
        for i in range(n):
            moved += abs(along[i] / total - weights[i]) * math.sqrt(gram[i, i])
            weights[i] = along[i] / total
        if moved < SETTLED:
            break


@kernel()
def repeat_krum(distances: Array, order: Array, f: int, taken: Array) -> None:
    """Marks n − 2f rows in `taken`, each the winner of Krum among those not yet marked.

    `order` lists each row's neighbours, nearest first.
    """
    n = len(taken)
    nearest = np.empty(n, np.float64)
    for left in range(n, 2 * f, -1):
        wanted = min(max(left - f - 2, 1), left - 1)
        winner, best = 0, math.inf
        for i in range(n):
            if taken[i]:
                continue
            found, reach = 0, 0.0
            for rank in range(n):
                j = order[i, rank]
                if found < wanted and j != i and not taken[j]:
                    nearest[found] = reach = distances[i, j]
                    found += 1
            squares = 0.0
            for k in range(found if reach > 0 else 0):
                squares += (nearest[k] / reach) * (nearest[k] / reach)
            if reach * math.sqrt(squares) < best:
                winner, best = i, reach * math.sqrt(squares)
        taken[winner] = True


@kernel()
def shrink_factors(lengths: Array, limit: float, share: float, out: Array) -> float:
    """out[i] = share·min(1, limit / lengths[i]). Returns their sum."""
    total = 0.0
    for i in range(len(lengths)):
        out[i] = share * (limit / lengths[i] if lengths[i] > limit else 1.0)
        total += out[i]
    return total
