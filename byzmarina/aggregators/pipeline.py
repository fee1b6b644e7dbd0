"""Pre-aggregators and a rule, put together from a config."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from byzmarina.aggregators import coordinatewise, iterative, pre, selection, spectral
from byzmarina.aggregators.base import (
    Context,
    PreAggregator,
    Round,
    Rule,
    Stage,
    StatefulRule,
    Verdict,
)
from byzmarina.aggregators.host import DENSE_VALUES, HostRows
from byzmarina.aggregators.measures import statistics
from byzmarina.aggregators.recognition import Recognition
from byzmarina.aggregators.rows import Ledger, NotFinite, Rows
from byzmarina.arrays import Array, Floats, State, namespace, take, to_host
from byzmarina.config import AggregatorConfig, plugins
from byzmarina.errors import UserError

RULES: dict[str, type[Rule]] = {
    "mean": coordinatewise.Mean,
    "median": coordinatewise.Median,
    "trimmed-mean": coordinatewise.TrimmedMean,
    "meamed": coordinatewise.Meamed,
    "geometric-median": iterative.GeometricMedian,
    "centered-clipping": iterative.CenteredClipping,
    "krum": selection.Krum,
    "multi-krum": selection.MultiKrum,
    "bulyan": selection.Bulyan,
    "cge": selection.Cge,
    "monna": selection.Monna,
    "mda": spectral.Mda,
    "smea": spectral.Smea,
    "caf": spectral.Caf,
}
STATEFUL_RULES: dict[str, type[Rule]] = {"recognition": Recognition}
PRE_AGGREGATORS: dict[str, type[PreAggregator]] = {
    "bucketing": pre.Bucketing,
    "nnm": pre.Nnm,
    "arc": pre.Arc,
    "clip": pre.Clip,
}
_NOT_FINITE = "the rule was given a vector that is not finite"


class Pipeline:
    """A whole defence. What it remembers of a run is passed to it as a state."""

    def __init__(self, config: AggregatorConfig, device: Any = None) -> None:
        """Given a torch device, `defend` works there."""
        self.config, self._device = config, device
        self.rule = plugins.lookup(config.name, RULES | STATEFUL_RULES, Rule, "aggregator.name")(
            config
        )
        self.pre = [
            plugins.lookup(name, PRE_AGGREGATORS, PreAggregator, "aggregator.pre")(config)
            for name in config.pre
        ]
        stages: list[Stage] = [*self.pre, self.rule]
        self.commutes_with_translation = all(stage.commutes_with_translation for stage in stages)
        self.uses_start = self.rule.uses_start
        self.stateful = isinstance(self.rule, StatefulRule)
        self._buckets = any(isinstance(stage, pre.Bucketing) for stage in self.pre)
        self._trusted = config.trusted if isinstance(self.rule, selection.Monna) else None
        self._sizes: dict[tuple[int, int], int] = {}
        if isinstance(self.rule, selection.Monna) and config.trusted is None:
            raise UserError("monna needs aggregator.trusted: the number of a slot that is honest")
        if self._trusted is not None and self._buckets:
            raise UserError("bucketing would mix monna's trusted vector with others; drop one")
        if self.stateful and self._buckets:
            raise UserError(
                f"bucketing would mix the slots that {config.name} tells apart; drop one"
            )

    def check(self, n: int, f: int) -> None:
        """Raises unless the pipeline, as configured, tolerates f Byzantine vectors among n."""
        if self._trusted is not None and self._trusted >= n:
            raise UserError(f"aggregator.trusted = {self._trusted} must be below n = {n}")
        size = self._required_size(n, f)
        asked = self.config.bucket_size
        if self._buckets and asked != "auto" and size < min(asked, n):
            raise UserError(
                f"aggregator.bucket_size = {asked} is unsafe with n = {n}, f = {f}: it leaves "
                f'{-(-n // asked)} buckets, too few for {self.config.name}; use {size} or "auto"'
            )

    def admits(self, n: int, f: int, slots: Sequence[int] | None = None) -> bool:
        """Whether n vectors, from these slots, are enough, with smaller buckets if need be."""
        present = range(n) if slots is None else slots
        return (self._trusted is None or self._trusted in present) and self._size(n, f) > 0

    def bucket_size(self, n: int, f: int) -> int:
        """The size in effect: 1 without bucketing."""
        return max(self._size(n, f), 1)

    def __call__(
        self,
        rows: Floats,
        f: int,
        *,
        seed: int,
        start: Floats | None = None,
        slots: Sequence[int] | None = None,
    ) -> Floats:
        """Aggregates a finite float32 or float64 matrix, which is not copied if C-contiguous.

        `seed` shuffles the buckets, `start` is the previous aggregate, and `slots` numbers the
        rows, by default from 0.
        """
        # The kernels check neither bounds nor strides.
        if start is not None and start.shape != rows.shape[1:]:
            raise UserError(f"start has shape {start.shape}, but the rows have {rows.shape[1:]}")
        try:
            result: Floats = self.run(HostRows(np.ascontiguousarray(rows)), f, seed, start, slots)
        except NotFinite:
            raise UserError(_NOT_FINITE) from None
        return result

    def defend(self, rows: Floats, current: Round, state: State) -> Verdict:
        """One round of a run. All that the defence remembers is in `state`, changed in place."""
        return self._on_matrix(rows, current, state, learn=True)

    def preview(self, rows: Floats, current: Round, state: State) -> Floats:
        """The aggregate that `defend` would give, leaving `state` as it is."""
        aggregate: Floats = self._on_matrix(rows, current, state, learn=False).aggregate
        return aggregate

    def judge(self, rows: Rows, current: Round, state: State, *, learn: bool) -> Verdict:
        """As `defend` or `preview`, on any backend. Raises `NotFinite`."""
        rows.ledger = ledger = Ledger()
        start = take(state["start"], current.coordinates) if self.uses_start and state else None
        rows, context = self._premixed(rows, current.byzantine, current.seed, start, current.slots)
        if isinstance(self.rule, StatefulRule):
            verdict = self.rule.judge(rows, current, state, learn=learn)
        else:
            verdict = Verdict(self.rule.apply(rows, context))
        aggregate = verdict.aggregate
        if self.uses_start and learn:
            if start is None:
                like = {"dtype": aggregate.dtype, "device": aggregate.device}
                state["start"] = namespace(aggregate).zeros(current.dimension, **like)
            state["start"][current.columns] = aggregate
        if verdict.weights is None:
            return verdict._replace(weights=ledger.weights_of(aggregate))
        return verdict

    def run(
        self, rows: Rows, f: int, seed: int, start: Array, slots: Sequence[int] | None
    ) -> Array:
        """As a call, on any backend. Raises `NotFinite`."""
        return self.rule.apply(*self._premixed(rows, f, seed, start, slots))

    def warm_up(self, dtype: DTypeLike) -> None:
        """Compiles or loads every kernel that this pipeline and `statistics` can need."""
        n = 7
        matrix: Floats = np.sin(np.arange(n * DENSE_VALUES, dtype=dtype)).reshape(n, -1)
        # A far row takes the rules through their careful paths too.
        matrix[-1] = np.finfo(matrix.dtype).max
        context = Context(f=1, seed=0, bucket_size=2, start=None, trusted=0)
        built_in = {*RULES.values(), *PRE_AGGREGATORS.values()}
        for stage in self.pre:
            if type(stage) in built_in:
                for width in (1, DENSE_VALUES):
                    stage.apply(HostRows(matrix[:, :width].copy()), context).matrix()
        if type(self.rule) in built_in:
            self.rule.apply(HostRows(matrix), context)
        if type(self.rule) is Recognition:
            current = Round(range(n), 1, 0, None, DENSE_VALUES, n)
            self.rule.judge(HostRows(matrix), current, {}, learn=True)
        statistics(matrix, matrix[0], n - 1)

    def _on_matrix(self, rows: Floats, current: Round, state: State, *, learn: bool) -> Verdict:
        rows = np.ascontiguousarray(rows)
        placed = HostRows(rows) if self._device is None else self._on_device(rows, state)
        try:
            verdict = self.judge(placed, current, state, learn=learn)
        except NotFinite:
            raise UserError(_NOT_FINITE) from None
        if self._device is None:
            return verdict
        return verdict._replace(aggregate=to_host(verdict.aggregate))

    def _on_device(self, rows: Floats, state: State) -> Rows:
        import torch

        from byzmarina.aggregators.device import DeviceRows

        for name in state.keys() & self.rule.kept_vectors:
            state[name] = torch.as_tensor(state[name], device=self._device)
        return DeviceRows(torch.as_tensor(rows, device=self._device))

    def _premixed(
        self, rows: Rows, f: int, seed: int, start: Array, slots: Sequence[int] | None
    ) -> tuple[Rows, Context]:
        size = self._sizes.get((rows.count, f)) or self._required_size(rows.count, f)
        trusted = 0 if self._trusted is None else self._trusted_row(rows.count, slots)
        context = Context(f, seed, size, start, trusted)
        for stage in self.pre:
            rows = stage.apply(rows, context)
        return rows, context

    def _trusted_row(self, n: int, slots: Sequence[int] | None) -> int:
        present = list(range(n) if slots is None else slots)
        if self._trusted not in present:
            raise UserError(
                f"monna's trusted vector, number {self._trusted}, is not among the valid"
            )
        return present.index(self._trusted)

    def _required_size(self, n: int, f: int) -> int:
        if size := self._size(n, f):
            return size
        raise UserError(f"with n = {n} vectors and f = {f} Byzantine, {self._objection(n, f, 1)}")

    def _size(self, n: int, f: int) -> int:
        """The largest safe bucket size up to the one asked for, or 0 if there is none."""
        if (n, f) not in self._sizes:
            asked = self.config.bucket_size if self._buckets else 1
            if asked == "auto":
                asked = int(self.rule.breakdown * n / f) if f else 1
            sizes = range(max(min(asked, n), 1), 0, -1)
            self._sizes[n, f] = next((s for s in sizes if not self._objection(n, f, s)), 0)
        return self._sizes[n, f]

    def _objection(self, n: int, f: int, size: int) -> str | None:
        for name, stage in zip(self.config.pre, self.pre, strict=True):
            if objection := stage.objection(n, f):
                return f"{name} {objection}"
            n = stage.outputs(n, size)
        objection = self.rule.objection(n, f)
        return objection and f"{self.config.name} {objection}"
