"""Times each method, optimizer and attack in a run, the defence's object, and the commands."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.cluster import COMMAND, Cluster
from benchmarks.features import milliseconds
from benchmarks.runs import ROOT, changed, idle, train
from benchmarks.tables import print_table
from byzmarina.aggregators import Aggregator
from byzmarina.attacks.catalogue import ATTACKS
from byzmarina.process.threads import limit_threads

SLOTS = 7
ROUNDS = {5_237: 120, 2_000_003: 24}
"""By dimension. Over half of the rounds come after the first pass over the coordinates."""
METHODS = {
    "The default": "",
    "Its dense form": "compressor.name=none",
    "With `nesterov`": "optimizer.name=nesterov",
    "Asking 4 slots": "cluster.participation=0.6",
    **{
        f"`{name}`, 2 local steps": f"method.name={name} local.steps=2"
        for name in ("local-steps", "fedavg", "diloco", "sparseloco")
    },
}


def a_round(dimension: int, overrides: str, engine: Any = "inprocess") -> str:
    """The median time, of a network's defaults on a task that does no computing."""
    settings = {
        "seed": 0,
        "rounds": ROUNDS[dimension],
        "code": str(ROOT),
        "cluster": {"workers": SLOTS},
        "task": {"name": "benchmarks.idle:Noisy", "options": {"dimension": dimension}},
        "output": {"evaluate_every": 1000},
        "checkpoint": {"enabled": False},
    }
    blocks = "" if "name=" in overrides and "method" in overrides else "compressor.ratio=0.1"
    lines = train(changed(settings, blocks, overrides), engine)[1]
    times = [after["seconds"] - before["seconds"] for before, after in pairwise(lines)]
    return f"{median(times[len(times) // 2 :]) * 1e3:.3g}"


def methods() -> None:
    def rows() -> Iterator[list[str]]:
        for name, overrides in METHODS.items():
            yield [name, *(a_round(d, overrides, e) for d in ROUNDS for e in ("inprocess", "grpc"))]

    print_table(["ms a round", *(f"d = {d:,}{e}" for d in ROUNDS for e in ("", ", gRPC"))], rows())


def attacks() -> None:
    """Those that train on poisoned data need a classifier, and cost a gradient more."""
    names = [name for name, kind in ATTACKS.items() if kind.kind == "crafted"]
    rows = (
        [name, *(a_round(d, f"attack.name={name}") for d in ROUNDS)]
        for name in names
        if ATTACKS[name].data != "poisoned"
    )
    print_table(["ms a round of the default under", *(f"d = {d:,}" for d in ROUNDS)], rows)


def defence() -> None:
    def rows() -> Iterator[list[str]]:
        for shape in [(7, 1_237), (7, 3_000_017), (211, 30_011)]:
            matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
            kinds = matrix, torch.from_numpy(matrix), list(torch.from_numpy(matrix))
            objects = [Aggregator("recognition", shape[0] // 5) for _ in kinds]
            jobs = [partial(*pair) for pair in zip(objects, kinds, strict=True)]
            yield [f"{shape[0]} × {shape[1]:,}", *(milliseconds(job, 5) for job in jobs)]

    print_table(["`Aggregator`, ms", "An array", "A tensor", "A list of tensors"], rows())


def commands() -> None:
    def timed(*words: object) -> str:
        command = [*COMMAND, *map(str, words)]
        return milliseconds(partial(subprocess.run, command, check=True, capture_output=True), 1)

    rows = []
    with TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        for count in (101, 300_007):
            table, run = folder / f"{count}.csv", folder / f"run-{count}"
            numbers = np.c_[rng.standard_normal((count, 11)), rng.integers(3, size=count)]
            header = ",".join([*"abcdefghijk", "label"])
            np.savetxt(table, numbers, "%g", ",", header=header, comments="")
            settings = f"task.data={table}", "task.name=mlp", "rounds=20", "output.report=false"
            seconds = timed("run", f"--out={run}", *(f"--set={each}" for each in settings))
            rows.append([f"`run`, 20 rounds of the MLP on a table of {count:,} rows", seconds])
            rows.append(["`predict` on it", timed("predict", run, table, "--out", run / "out.csv")])
        for slots in (5, 301):
            (own := folder / str(slots)).mkdir()
            with Cluster(own, changed(idle(123, 10**9), f"cluster.workers={slots}")) as cluster:
                cluster.start_server()
                cluster.start_client(0, slots=slots)
                cluster.wait_for_round(3)
                for words in (["status"], ["slots", "remove", slots - 1]):
                    job = lambda: cluster.operate(*words).check_returncode()  # noqa: B023, E731
                    rows.append([f"`{words[0]}`, while {slots} slots train", milliseconds(job, 1)])
    print_table(["", "ms"], rows)


if __name__ == "__main__":
    limit_threads(1)
    for part in (methods, attacks, defence, commands):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
