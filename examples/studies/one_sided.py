"""Attacks that search their strength each round, but always push the same way.

`z = "optimal"` takes whichever sign moves this round's aggregate furthest. The signs then vary, and
the damage of successive rounds partly cancels. Keeping to one side lets it add up.
"""

import numpy as np

from byzmarina.arrays import Floats
from byzmarina.attacks import Attack, View, alie


class Alie(Attack):
    """μ − zσ, with the z from 1 to 2.5 that moves the aggregate furthest."""

    def craft(self, view: View) -> Floats:
        mean = view.honest.mean(axis=0)
        candidates = (alie(view.honest, z) for z in (1.0, 1.25, 1.5, 1.75, 2.0, 2.5))
        return max(candidates, key=lambda vector: np.linalg.norm(view.defence(vector) - mean))


class Level(Attack):
    """One value in every coordinate, which no quantiser blunts: the one that shifts the most."""

    def craft(self, view: View) -> Floats:
        typical = np.sqrt(np.mean(view.honest**2))
        sizes = (0.4, 0.6, 0.8, 1.0, 1.4, 2.0)
        candidates = (np.full(view.size, size * typical, view.dtype) for size in sizes)
        return max(candidates, key=lambda vector: view.defence(vector).sum())
