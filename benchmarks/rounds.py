"""Rounds per second over gRPC against Flower, with five worker processes that do no computing."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.cluster import free_ports
from benchmarks.peers import flower_python
from benchmarks.runs import A9A, PAPER, ROOT, changed, idle, rounds_per_second, train
from benchmarks.tables import print_table
from byzmarina.threads import thread_variables

REPEATS = 3
LENGTHS = {123: (3000, 600), 1_000_000: (100, 25)}
"""By dimension, the rounds for us and for Flower: a few seconds each."""


def side(python: Path | str, name: str, dimension: int, rounds: int) -> float:
    script = ROOT / "benchmarks" / "sides" / f"{name}_rounds.py"
    words = [python, script, dimension, rounds, *free_ports(1)]
    output = subprocess.check_output(list(map(str, words)), env=os.environ | thread_variables(1))
    return float(output.splitlines()[-1])


def main() -> None:
    rows = []
    for dimension, (rounds, flower_rounds) in LENGTHS.items():
        settings = idle(dimension, rounds)
        # The sides take turns, so that a slow spell of the machine hits them alike.
        turns = [
            (
                rounds_per_second(train(settings)[1]),
                side(flower_python(), "flower", dimension, flower_rounds),
                side(sys.executable, "bare", dimension, rounds),
            )
            for _ in range(REPEATS)
        ]
        ours, flower, bare = map(median, zip(*turns, strict=True))
        secure = rounds_per_second(train(changed(settings, "cluster.tls=true"))[1])
        rates = [f"{rate:.1f}" for rate in (ours, flower, bare, secure)]
        rows.append([f"{dimension:,}", *rates[:2], f"{ours / flower:.1f}×", *rates[2:]])
    print_table(["d", "byzmarina", "Flower", "Ratio", "Bare gRPC", "byzmarina with TLS"], rows)

    if A9A.exists():
        rows = []
        for attack in ("none", "label-flip", "bit-flip", "alie", "ipm"):
            summary, _ = train(changed(PAPER, f"attack.name={attack}"))
            rate = summary["rounds"] / summary["seconds"]
            rows.append([attack, f"{summary['gap']:.0e}", f"{rate:.0f}"])
        print_table(["a9a under", "Gap after 4,000 rounds", "Rounds a second"], rows)


if __name__ == "__main__":
    main()
