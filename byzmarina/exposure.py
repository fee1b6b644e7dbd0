"""What attackers know of `recognition` if they can read its memory."""

from typing import NamedTuple

from byzmarina.arrays import Floats


class Exposure(NamedTuple):
    """What `recognition` has learned of every slot, on the coordinates of one round."""

    directions: Floats
    """A row for each slot. Its inner product with a vector is the detector's response."""
    spreads: Floats
    """How far the other slots' responses to each detector usually lie from their median."""
    scores: Floats
    """A running mean of each slot's own response, above that median and in those units."""
    threshold: float
    """The score at which a slot begins to lose weight."""
    deviations: Floats
    """Up to a common factor, what each coordinate is divided by to whiten a row."""
    energies: Floats
    """A running mean of each slot's squared whitened length. An honest slot's is about 1."""
    leeway: float
    """How many times that an energy may be before its slot begins to lose weight."""
