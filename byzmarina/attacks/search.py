"""Finds the strength of an attack that does the most damage, in few tries."""

import math
from collections.abc import Callable
from itertools import pairwise

GRID = (0.5, 1.0, 1.5, 2.2, 3.2, 8.0, 1000.0)
"""Tried with both signs, in units of the honest spread."""
REFINEMENTS = 10


def strongest(damage: Callable[[float], float]) -> float:
    """The strength with the most damage found in 2·len(GRID) + REFINEMENTS calls.

    Against most rules the damage grows with the strength until the vector is rejected, and then
    drops. So the peak lies at a cliff, and each refinement halves the interval that would be the
    best if the growth at its inner end went on.
    """
    found = {sign * z: damage(sign * z) for z in GRID for sign in (1, -1)}
    for _ in range(REFINEMENTS):
        best = max(found, key=found.__getitem__)
        promise = {}
        for sign in (1, -1):
            tried = sorted((z for z in found if z * sign > 0), key=abs)
            promise[tried[0] / 2] = found[tried[0]]
            for inner, outer in pairwise(tried):
                middle = sign * math.sqrt(inner * outer)
                if best == outer:
                    # A smooth peak may lie just inside the best point.
                    promise[middle] = found[best] * (1 + min(math.log(outer / inner), 1) / 8)
                else:
                    # Past the last ordinary grid point, a wide interval promises no more.
                    promise[middle] = found[inner] * min(middle / inner, 1.6)
        chosen = max(promise, key=promise.__getitem__)
        found[chosen] = damage(chosen)
    return max(found, key=found.__getitem__)
