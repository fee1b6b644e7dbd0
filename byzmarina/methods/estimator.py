"""The server's half of a method: from what slots send to an estimate of the gradient, and back."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from byzmarina.arrays import Array, Floats, Mask, State, index
from byzmarina.compressors import Payload
from byzmarina.methods.call import Call

if TYPE_CHECKING:
    from byzmarina.methods.base import Method


class Known(NamedTuple):
    """What the server has to go on when it bounds a sample's rows."""

    call: Call
    state: State
    shared: State
    smoothness: float


def lengths_of(rows: Floats) -> Floats:
    """Infinite where a square overflows."""
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
    return lengths


def shorten(rows: Floats, lengths: Floats, limit: float) -> None:
    for row in np.flatnonzero(lengths > limit):
        rows[row] = rows[row] * (limit / lengths[row]) if lengths[row] < np.inf else 0


class Estimator:
    """Shows the defence each slot's vector as it was sent. Subclasses add it to something.

    It keeps nothing itself: `state` is the server's own, and `shared` is what every replica holds.
    """

    spans_model: ClassVar[bool] = False
    """Whether the slots' rows can differ outside a shared mask."""

    def __init__(self, method: Method) -> None:
        self.method = method

    @classmethod
    def of(cls, method: Method) -> Estimator:
        return cls(method)

    # On the server.

    def first_state(self) -> State:
        return {}

    def needs_whole_vectors(self, defence_commutes: bool) -> bool:
        """Whether rounds must be dense on the server and the downlink, whatever the mask."""
        return self.method.scales_on_server

    def offset(self, call: Call, slot: int, state: State, shared: State) -> Floats | None:
        """What is added to the slot's vector before the defence sees it."""
        return None

    def mirror(self, slot: int, state: State) -> Floats | None:
        """The server's copy of the slot's own vector, if it keeps one."""
        return None

    def bound(self, slots: list[int], rows: Floats, is_sample: bool, known: Known) -> None:
        """Shortens the rows of a sample, which may be mostly attackers, to a length that they
        cannot choose: twice the median of all slots' latest."""
        state, lengths = known.state, lengths_of(rows)
        latest = state.get("lengths", np.empty(0))
        state["lengths"] = latest = np.append(latest, [np.nan] * (slots[-1] + 1 - len(latest)))
        if is_sample:
            shorten(rows, lengths, 2 * np.nanmedian(latest) * rows.shape[1] ** 0.5)
        latest[slots] = lengths / rows.shape[1] ** 0.5

    def accept(self, slots: list[int], rows: Floats, aggregate: Floats, state: State) -> None:
        """Learns from a round's valid rows and their aggregate."""

    def encode(
        self, call: Call, direction: Floats, state: State, shared: State, seed: int
    ) -> Payload:
        """The step as it is sent down."""
        encoding, support = self.method.downlink(call), self.method.support(call)
        if encoding.codec.lossless and encoding.count == len(direction):
            return encoding.codec.encode(direction, None)
        # Error feedback: what the downlink could not carry is sent later. In EF21's two-way form
        # the replicas are w, and this error is (w − x)/γ.
        if "downlink error" not in state:
            state["downlink error"] = np.zeros(self.method.dimension, self.method.dtype)
        error = state["downlink error"]
        error[index(error, support)] += direction
        payload = encoding.nearest(error)
        error[index(error, encoding.coordinates)] -= encoding.decode(payload)
        return payload

    # In every replica.

    def first_shared(self, x: Floats) -> State:
        return {"previous": x} if self.method.variance_reduced else {}

    def follow(
        self, call: Call, change: Array, coordinates: Mask, shared: State
    ) -> tuple[Array, Mask, State]:
        """From a decoded step: the direction, its coordinates, and what is shared besides x."""
        previous = {"previous": shared["x"]} if self.method.variance_reduced else {}
        return change, coordinates, previous

    # On a worker.

    def first_mirror(self) -> Floats | None:
        return None

    def mirror_after(self, call: Call, slot: int, payload: Payload, mirror: Array) -> Array:
        """The worker's copy of its mirror, once the server has accepted `payload`."""
        return mirror
