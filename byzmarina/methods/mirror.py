"""The server's half of the methods in which both ends keep a copy of each worker's vector."""

import numpy as np

from byzmarina.arrays import Array, Floats, State, add_at
from byzmarina.compressors import Payload
from byzmarina.methods.call import Call
from byzmarina.methods.estimator import Estimator


class MirrorEstimator(Estimator):
    """Adds each vector to its slot's mirror, which then moves `mirror_rate` of the way there."""

    spans_model = True

    def offset(self, call: Call, slot: int, state: State, shared: State) -> Floats | None:
        return None if self.method.is_full(call) else self.mirror(slot, state)

    def mirror(self, slot: int, state: State) -> Floats:
        """Zero for a slot that has not yet sent anything."""
        mirrors = state.get("mirrors", ())
        mirror: Floats = mirrors[slot] if slot < len(mirrors) else self.first_mirror()
        return mirror

    def accept(self, slots: list[int], rows: Floats, aggregate: Floats, state: State) -> None:
        mirrors = state.get("mirrors", rows[:0])
        if slots[-1] >= len(mirrors):
            mirrors = state["mirrors"] = np.pad(
                mirrors, [(0, slots[-1] + 1 - len(mirrors)), (0, 0)]
            )
        for slot, row in zip(slots, rows, strict=True):
            mirrors[slot] = self._moved(mirrors[slot], row)

    def first_mirror(self) -> Floats:
        return np.zeros(self.method.dimension, self.method.dtype)

    def mirror_after(self, call: Call, slot: int, payload: Payload, mirror: Array) -> Array:
        encoding = self.method.uplink(call, slot)
        row = encoding.decode_beside(mirror, payload)
        if not self.method.is_full(call):
            row = add_at(mirror, encoding.coordinates, row)
        return self._moved(mirror, row)

    def _moved(self, mirror: Array, row: Array) -> Array:
        """Both ends call this on the same numbers, so that their mirrors stay equal."""
        rate = self.method.mirror_rate
        return row if rate == 1 else (1 - rate) * mirror + rate * row
