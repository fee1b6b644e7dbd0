"""A script with `DistributedOptimizer`: `accuracy` under attack, and the wrapper's `overhead`."""

import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cluster import COMMAND
from benchmarks.runs import ROOT
from benchmarks.tables import print_table

EXAMPLE = ROOT / "examples" / "own_loop" / "train.py"
SEEDS = (1, 2, 3)


def launch(*words: object) -> tuple[str, dict[str, object]]:
    with TemporaryDirectory() as folder:
        options = [f"--out={folder}", "--set=output.report=false"]
        output = subprocess.check_output(
            [*COMMAND, "launch", *options, *map(str, words)], text=True
        )
        return output, json.loads(Path(folder, "summary.json").read_text())


def percent(output: str) -> float:
    """All workers must have printed the same."""
    (only,) = set(re.findall(r"test accuracy (.*)%", output))
    return float(only)


def accuracy() -> None:
    rows = []
    for optimizer, seed in product(("adadelta", "adam", "sgd"), SEEDS):
        script = [str(EXAMPLE), f"--optimizer={optimizer}", f"--seed={seed}"]
        alone = subprocess.check_output([sys.executable, *script], text=True)
        together, summary = launch(f"--set=seed={seed}", "--set=attack.name=drift", *script)
        rows.append([optimizer, seed, percent(alone), percent(together), summary["suspects"]])
    print_table(["Optimizer", "Seed", "Alone", "4 workers and a drift attacker", "Suspects"], rows)


def overhead() -> None:
    rows = []
    for name, setting in [
        ("default", "ratio=1.0"),
        ("blocks", "ratio=0.1"),
        ("dense", "name=none"),
    ]:
        options = (
            "--set=cluster.workers=1",
            "--set=checkpoint.enabled=false",
            f"--set=compressor.{setting}",
        )
        figures = launch(*options, ROOT / "benchmarks" / "sides" / "timed_loop.py")[1]["metrics"]
        assert isinstance(figures, dict)
        rows.append(
            [name, f"{figures['plain']:.2f}", f"+{figures['wrapper'] / figures['plain']:.0%}"]
        )
    print_table(["distilgpt2, 4 × 128 tokens", "CPU seconds a step", "The wrapper"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "overhead"]:
        {"accuracy": accuracy, "overhead": overhead}[part]()
