"""CSV files: a sample a row, with one column of labels and the others of numbers."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np

from byzmarina.data.labels import folded, show
from byzmarina.data.numerals import NumberReader, to_number
from byzmarina.data.table import Table, open_text
from byzmarina.errors import UserError, suggestion

_SEPARATORS = "\t;|,"
_HEAD_LINES = 100
_LABEL_NAMES = ("label", "labels", "target", "class", "y")
_POSITIONS = {"first": 0, "last": -1}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "inf", "-inf"}

Row = tuple[int, list[str]]
"""A line number, and its cells up to the last that is not empty."""


def read_csv(path: Path, label_column: str | None, feature_columns: list[str] | None) -> Table:
    wanted = None if label_column is None else folded(label_column)
    with open_text(path) as stream:
        lines = list(islice(stream, _HEAD_LINES))
        separator = max(_SEPARATORS, key=lambda candidate: _numbers_in(lines, candidate))
        rows = _rows(chain(lines, stream), separator)
        header, body = _split_head(list(islice(rows, _HEAD_LINES)), wanted)
        names = _column_names(header, body)
        label = _find_label(names, header is not None, body, wanted)
        kept = _find_features(names, label, feature_columns)
        numbers = NumberReader([names[column] for column in kept])
        features, labels, width = [], [], max(names) + 1
        for line, cells in chain(body, rows):
            if len(cells) > width:
                raise UserError(f"line {line} has {len(cells)} values, but the table has {width}")
            cells += [""] * (width - len(cells))
            # Files that were joined end to end repeat their header.
            if cells != header:
                features.append(numbers.row([cells[column] for column in kept], line))
                labels.append(_label(cells[label], line))
    numbers.finish()
    columns = tuple(names[column] for column in kept) if header else None
    return Table(np.array(features), np.array(labels, dtype=object), columns)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _numbers_in(lines: list[str], separator: str) -> tuple[int, int]:
    """The right separator is the one that yields most numbers, and failing that most cells."""
    cells = []
    # Under the wrong one a wide row is a single field, longer than the csv module allows.
    with suppress(csv.Error):
        cells = [cell for _, row in _rows(lines, separator) if len(row) > 1 for cell in row]
    numbers = _count_numbers(cells)
    return numbers, 0 if numbers else len(cells)


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(to_number(cell) is not None for cell in cells)


def _split_head(head: list[Row], wanted: str | None) -> tuple[list[str] | None, list[Row]]:
    """The header, if there is one, and the rows below it. Titles above it are dropped."""
    if not head:
        raise UserError("the file is empty")
    width = max(mode(len(cells) for _, cells in reversed(head)), 2)
    names = {name for name in ([wanted] if wanted else _LABEL_NAMES) if to_number(name) is None}
    header, start = None, 0
    for index, (_, cells) in enumerate(head):
        wide, numbers = 2 * sum(map(bool, cells)) > width, _count_numbers(cells)
        # Beside numbers, "y" is more likely a yes than a name.
        known = names - {"y"} if numbers else names
        numbered = numbers > 2 and [c for c in cells if c.isdigit()] == [*map(str, range(numbers))]
        if wide and (known & {*map(folded, cells)} or (numbered and header is None)):
            header, start = cells, index + 1
            break
        if numbers == len(cells) or (numbers and wide and len(cells) >= width - 1):
            start = start if header else index
            break
        if wide and len(cells) >= width:
            header, start = cells, index + 1
    else:
        start = len(head)
    if start == len(head):
        raise UserError("found no rows of numbers separated by commas, semicolons or tabs")
    return header, head[start:]


def _column_names(header: list[str] | None, body: list[Row]) -> dict[int, str]:
    """The columns in use, by position."""
    width = len(header) if header else mode(len(cells) for _, cells in body)
    filled = {column for _, cells in body for column, cell in enumerate(cells) if cell}
    names = {}
    for column in range(width):
        name = folded(header[column]) if header else ""
        # pandas and R write the row numbers as a first column without a name.
        is_index = header is not None and column == 0 and name in ("", "unnamed: 0")
        if not is_index and (name or column in filled):
            names[column] = name or f"#{column + 1}"
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UserError(f"two columns are named {repeated[0]!r}; rename one")
    if len(names) < 2:
        raise UserError("expected a label and at least one feature in each row")
    return names


def _find_label(names: dict[int, str], named: bool, body: list[Row], wanted: str | None) -> int:
    columns = {name: column for column, name in names.items()}
    if wanted in columns:
        return columns[wanted]
    if wanted in _POSITIONS:
        return list(names)[_POSITIONS[wanted]]
    if wanted is None:
        # Beside "label", a column "y" is a coordinate.
        usual = [columns[name] for name in _LABEL_NAMES if name in columns]
        usual = [column for column in usual if names[column] != "y"] or usual
        numeric = {c for _, cells in body for c, cell in enumerate(cells) if _count_numbers([cell])}
        text = [column for column in names if column not in numeric]
        # Beside a column of text, "y" could be either.
        candidates = {*usual, *text} if usual in ([], [columns.get("y")]) else {*usual}
        if len(candidates) == 1:
            return candidates.pop()
    if not named:
        raise UserError("it has no header, so set task.label_column to 'first' or 'last'")
    if wanted is None:
        raise UserError(f"set task.label_column to one of its columns, {show(columns)}")
    hint = suggestion(wanted, columns)[:300]
    raise UserError(f"task.label_column: there is no column {wanted!r}; {hint}")


def _find_features(names: dict[int, str], label: int, wanted: list[str] | None) -> list[int]:
    columns = {name: column for column, name in names.items() if column != label}
    chosen = list(columns if wanted is None else map(folded, wanted))
    if absent := [name for name in chosen if name not in columns]:
        raise UserError(f"task.columns names {show(absent)}, but its features are {show(columns)}")
    return [columns[name] for name in chosen]


def _label(cell: str, line: int) -> str:
    if cell.lower() in _MISSING:
        raise UserError(f"line {line}: the label is missing ({cell!r}); label or remove the row")
    number = to_number(cell)
    return cell if number is None else repr(number)
