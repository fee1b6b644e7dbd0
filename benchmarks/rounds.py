"""Rounds per second over gRPC against Flower, with five worker processes that do no computing."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cluster import free_ports
from benchmarks.peers import flower_python
from benchmarks.runs import A9A, PAPER, ROOT, changed, idle, rounds_per_second, train
from benchmarks.superlink import run_app
from benchmarks.tables import print_table
from byzmarina.process.threads import thread_variables, wait_for_turns

REPEATS = 3
LENGTHS = {123: (2000, 500), 1_000_000: (80, 20)}
"""By dimension, the rounds for us and for Flower: a few seconds each."""


def side(python: Path | str, name: str, dimension: int, rounds: int, *more: str) -> float:
    script = ROOT / "benchmarks" / "sides" / f"{name}_rounds.py"
    words = [python, script, dimension, rounds, *free_ports(1), *more]
    output = subprocess.check_output(list(map(str, words)), env=os.environ | thread_variables(1))
    return float(output.splitlines()[-1])


def superlink(dimension: int) -> float:
    with TemporaryDirectory() as folder:
        app, out = ROOT / "benchmarks" / "sides" / "flower_idle", Path(folder, "rate")
        run_app(flower_python(), app, Path(folder), f"dimension={dimension} out='{out}'")
        return float(out.read_text())


def main() -> None:
    # `byzmarina run` schedules its processes so, and the other sides inherit the same.
    wait_for_turns(0)
    cells: dict[str, list[str]] = {}
    for dimension, (rounds, flower_rounds) in LENGTHS.items():
        plain = idle(dimension, rounds)
        variants = {
            "byzmarina": plain,
            "with TLS": changed(plain, "cluster.tls=true"),
            "with a PyTorch model's forward and backward pass": changed(
                plain, "task.name=benchmarks.idle:autograd"
            ),
        }
        # The sides take turns, so that a slow spell of the machine hits them alike.
        turns = [
            {name: rounds_per_second(train(settings)[1]) for name, settings in variants.items()}
            | {"Flower": side(flower_python(), "flower", dimension, flower_rounds)}
            | {"Flower, forked": side(flower_python(), "flower", dimension, flower_rounds, "fork")}
            | {"Bare gRPC": side(sys.executable, "bare", dimension, rounds)}
            for _ in range(REPEATS)
        ]
        rates = {name: median(turn[name] for turn in turns) for name in turns[0]}
        rates["Flower's SuperLink"] = superlink(dimension)
        flower = max(rate for name, rate in rates.items() if name.startswith("Flower"))
        for name, rate in rates.items():
            cells.setdefault(name, []).append(f"{rate:.4g} ({rate / flower:.1f}×)")
    head = ["Rounds a second", *(f"d = {dimension:,}" for dimension in LENGTHS)]
    print_table(head, [[name, *row] for name, row in cells.items()])

    if A9A.exists():
        rows = []
        for attack in ("none", "label-flip", "bit-flip", "alie", "ipm"):
            summary, _ = train(changed(PAPER, f"attack.name={attack}"))
            rate = summary["rounds"] / summary["seconds"]
            rows.append([attack, f"{summary['gap']:.0e}", f"{rate:.0f}"])
        print_table(["a9a under", "Gap after 4,000 rounds", "Rounds a second"], rows)


if __name__ == "__main__":
    main()
