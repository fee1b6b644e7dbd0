"""How long the user waits before anything happens."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cluster import wait_until
from benchmarks.tables import print_table

BYZMARINA = str(Path(sys.executable).with_name("byzmarina"))
REPEATS = 5


def whole(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def demo(*, cached: bool = True) -> tuple[float, float]:
    """Seconds until the first round is in the log, and until the command has exited."""
    with TemporaryDirectory() as folder:
        log = Path(folder, "run", "rounds.jsonl")
        variables = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": folder})
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        began = time.perf_counter()
        with subprocess.Popen([BYZMARINA, "run", f"--out={log.parent}"], env=variables, **quiet):
            wait_until(lambda: log.exists() and log.stat().st_size)
            first = time.perf_counter() - began
        return first, time.perf_counter() - began


def main() -> None:
    demo()
    turns = [
        (whole(BYZMARINA, "--help"), whole(sys.executable, "-c", "import torch"), *demo())
        for _ in range(REPEATS)
    ]
    usage, torch, first, done = map(median, zip(*turns, strict=True))
    rows = [
        ["`byzmarina --help`", f"{usage:.2f}"],
        ["`python -c 'import torch'`", f"{torch:.2f}"],
        ["The demo's first round", f"{first:.2f} ({first / torch:.1f}× that)"],
        ["The whole demo, report included", f"{done:.2f}"],
        ["The whole demo, compiling its kernels", f"{demo(cached=False)[1]:.2f}"],
    ]
    print_table(["", "Seconds"], rows)


if __name__ == "__main__":
    main()
