"""The optimizers that remember past gradients.

Their rates are per round. An estimate that stands for several rounds decays them as often.
"""

import math

import numpy as np

from byzmarina.arrays import Floats, State
from byzmarina.config import Config
from byzmarina.optimizers.base import Optimizer
from byzmarina.optimizers.first_step import adam_step
from byzmarina.tasks.base import Task

EPSILON = 1e-6
"""Added to Adam's denominator as a share of its mean, so the loss's scale is immaterial."""
FEW_ATTACKERS = 2
"""So few did little harm in our studies, even where they were over a quarter of the slots."""


class Nesterov(Optimizer):
    """PyTorch's `SGD(momentum=beta1, nesterov=True)`."""

    vectors_kept = 1

    def auto_step(self, plain: float, x: Floats) -> float:
        return plain * (1 - self.config.optimizer.beta1)

    def update_over(self, span: float, gradient: Floats, state: State) -> Floats:
        beta = self.config.optimizer.beta1
        kept = beta**span
        state["mean"] = kept * state.get("mean", 0) + (1 - kept) * gradient
        direction: Floats = (kept * state["mean"] + (1 - kept) * gradient) / (1 - beta)
        return direction


class AdamW(Optimizer):
    """PyTorch's `AdamW`, with a relative ε. Its weight decay is `method.weight_decay`."""

    vectors_kept = 3

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self._shapes = [shape for _, shape in task.shapes()]

    def auto_step(self, plain: float, x: Floats) -> float:
        rounds, compressor = self.config.rounds, self.config.compressor
        share = compressor.ratio if compressor.name == "rand-k" else 1.0
        step = adam_step(self._shapes, x, None if rounds == "auto" else rounds, share)
        # What many attackers can push unseen adds up, and their harm grows with the step.
        f, n = self.config.cluster.byzantine, self.config.cluster.workers
        return step / 2 if f > max(n / 4, FEW_ATTACKERS) else step

    def update_over(self, span: float, gradient: Floats, state: State) -> Floats:
        settings = self.config.optimizer
        # Under random masks, each coordinate has been seen for a number of rounds of its own.
        state["rounds"] = rounds = state.get("rounds", np.zeros_like(gradient)) + span
        if rounds.min() == rounds.max():
            rounds = rounds[:1]
        for name, beta, change in [
            ("mean", settings.beta1, gradient.copy()),
            ("square", settings.beta2, gradient * gradient),
        ]:
            # The averages are kept with Adam's bias correction applied.
            rate = (1 - beta**span) / -np.expm1(rounds * math.log(beta)) if beta else 1.0
            old = state.get(name, 0)
            change -= old
            change *= np.minimum(rate, gradient.dtype.type(1))
            change += old
            state[name] = change
        size = np.sqrt(state["square"])
        size += EPSILON * size.mean() + np.sqrt(np.finfo(size.dtype).tiny)
        direction: Floats = np.divide(state["mean"], size, out=size)
        return direction
