"""Chooses the step, the coin and the length of a run from its data and its cluster."""

import math
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass

import numpy as np

from byzmarina.config import Config
from byzmarina.methods import Method
from byzmarina.methods.schedule import scheduled
from byzmarina.tasks.base import Constants, Task

TARGET_GAP = 1e-10
MAX_AUTO_ROUNDS = 100_000
DEFAULT_ROUNDS = 2000
TRAINED_PER_EVALUATED = 3
"""A sample costs a third as much to evaluate as to train on, so this keeps that to a tenth."""


@dataclass(frozen=True)
class Tuning:
    """The automatic settings of a run, as they were chosen."""

    step_size: float
    p: float
    rounds: int
    evaluate_every: int
    full_batch: float
    stop_below: float
    """The run is done once the gradient's norm is below this."""
    smoothness: float = 0.0

    def step_at(self, round_number: int, config: Config) -> float:
        method = config.method
        return scheduled(self.step_size, method.schedule, method.warmup, round_number, self.rounds)


def resolved(config: Config, tuning: Tuning) -> Config:
    """`config` with the automatic settings as they were chosen."""
    method = config.method.model_copy(update={"step_size": tuning.step_size, "p": tuning.p})
    return config.model_copy(update={"rounds": tuning.rounds, "method": method})


def server_knows_constants(task: Task) -> bool:
    return task.linear and task.has_training_data


def settle_constants(config: Config, task: Task, reports: Iterable[Constants]) -> Constants:
    """The worst over the honest slots if the server has the data, or else from their reports."""
    if server_knows_constants(task):
        slots = range(1 if config.task.partition == "full" else config.honest)
        table = np.array([astuple(task.objective(slot).constants()) for slot in slots])
        return Constants(float(table[:, 0].mean()), *table[:, 1:].max(axis=0).tolist())
    columns = np.array([astuple(report) for report in reports], float).reshape(-1, 3).T
    samples, *bounds = (np.sort(c[np.isfinite(c) & (c > 0)]) for c in columns)
    typical = float(np.median(samples)) if len(samples) else math.nan
    # No honest worker reports bounds for a network, so any that came are lies.
    if not task.linear or not all(map(len, bounds)):
        return Constants(typical)
    # The largest bound that some honest slot vouches for. A median could be tipped below the
    # bounds of half the slots, and the step that followed would be too long for them.
    return Constants(typical, *(float(b[-1 - config.cluster.byzantine :][0]) for b in bounds))


def tune(
    config: Config,
    method: Method,
    constants: Constants,
    adapt: Callable[[float], float] = float,
    evaluated_samples: int = 0,
) -> Tuning:
    """`adapt` turns the automatic step of plain SGD into that of the run's optimizer."""
    settings = config.method
    samples = constants.samples if constants.samples >= 1 else 1.0
    full_batch = min(samples, settings.large_batch or math.inf)
    omega, batch_share = method.compressor.variance, settings.batch_size / full_batch
    bounded = math.isfinite(constants.smoothness + constants.sample_variance)

    if settings.p == "paper":
        p = min(batch_share, 1 / (1 + omega), config.cluster.participation)
    elif settings.p == "auto":
        # 1/(1+ω) needs the fewest bytes in all. A linear model's full gradient is so cheap beside
        # a round trip that it may take far more of the computing than the paper's p gives it.
        p = min(batch_share * (100 if bounded else 1), 1 / (1 + omega), 0.25)
        # Heads asks everyone, which should cost no more than the samples in between.
        p = min(p, config.cluster.participation)
    else:
        p = settings.p

    if settings.step_size == "theory":
        step = theoretical_step(config, constants, p, omega)
    elif settings.step_size == "auto":
        step = adapt(method.auto_step(constants, p) if bounded else method.network_step)
    else:
        step = settings.step_size

    convexity = config.task.l2 - config.task.nonconvex / 2
    stop_below = 0.0
    if config.rounds != "auto":
        rounds = config.rounds
    elif bounded and method.converges_linearly and convexity > 0:
        # Gradient descent shrinks the gap by e every 1/(2γμ) rounds; allow twice as many.
        needed = -math.log(TARGET_GAP) * max(1 / (step * convexity), 1 / p)
        rounds = math.ceil(min(needed, MAX_AUTO_ROUNDS))
        if settings.schedule == "constant":
            # Strong convexity bounds the gap by ‖∇f‖²/2μ.
            stop_below = math.sqrt(2 * convexity * TARGET_GAP)
    else:
        rounds = DEFAULT_ROUNDS

    every = config.output.evaluate_every
    if every == "auto":
        times = 100 if bounded else _evaluations(config, rounds, evaluated_samples)
        every = 50 if stop_below else max(1, rounds // times)
    return Tuning(
        step, p, rounds, every, full_batch, stop_below, constants.smoothness if bounded else 0.0
    )


def _evaluations(config: Config, rounds: int, evaluated_samples: int) -> int:
    """For a network. A run that chooses its best model, or stops early, gets the most."""
    asked = config.cluster.workers * config.cluster.participation
    trained = rounds * asked * config.local.steps * config.method.batch_size
    affordable = trained / (TRAINED_PER_EVALUATED * max(evaluated_samples, 1))
    if config.output.best or affordable >= 20:
        return 20
    return 10 if affordable >= 10 else 5 if affordable >= 2 else 2


def theoretical_step(config: Config, constants: Constants, p: float, omega: float) -> float:
    """γ = 1/(L + √A), from the theorem of arXiv 2206.00529."""
    workers, byzantine = config.cluster.workers, config.cluster.byzantine
    smoothness, honest = constants.smoothness, workers - byzantine
    robustness = 4 * config.method.rule_constant * (byzantine / workers) / p
    same_data = config.task.partition == "full" and config.task.worker_data is None
    between_workers = 0.0 if same_data else smoothness**2
    between_samples = (1 + omega) * constants.sample_variance / config.method.batch_size
    own = (robustness + 1 / (2 * honest)) * (omega * smoothness**2 + between_samples)
    across = (robustness * (1 + omega) + omega / (2 * honest)) * between_workers
    return 1 / (smoothness + math.sqrt(6 * (1 - p) / p * (own + across)))
