"""Runs that several benchmarks share."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from benchmarks.cluster import read_rounds
from byzmarina.settings import merge, parse_overrides
from byzmarina_cli import api

ROOT = Path(__file__).resolve().parents[1]
A9A = ROOT / "data" / "a9a"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Table = dict[str, Any]

PAPER: Table = {
    "seed": 0,
    "rounds": 4000,
    "task": {"data": str(A9A), "normalize": True},
    "method": {"step_size": 0.5, "p": 0.005},
}


def changed(settings: Table, *overrides: str) -> Table:
    """Each override is a string of KEY=VALUE pairs."""
    return merge(settings, parse_overrides(" ".join(overrides).split()))


def idle(dimension: int, rounds: int) -> Table:
    """Five slots that do no computing, dense float32 and the median."""
    return {
        "seed": 0,
        "rounds": rounds,
        "code": str(ROOT),
        "task": {"name": "benchmarks.idle:Plain", "options": {"dimension": dimension}},
        "method": {"name": "sgd", "batch_size": 1},
        "aggregator": {"name": "median"},
        "output": {"evaluate_every": rounds},
    }


def train(
    settings: Table, engine: Literal["grpc", "inprocess"] = "grpc"
) -> tuple[Table, list[Table]]:
    """The summary and the log of a run that must complete."""
    with TemporaryDirectory() as folder:
        summary = api.run(changed(settings, "output.report=false"), folder, engine=engine)
        if summary["status"] != "completed":
            raise RuntimeError(f"the run {summary['status']}: {summary['message']}")
        return summary, read_rounds(Path(folder))


def rounds_per_second(lines: list[Table]) -> float:
    """Without the first tenth of the run, or the last round with its evaluation."""
    first, last = lines[len(lines) // 10], lines[-2]
    return float((last["round"] - first["round"]) / (last["seconds"] - first["seconds"]))
