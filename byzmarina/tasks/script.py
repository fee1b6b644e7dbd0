"""A user's own training script as the server sees it: names and shapes, and none of its code.

Each script steps with its own optimizer, and sends how far that moved the model. Under momentum
successive moves are alike, which would make every slot recognisable. So a script takes the
momentum out of what it sends, and the server puts it back after the defence.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from statistics import median_low
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from byzmarina.arrays import Array, Floats, State
from byzmarina.config import MAX_DIMENSION, Config
from byzmarina.errors import UserError
from byzmarina.methods.estimator import lengths_of
from byzmarina.optimizers import Optimizer
from byzmarina.tasks.base import Evaluation, Objective, Survey, Task


class Entry(BaseModel):
    """One tensor of a model, under each of the names that it has."""

    names: Annotated[list[str], Field(min_length=1)]
    shape: tuple[Annotated[int, Field(ge=0)], ...]
    dtype: Literal["float32", "float64", "int64", "bool"]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Blueprint(BaseModel):
    """What a script tells the server of its model and its optimizer."""

    parameters: list[Entry]
    buffers: list[Entry]
    momentum: Annotated[float, Field(ge=0, lt=1)]
    normalises: bool = False
    """Whether the optimizer's moves have a length of their own, whatever the gradient's."""

    def tensors_as_text(self) -> str:
        return self.model_dump_json(exclude={"momentum", "normalises"})


class ShapeSurvey(Survey):
    """Settles on the tensors that most slots have, which must be more than f."""

    def __init__(self, byzantine: int) -> None:
        self._byzantine = byzantine

    def summary(self, slot: int) -> None:
        """A built-in attacker has no model of its own."""

    def settle(self, summaries: Mapping[int, Any]) -> Any:
        told = [each for each in map(_blueprint, summaries.values()) if each]
        votes = Counter(each.tensors_as_text() for each in told)
        tensors, count = max(votes.items(), key=lambda vote: vote[1], default=("", 0))
        if count <= self._byzantine:
            raise UserError(
                f"at most {count} slots have the same model, and more than f = {self._byzantine} "
                "must; give every script the same layers"
            )
        agreeing = [each for each in told if each.tensors_as_text() == tensors]
        return json.loads(tensors) | {
            "momentum": median_low(each.momentum for each in agreeing),
            "normalises": median_low(each.normalises for each in agreeing),
        }


class ScriptTask(Task):
    """Holds no data and no weights. The first model is what the slots send."""

    has_training_data = True

    def __init__(self, agreed: Any) -> None:
        if agreed is None:
            raise UserError("a script's model is known only once its workers have joined")
        self.blueprint = blueprint = Blueprint.model_validate(agreed)
        self.dimension = sum(entry.size for entry in blueprint.parameters)
        self.buffer_size = sum(entry.size for entry in blueprint.buffers)
        is_double = any(entry.dtype == "float64" for entry in blueprint.parameters)
        self.dtype = np.dtype(np.float64 if is_double else np.float32)
        if not 0 < self.dimension <= MAX_DIMENSION:
            raise UserError(
                f"the scripts train {self.dimension:,} numbers, not 1 to {MAX_DIMENSION:,}"
            )

    def initial(self) -> Floats:
        return np.zeros(self.dimension, self.dtype)

    def objective(self, slot: int, *, flip_labels: bool = False) -> Objective:
        raise UserError(
            "this attack trains on data, which only the script itself has; choose another"
        )

    def evaluate(self, x: Floats, buffers: Floats | None) -> Evaluation:
        return Evaluation()

    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(entry.names[0], entry.shape) for entry in self.blueprint.parameters]

    def tensors(self, x: Floats, buffers: Floats | None) -> dict[str, NDArray[Any]]:
        saved: dict[str, NDArray[Any]] = {}
        for entries, vector in [(self.blueprint.parameters, x), (self.blueprint.buffers, buffers)]:
            for entry, part in zip(entries, as_tensors(vector, entries), strict=False):
                whole = part if entry.dtype.startswith("float") else part.round()
                saved |= {name: np.array(whole, entry.dtype) for name in entry.names}
        return saved

    def vector(self, tensors: Mapping[str, NDArray[Any]]) -> tuple[Floats, Floats | None]:
        buffers = self.blueprint.buffers
        parts = [tensors[e.names[0]].reshape(e.size) for e in buffers if e.names[0] in tensors]
        is_whole = parts and len(parts) == len(buffers)
        return super().vector(tensors)[0], np.concatenate(parts, dtype=float) if is_whole else None


class Momentum(Optimizer):
    """Puts back the momentum that the scripts took out, and the length lost in averaging."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self._beta = task.blueprint.momentum if isinstance(task, ScriptTask) else 0.0
        self._normalises = isinstance(task, ScriptTask) and task.blueprint.normalises

    def stretch(self, rows: Floats, aggregate: Floats) -> float:
        """Adam's move on the pooled batch is as long as a site's, but the sites' mean is shorter.

        Independent noise shortens it by √n, so liars can win no more than that from this.
        """
        if not self._normalises:
            return 1
        usual, found = float(np.median(lengths_of(rows))), float(lengths_of(aggregate[None])[0])
        return min(max(1.0, usual / (found or math.inf)), math.sqrt(len(rows)))

    def update(self, gradient: Floats, state: State) -> Floats:
        if self._beta:
            gradient = state["move"] = gradient + self._beta * state.get("move", 0)
        return gradient


def as_tensors(vector: Array, entries: list[Entry]) -> list[Array]:
    """Views of a vector, if there is one, in the shape of each tensor."""
    if vector is None:
        return []
    ends = accumulate(entry.size for entry in entries)
    return [
        vector[end - entry.size : end].reshape(entry.shape)
        for entry, end in zip(entries, ends, strict=True)
    ]


def _blueprint(summary: Any) -> Blueprint | None:
    try:
        return Blueprint.model_validate(summary)
    except ValidationError:
        return None
