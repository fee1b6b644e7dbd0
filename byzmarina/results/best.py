"""Chooses the best step for each combination of a sweep's other axes."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from byzmarina.config import Table
from byzmarina.config.task import is_network
from byzmarina.results.bands import Band, band_over
from byzmarina.results.labels import label_of
from byzmarina.results.measures import (
    ACCURACY,
    GAP,
    GRADIENT,
    OBJECTIVE,
    TEST_LOSS,
    Measure,
    measure_named,
)
from byzmarina.results.runs import LOST, Run, columns, number, plain

STEP = "method.step_size"
SIGNS = {"lowest": 1, "highest": -1}
CHOICES = {
    "auto": Measure("auto", "", sign=0),
    **dict.fromkeys(["objective", "gap"], OBJECTIVE),
    **dict.fromkeys(["gradient_norm", GRADIENT.key], GRADIENT),
    **{measure.key: measure for measure in (ACCURACY, TEST_LOSS)},
}
"""What `best.by` may name besides a task's own metrics."""


def group[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return statistics.median(known) if known else math.nan


@dataclass(eq=False)
class Cell:
    """One combination of settings at one step, with a run for each seed that has started."""

    labels: dict[str, str]
    tuned: Table
    runs: list[Run]
    measure: Measure

    @cached_property
    def score(self) -> float:
        """The median over seeds of the final value; infinite if half or more were lost."""
        return median(run.score(self.measure) for run in self.runs)

    @property
    def loss(self) -> float:
        return self.measure.sign * self.score

    @property
    def lost(self) -> int:
        return sum(run.status in LOST for run in self.runs)

    @property
    def text(self) -> str:
        """The score, or the reason that there is none."""
        if math.isfinite(self.score):
            return self.measure.text(self.score)
        statuses = [run.status for run in self.runs if run.status in LOST or not self.lost]
        status = Counter(statuses).most_common(1)[0][0]
        return "–" if status == "completed" else status

    @property
    def step(self) -> str:
        """The tuned values, once there is a score for them."""
        return "" if math.isnan(self.score) else ", ".join(map(label_of, self.tuned.values()))

    def band(self, measure: str, budget: str = "round") -> Band:
        own = measure == self.measure.key
        return band_over(self.runs, self.measure if own else measure_named(measure), budget)

    def row(self) -> Table:
        scores = [run.score(self.measure) for run in self.runs]
        ended = [score for score in scores if not math.isnan(score)]
        return columns(
            self.labels | self.tuned,
            {
                "measure": self.measure.key,
                "median": plain(self.score),
                "lowest": plain(min(ended, default=math.nan)),
                "highest": plain(max(ended, default=math.nan)),
                "seeds": len(ended),
                "lost": self.lost,
            },
        )


def measure_for(runs: Sequence[Run], by: str = "auto", direction: str | None = None) -> Measure:
    """What runs of one task are compared by."""
    if by not in ("auto", "objective", "gap"):
        return CHOICES.get(by) or Measure(by, by, sign=SIGNS[direction or "lowest"])
    if any(run.summary.get("optimum") is not None for run in runs):
        return GAP
    run = next((run for run in runs if run.summary), runs[0])
    # Summaries of format 1 do not say whether the model is linear.
    task = {"name": run.settings["task.name"]} if run.settings else {}
    if by != "auto":
        preferred = []
    elif run.summary.get("linear", not is_network(task)):
        preferred = [GRADIENT] if run.settings.get("task.nonconvex") else []
    else:
        preferred = [ACCURACY, TEST_LOSS]
    completed = [run for run in runs if run.status == "completed"]
    for measure in preferred:
        if not completed or not all(math.isnan(run.score(measure)) for run in completed):
            return measure
    return OBJECTIVE


def all_steps(runs: Sequence[Run], by: str, direction: str | None = None) -> list[Cell]:
    """A cell for each combination and step of which something is known."""
    cells = []
    known = [run for run in runs if run.status != "pending"]
    for alike in group(known, lambda run: tuple(run.labels.items())).values():
        measure = measure_for(alike, by, direction)
        for seeds in group(alike, lambda run: repr(run.tuned)).values():
            cells.append(Cell(seeds[0].labels, seeds[0].tuned, seeds, measure))
    return cells


def best_steps(cells: Sequence[Cell], across: Sequence[str]) -> list[Cell]:
    """The cells at the best step, which is one step along the axes in `across`."""

    def rivals(cell: Cell) -> Hashable:
        return tuple(item for item in cell.labels.items() if item[0] not in across)

    chosen: set[Cell] = set()
    for candidates in group(cells, rivals).values():
        chosen.update(min(group(candidates, lambda cell: repr(cell.tuned)).values(), key=_rank))
    return [cell for cell in cells if cell in chosen]


def _rank(cells: list[Cell]) -> tuple[float, float, int, list[float], float]:
    """Sorts first the step that has been tried most widely, then that with the best worst case."""
    losses = [max(cell.loss, cell.measure.tie) for cell in cells if not math.isnan(cell.loss)]
    step = number(cells[0].tuned, STEP)
    lost = sum(cell.lost for cell in cells)
    worst_first, larger = sorted(losses, reverse=True), 0 if math.isnan(step) else -step
    return -len(losses), max(losses, default=math.inf), lost, worst_first, larger
