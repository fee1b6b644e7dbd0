"""`Aggregator`: a defence for the user's own training loop, given one matrix a round."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from byzmarina.aggregators.base import Round, Verdict
from byzmarina.aggregators.inputs import as_rows, finite_rows, is_tensor, like, stacked, whole
from byzmarina.aggregators.pipeline import Pipeline
from byzmarina.aggregators.rows import NotFinite, Rows
from byzmarina.arrays import Array, Floats, State
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError
from byzmarina.settings import validate

MAX_SLOT = 4096
"""The memory has a row for every slot number up to the highest."""


class Aggregator:
    """Like `aggregate`, but it remembers earlier rounds, as `recognition` needs.

    `workers` is the number of slots, by default as many as have been seen. `seed` is drawn
    unless given, since attackers must not know it. The other keywords are the keys of a config's
    [aggregator] table.
    """

    def __init__(
        self,
        rule: str = "recognition",
        byzantine: int = 1,
        pre: Sequence[str] = (),
        *,
        workers: int = 0,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        table = {"name": rule, "pre": [pre] if isinstance(pre, str) else list(pre), **settings}
        self._pipeline = Pipeline(validate(AggregatorConfig, table, ("aggregator",)))
        self.byzantine = whole(byzantine, "byzantine")
        self._workers = whole(workers, "workers")
        self._seed = secrets.randbits(62) if seed is None else whole(seed, "seed")
        self._form: str | None = None
        self.state: State = {}
        """All that the rule remembers, as arrays by name. Save it, and assign it to resume."""
        self.weights: Floats | None = None
        """Each row's share of the last aggregate, if the rule gives rows weights."""
        self.scores: Floats | None = None
        """How suspicious each slot looks, if the rule remembers slots."""
        self.suspects: tuple[int, ...] = ()
        """The slots that the rule now distrusts."""

    def __call__(self, vectors: Array, slots: Sequence[int] | None = None) -> Array:
        """One vector from this round's, which come from `slots`: by default 0, 1, 2 and so on."""
        given = stacked(vectors)
        rows = as_rows(given)
        numbers = _numbers(slots, rows.count)
        self._check_form(rows)
        order = np.argsort(numbers).tolist()
        try:
            # A lone row forms no pair, so no kernel would look at it.
            if rows.count == 1:
                raise NotFinite
            verdict = self._judge(rows, numbers, order)
        except NotFinite:
            order = sorted(finite_rows(rows, self.byzantine), key=numbers.__getitem__)
            try:
                verdict = self._judge(rows, numbers, order)
            except NotFinite:
                raise UserError("a pre-aggregator returned NaN or infinity") from None
        self.weights, self.scores, self.suspects = None, verdict.scores, verdict.suspects
        if verdict.weights is not None:
            self.weights = np.zeros(rows.count)
            self.weights[order] = verdict.weights
        return like(given, verdict.aggregate)

    def _judge(self, rows: Rows, numbers: list[int], order: list[int]) -> Verdict:
        """On the rows that `order` lists. Each that it leaves out was one of the Byzantine."""
        n, dimension = rows.data.shape
        workers = max(self._workers, max(numbers) + 1)
        present, f = [numbers[row] for row in order], self.byzantine - (n - len(order))
        if order != list(range(n)):
            rows = type(rows)(rows.data[order])
        current = Round(present, f, self._seed, None, dimension, workers)
        verdict = self._pipeline.judge(rows, current, self.state, learn=True)
        self._workers, self._seed = workers, self._seed + 1
        return verdict

    def _check_form(self, rows: Rows) -> None:
        data = rows.data
        where = data.device if is_tensor(data) else "the host"
        form = f"{data.shape[1]} numbers of {data.dtype} on {where}"
        if self.state and self._form not in (None, form):
            raise UserError(f"earlier vectors had {self._form}, but these have {form}")
        self._form = form


def _numbers(slots: Sequence[int] | None, count: int) -> list[int]:
    numbers = list(range(count)) if slots is None else [whole(slot, "a slot") for slot in slots]
    if not len(numbers) == len(set(numbers)) == count:
        raise UserError(f"slots must give each of the {count} vectors a different number")
    if max(numbers) >= MAX_SLOT:
        raise UserError(f"slot numbers must be below {MAX_SLOT:,}; number the senders from 0")
    return numbers
