"""What a rule and a pre-aggregator are. Subclass either to add your own."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from byzmarina.aggregators.rows import Rows
from byzmarina.arrays import Array, Floats, Indices, State, copy
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError

MAX_PAIRWISE_ROWS = 4096


class Context(NamedTuple):
    """What one aggregation knows besides its rows."""

    f: int
    seed: int
    bucket_size: int
    start: Array
    """The previous aggregate, or None."""
    trusted: int
    """The row that holds the trusted slot's vector."""


class Round(NamedTuple):
    """What a defence knows of a round besides its rows."""

    slots: Sequence[int]
    """The slot that each row came from, in rising order."""
    byzantine: int
    """How many of the rows may be lies."""
    seed: int
    coordinates: Indices | None
    """The model's coordinates that the columns stand for; None for all."""
    dimension: int
    workers: int
    """All slots, present or not."""
    among_all: int | None = None
    """If the rows are only a sample, how many of all the slots may lie.

    `byzantine` is then the most that the sample tolerates.
    """

    @property
    def columns(self) -> Indices | slice:
        """The coordinates as an index into a vector of the model's length."""
        return slice(None) if self.coordinates is None else self.coordinates


class Verdict(NamedTuple):
    """What a defence made of a round."""

    aggregate: Array
    weights: Floats | None = None
    """Each row's share of the aggregate, or None for a rule that goes by coordinate.

    They sum to less than 1 where rows were shortened.
    """
    scores: Floats | None = None
    """How suspicious each of all the slots looks, for a rule that remembers them."""
    suspects: tuple[int, ...] = ()
    """The slots that such a rule now distrusts, in order."""


class Stage:
    """A step of a pipeline. The object keeps no state, since one round may call it often."""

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
    kept_vectors: ClassVar[tuple[str, ...]] = ("start",)
    """The entries of the state that live where the rows do, and go there again on resuming."""
    breakdown: ClassVar[float] = 1 / 2
    """δmax: the share of Byzantine buckets up to which the default bucket size goes."""

    def aggregate(self, vectors: Array, f: int) -> Array:
        """One vector from a finite n × d matrix, of which at most f rows are Byzantine."""
        raise UserError(f"{type(self).__name__} must define aggregate(self, vectors, f)")

    def apply(self, rows: Rows, context: Context) -> Array:
        result = self.aggregate(rows.matrix(), context.f)
        return self._checked(rows, result, (rows.data.shape[1],))


class StatefulRule(Rule):
    """A rule that remembers slots from round to round. A user's overrides `defend`."""

    def defend(self, vectors: Array, current: Round, state: State) -> Verdict:
        """Judges a finite matrix. Keep all memory in `state`, as arrays; it starts empty."""
        raise UserError(f"{type(self).__name__} must define defend(self, vectors, current, state)")

    def judge(self, rows: Rows, current: Round, state: State, *, learn: bool) -> Verdict:
        """Changes `state` only if it is to `learn`."""
        own = state if learn else {name: copy(array) for name, array in state.items()}
        verdict = self.defend(rows.matrix(), current, own)
        name = type(self).__name__
        if not isinstance(verdict, Verdict):
            raise UserError(f"{name} must return a Verdict, but returned {type(verdict).__name__}")
        for key, array in own.items():
            if not getattr(array, "ndim", 0):
                raise UserError(f"{name} must keep arrays in its state, but {key!r} is not one")
            if isinstance(array, np.ndarray):
                own[key] = np.ascontiguousarray(array)
        return Verdict(
            self._checked(rows, verdict.aggregate, (rows.data.shape[1],)),
            self._figures(verdict.weights, rows.count, "weight for each row"),
            self._figures(verdict.scores, current.workers, "score for each slot"),
            tuple(sorted(map(int, verdict.suspects))),
        )

    def apply(self, rows: Rows, context: Context) -> Array:
        raise UserError(
            f"{self.config.name} remembers earlier rounds, so one call cannot apply it; make "
            f"byzmarina.aggregators.Aggregator({self.config.name!r}, byzantine=f) once, and call "
            "that with each round's vectors"
        )

    def _figures(self, values: Array, count: int, what: str) -> Floats | None:
        if values is None:
            return None
        figures = np.array(values.tolist() if hasattr(values, "tolist") else values, float)
        if figures.shape != (count,):
            raise UserError(f"{type(self).__name__} must give one {what}, {count} in all")
        return figures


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

    def apply(self, rows: Rows, context: Context) -> Rows:
        shape = (self.outputs(rows.count, context.bucket_size), rows.data.shape[1])
        return type(rows)(self._checked(rows, self.transform(rows.matrix(), context.f), shape))
