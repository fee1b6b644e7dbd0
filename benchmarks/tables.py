"""Prints results as Markdown."""

from collections.abc import Sequence


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in [head, ["---"] * len(head), *rows]:
        print("|", " | ".join(row), "|", flush=True)
