"""Runs the benchmarks named on the command line, or all of them."""

import os
import platform
import subprocess
import sys

NAMES = [
    "aggregation",
    "rounds",
    "training",
    "scaling",
    "startup",
    "features",
    "interfaces",
    "traffic",
    "endurance",
    "flower_strategy",
    "tables_speed",
    "participation",
    "frontier",
    "searched_attacks",
    "gradient",
    "whole_run",
    "large_model",
    "fine_tuning",
    "own_loop",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]).difference(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
