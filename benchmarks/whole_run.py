"""The CPU time of a whole run with the defaults, over all its processes, against a plain loop."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cluster import COMMAND
from benchmarks.runs import ROOT
from benchmarks.tables import print_table

STUDIES = ROOT / "examples" / "studies"
SLOTS = 5
TASKS = {"batch_norm": (32, 2000), "transformer": (8, 2000), "wide_cnn": (32, 200)}
"""Each task of models.py, with a slot's batch and the rounds."""


def cpu_seconds(*words: object, pinned: bool = True) -> float:
    """Of a command and all that it starts.

    Two virtual cores may be halves of one real core, and then each is slower while the other
    works. On one core, a second is worth the same to one process as to several.
    """
    pinning = ["taskset", "-c", min(os.sched_getaffinity(0))] if pinned else []
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, [*pinning, *words])), check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def plain(task: str, batch: int, steps: int) -> float:
    options = f"--batch={batch}", f"--rounds={steps}", "--steps=0.003", "--seeds=0"
    return cpu_seconds(sys.executable, STUDIES / "plain_pytorch.py", task, *options)


def ours(task: str, batch: int, rounds: int, engine: str, *, pinned: bool = True) -> float:
    settings = {"task": {"name": f"models:{task}"}, "method": {"batch_size": batch}}
    with TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(settings | {"code": str(STUDIES), "rounds": rounds}))
        options = f"--engine={engine}", f"--out={folder}/run"
        return cpu_seconds(*COMMAND, "run", config, *options, pinned=pinned)


def measure(task: str, batch: int, rounds: int) -> list[float]:
    return [
        plain(task, batch, SLOTS * rounds),
        plain(task, SLOTS * batch, rounds),
        ours(task, batch, rounds, "inprocess"),
        ours(task, batch, rounds, "grpc"),
        ours(task, batch, rounds, "grpc", pinned=False),
    ]


def main() -> None:
    rows = []
    for task in sys.argv[1:] or TASKS:
        batch, rounds = TASKS[task]
        whole, fixed = measure(task, batch, rounds), measure(task, batch, 1)
        training = [total - start for total, start in zip(whole, fixed, strict=True)]
        for name, times in [(task, whole), ("less a run of one round", training)]:
            rows.append([name, *(f"{each:.1f} ({each / times[0]:.2f}×)" for each in times)])
    head = ["CPU seconds", "Plain", "Plain, pooled", "In process", "gRPC", "gRPC, on all cores"]
    print_table(head, rows)


if __name__ == "__main__":
    main()
