"""GPT-2 with the defaults and five slots: the `phases` of a round, and its `memory`."""

import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import wraps
from itertools import product
from statistics import median_high
from time import perf_counter, thread_time
from typing import Any
from unittest.mock import patch

import psutil
import torch

from benchmarks.runs import ROOT, Table, changed, train
from benchmarks.tables import print_table
from byzmarina.aggregators import Pipeline
from byzmarina.methods import Local
from byzmarina.methods.estimator import Estimator
from byzmarina.methods.masked_gradient import MaskedGradient
from byzmarina.optimizers import Optimizer
from byzmarina.tasks import TorchTask
from byzmarina.training.exchange import Exchange
from byzmarina.training.replica import Replica

# A run of 500 rounds or more has this ratio by default.
SETTINGS: Table = {
    "seed": 0,
    "code": str(ROOT),
    "task": {"name": "benchmarks.large_model:make"},
    "method": {"batch_size": 2},
    "compressor": {"ratio": 0.1},
    "output": {"evaluate_every": 1000},
}
PHASES: dict[str, tuple[type, str]] = {
    "A worker's gradient, clipped": (Local, "gradient"),
    "Adding it to what is unsent": (MaskedGradient, "vector"),
    "Drawing the mask": (MaskedGradient, "compressed"),
    "Coding the update, and keeping its error": (MaskedGradient, "payload"),
    "The server decodes one update": (Exchange, "submit"),
    "`recognition`": (Pipeline, "defend"),
    "AdamW": (Optimizer, "direction"),
    "Coding the step": (Estimator, "encode"),
    "Replaying the step": (Replica, "after"),
}


def make() -> TorchTask:
    """Untrained, on 64 tokens a sample that count upwards."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config())
    model.loss_type = "ForCausalLM"
    tokens = (torch.arange(100)[:, None] + torch.arange(64)) % 100
    samples = [{"input_ids": row, "labels": row} for row in tokens]
    return TorchTask(model, train=samples[:10], test=samples[-4:])


def clock() -> float:
    """CPU seconds or, with a GPU, the time of day once it has done all that it was given."""
    if not torch.cuda.is_available():
        return thread_time()
    torch.cuda.synchronize()
    return perf_counter()


def timed(rounds: int, *settings: str) -> dict[str, float]:
    """The median seconds of a call of each phase, without the phases within it."""
    calls: dict[str, list[float]] = {name: [] for name in PHASES}
    spent = Counter[str]()

    def timing(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            began, before = clock(), spent.total()
            result = function(*arguments, **options)
            calls[name].append(own := clock() - began - (spent.total() - before))
            spent[name] += own
            return result

        return call

    with ExitStack() as stack:
        for name, (kind, method) in PHASES.items():
            stack.enter_context(patch.object(kind, method, timing(name, getattr(kind, method))))
        train(
            changed(SETTINGS, f"rounds={rounds} checkpoint.enabled=false", *settings), "inprocess"
        )
    return {name: median_high(each) for name, each in calls.items()}


def phases() -> None:
    columns = [timed(5, f"compressor.ratio={ratio}") for ratio in (0.1, 0.01)]
    rows = [[name, *(f"{1000 * column[name]:,.1f}" for column in columns)] for name in PHASES]
    unit = "ms" if torch.cuda.is_available() else "CPU ms"
    print_table([f"{unit} a call", "A tenth is sent", "A hundredth"], rows)


def memory() -> None:
    """Over gRPC, with checkpoints, until every block has been sent."""
    peaks, me = Counter[str](), psutil.Process()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(train, changed(SETTINGS, "rounds=12"))
        while wait([running], 0.5).not_done:
            with suppress(psutil.Error):
                # Each process counts its share of the pages that several have in common.
                sizes = [(c.cmdline(), c.memory_full_info().pss) for c in me.children(True)]
                peaks |= Counter(all=sum(size for _, size in sizes))
                for (words, size), role in product(sizes, ("server", "worker")):
                    if " ".join(words).startswith(f"byzmarina {role}"):
                        peaks[role] = max(peaks[role], size)
    summary, lines = running.result()
    losses = f"{lines[-1]['objective']:.2f}"
    cells = [f"{peaks[name] / 1e9:.1f}" for name in ("server", "worker", "all")]
    times = [f"{summary['time'][name] / 12:.1f}" for name in ("compute", "transfer", "aggregation")]
    print_table(["Peak GB: server", "A worker", "All at once"], [cells])
    print_table(["Seconds a round: compute", "Transfer", "Aggregation", "Loss"], [[*times, losses]])
    print("degraded rounds:", summary["degraded_rounds"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["phases", "memory"]:
        {"phases": phases, "memory": memory}[part]()
