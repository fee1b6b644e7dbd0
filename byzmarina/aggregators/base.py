"""What a rule and a pre-aggregator are. Subclass either to add your own."""

from typing import ClassVar, NamedTuple

from byzmarina.aggregators.rows import Rows
from byzmarina.arrays import Array
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError

MAX_PAIRWISE_ROWS = 4096


class Call(NamedTuple):
    """What one aggregation knows besides its rows."""

    f: int
    seed: int
    bucket_size: int
    start: Array
    """The previous aggregate, or None."""
    trusted: int
    """The row that holds the trusted slot's vector."""


class Stage:
    """A step of a pipeline. It keeps no state between calls, since one round may make several."""

    commutes_with_translation: ClassVar[bool] = False
    """Whether adding one vector to all inputs adds it to the output. Shared masks rely on it."""
    pairwise: ClassVar[bool] = False
    """Whether it needs n × n numbers."""

    def __init__(self, config: AggregatorConfig) -> None:
        self.config = config
        self.options = config.options

    def fewest(self, f: int) -> int:
        """How many inputs it needs when f of them may be Byzantine."""
        return 2 * f + 1

    def objection(self, n: int, f: int) -> str | None:
        """Why it cannot take n inputs and what to change, or None if it can."""
        if n < self.fewest(f):
            return f"needs n ≥ {self.fewest(f)}; add workers or tolerate fewer Byzantine ones"
        if self.pairwise and n > MAX_PAIRWISE_ROWS:
            return f"takes at most {MAX_PAIRWISE_ROWS} vectors; use median or trimmed-mean"
        return None

    def _checked(self, rows: Rows, result: Array, shape: tuple[int, ...]) -> Array:
        found = getattr(result, "shape", None)
        if found != shape:
            got = type(result).__name__ if found is None else f"shape {tuple(found)}"
            raise UserError(f"{type(self).__name__} must return shape {shape}, but returned {got}")
        return rows.adopt(result)


class Rule(Stage):
    """Turns n vectors into one. A user's rule overrides `aggregate`."""

    uses_start: ClassVar[bool] = False
    breakdown: ClassVar[float] = 1 / 2
    """δmax: the share of Byzantine buckets up to which the default bucket size goes."""

    def aggregate(self, vectors: Array, f: int) -> Array:
        """One vector from a finite n × d matrix, of which at most f rows are Byzantine."""
        raise UserError(f"{type(self).__name__} must define aggregate(self, vectors, f)")

    def apply(self, rows: Rows, call: Call) -> Array:
        result = self.aggregate(rows.matrix(), call.f)
        return self._checked(rows, result, (rows.data.shape[1],))


class PreAggregator(Stage):
    """Turns n vectors into others for the rule. A user's overrides `transform`."""

    def fewest(self, f: int) -> int:
        return f + 1

    def outputs(self, n: int, bucket_size: int) -> int:
        """How many vectors it makes from n."""
        return n

    def transform(self, vectors: Array, f: int) -> Array:
        """A new matrix from a finite n × d one, of which at most f rows are Byzantine."""
        raise UserError(f"{type(self).__name__} must define transform(self, vectors, f)")

    def apply(self, rows: Rows, call: Call) -> Rows:
        shape = (self.outputs(rows.count, call.bucket_size), rows.data.shape[1])
        return type(rows)(self._checked(rows, self.transform(rows.matrix(), call.f), shape))
