"""Speed beside a broken slot, and the server's memory over long runs and with a large model."""

import re
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.cluster import Cluster
from benchmarks.runs import A9A, PAPER, Table, changed, idle, rounds_per_second, train
from benchmarks.tables import print_table

LARGE = 50_000_000


def broken_slots() -> None:
    rows, usual = [], 0.0
    for attack in ("none", "nan", "inf", "huge", "wrong-length", "silent"):
        summary, lines = train(changed(PAPER, f"attack.name={attack} cluster.round_timeout=2"))
        rate = rounds_per_second(lines)
        usual = usual or rate
        refused = sum(summary["rejected"].values())
        rows.append([attack, f"{summary['gap']:.0e}", f"{refused:,}", f"{rate / usual:.2f}×"])
    print_table(["a9a, one slot of five", "Gap", "Refused", "Speed"], rows)


def memory_over(settings: Table, rounds: int) -> tuple[list[int], int]:
    """The server's resident bytes at 50 even stages of a run, and its peak."""
    with TemporaryDirectory() as folder, Cluster(Path(folder), settings) as cluster:
        server = psutil.Process(cluster.start_server().pid)
        for slot in range(5):
            cluster.start_client(slot)
        readings = []
        for stage in range(1, 51):
            cluster.wait_for_round(max(1, stage * rounds // 50), 600)
            readings.append(server.memory_info().rss)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        assert peak
        return readings, 1024 * int(peak[1])


def early_and_late_memory(dimension: int, rounds: int) -> tuple[float, float]:
    """In the first and last fifth. A reading may fall anywhere within a round, so take medians."""
    readings, _ = memory_over(idle(dimension, 10**9), rounds)
    return median(readings[:10]), median(readings[-10:])


def long_runs() -> None:
    rows = []
    for dimension, rounds in [(123, 20_000), (10**6, 1000)]:
        early, late = early_and_late_memory(dimension, rounds)
        sizes = f"{early / 1e6:.1f}", f"{late / 1e6:.1f}", f"{late / early - 1:+.1%}"
        rows.append([f"{dimension:,}", f"{rounds:,}", *sizes])
    print_table(["d", "Rounds", "First fifth, MB", "Last fifth, MB", "Change"], rows)


def large_model() -> None:
    """A real network: 64 pixels, two hidden layers of 7,035 and 10 classes."""
    network = changed(
        {"task": {"data": "digits"}},
        "seed=0 rounds=100 task.name=mlp method.step_size=0.002 method.batch_size=8",
        "method.large_batch=64 output.evaluate_every=3 checkpoint.every_rounds=2",
    )
    idle_size = memory_over(changed(network, "rounds=1000000"), 10)[1]
    rows = []
    for method in (
        "momentum",
        "byz-page method.p=0.5",
        "byz-vr-marina-2 method.p=0.5",
        "masked-momentum",
    ):
        settings = changed(network, f"task.hidden=[7035,7035] method.name={method}")
        peak = memory_over(settings, 4)[1]
        vectors = (peak - idle_size) / (4 * LARGE)
        rows.append(
            [method.split()[0], f"{peak / 1e6:,.0f}", f"{idle_size / 1e6:.0f}", f"{vectors:.1f}"]
        )
    print_table(
        ["50 million parameters", "Peak, MB", "Idle, MB", "Vectors of 4d (bound: 16)"], rows
    )


if __name__ == "__main__":
    for part in [broken_slots] * A9A.exists() + [long_runs, large_model]:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
