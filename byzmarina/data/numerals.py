"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
from contextlib import suppress

import numpy as np

from byzmarina.arrays import Floats
from byzmarina.errors import UserError

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TRUTH = {"true": 1.0, "false": 0.0}


def to_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


class NumberReader:
    """Reads a file's rows, and notes what `finish` needs to tell whether a comma was decimal."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        self._first: dict[str, str] = {}

    def row(self, cells: list[str], line: int) -> Floats:
        if "point" not in self._first and "." in "".join(cells):
            self._note("point", line, next(cell for cell in cells if "." in cell))
        with suppress(ValueError):
            if np.isfinite(values := np.array(cells, dtype=np.float64)).all():
                return values
        return np.array([self._cell(cell, line, column) for column, cell in enumerate(cells)])

    def finish(self) -> None:
        comma, doubtful, point = map(self._first.get, ("comma", "doubtful", "point"))
        if point and (comma or doubtful):
            raise UserError(
                f"{comma or doubtful} has a comma but {point} has a point; "
                "save it with one decimal mark and no thousands separator"
            )
        if doubtful and not comma:
            raise UserError(
                f"the comma of {doubtful} may be decimal or separate thousands; "
                "save it with decimal points and no thousands separator"
            )

    def _cell(self, cell: str, line: int, column: int) -> float:
        value = _TRUTH.get(cell.lower(), to_number(cell))
        if value is None or not math.isfinite(value):
            problem = f"{cell[:40]!r} is not a finite number" if cell else "the value is missing"
            raise UserError(
                f"line {line}, column {self._columns[column]!r}: {problem}; "
                "features must be plain numbers, and task.columns can choose them"
            )
        if "," in cell:
            self._note("doubtful" if _GROUPED.fullmatch(cell) else "comma", line, cell)
        return value

    def _note(self, kind: str, line: int, cell: str) -> None:
        self._first.setdefault(kind, f"{cell[:40]!r} on line {line}")
