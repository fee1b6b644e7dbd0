"""Trains every combination of some settings. docs/sweeps.md describes the file and the results."""

from byzmarina_cli.report.results import Results, load_results
from byzmarina_cli.sweep.runner import run_sweep

__all__ = ["Results", "load_results", "run_sweep"]
