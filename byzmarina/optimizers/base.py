"""What a server optimizer is. Subclass `Optimizer` to add your own."""

from typing import ClassVar, NamedTuple

import numpy as np

from byzmarina.arrays import Floats, Mask, State, index, take
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.tasks.base import Task


class Estimate(NamedTuple):
    """A round's estimate of the gradient, which is zero outside its coordinates."""

    values: Floats
    coordinates: Mask
    """Their places in the optimizer's own vectors; None for all."""
    span: float
    """A coordinate comes once in this many rounds, and `values` are as many times the gradient."""


class Optimizer:
    """Turns the gradient into the direction that the model steps against, on the server."""

    passes_through: ClassVar[bool] = False
    """Whether the direction is the estimate itself, so that workers can keep it up to date."""
    vectors_kept: ClassVar[int] = 0
    """How many vectors its state holds, for the check that a run fits in memory."""

    def __init__(self, config: Config, task: Task) -> None:
        self.config = config
        self.options = config.optimizer.options
        self.dimension = task.dimension

    def auto_step(self, plain: float, x: Floats) -> float:
        """The automatic step from the first model x, where plain SGD would take `plain`."""
        return plain

    def stretch(self, rows: Floats, aggregate: Floats) -> float:
        """What the aggregate of these rows is multiplied by, before it counts as the gradient."""
        return 1

    def update(self, gradient: Floats, state: State) -> Floats:
        """The direction. `state` holds vectors over the same coordinates as `gradient`."""
        raise UserError(f"{type(self).__name__} must define update(self, gradient, state)")

    def update_over(self, span: float, gradient: Floats, state: State) -> Floats:
        """As `update`, for an optimizer that must know how many rounds `gradient` stands for."""
        return self.update(gradient, state)

    def direction(self, estimate: Estimate, state: State) -> Floats:
        """The direction on the estimate's coordinates, whose state alone moves on."""
        values, coordinates, span = estimate
        own = {name: take(vector, coordinates) for name, vector in state.items()}
        direction = self.update_over(span, values / span, own)
        for name, part in own.items():
            if name not in state:
                state[name] = np.zeros(self.dimension, values.dtype)
            state[name][index(values, coordinates)] = part
        return direction * span


class Sgd(Optimizer):
    """Steps against the gradient as it is."""

    passes_through = True

    def direction(self, estimate: Estimate, state: State) -> Floats:
        return estimate.values
