"""One self-contained HTML page for a run, a sweep or several side by side."""

from collections.abc import Sequence
from pathlib import Path


def exports_folder(out: Path) -> Path:
    return out.with_name(f"{out.stem}-files")


def write_report(folders: Sequence[Path], out: Path, *, exports: bool = False) -> None:
    """Writes the page to `out`. With `exports`, PDF, PNG and CSV files go in a folder beside it."""
    # matplotlib is slow to import, and sweeps import this package only to read results.
    from byzmarina_cli.report.canvas import Gallery
    from byzmarina_cli.report.exports import write_numbers
    from byzmarina_cli.report.files import text_file
    from byzmarina_cli.report.page import render
    from byzmarina_cli.report.results import load_results

    results = load_results(*folders)
    with text_file(out) as file:
        file.write(render(results, Gallery(exports_folder(out) if exports else None)))
    if exports:
        write_numbers(results, exports_folder(out))
