"""What every reader returns, and what the readers have in common."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any, TypeAlias

from numpy.typing import NDArray

MAX_FEATURES = 10**8

Matrix: TypeAlias = Any
"""One row a sample: a NumPy array, or a SciPy CSR array."""

_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Table:
    """One file's samples as it gives them, before the run's schema is applied."""

    features: Matrix
    """In a sparse matrix, a feature's column is its index as written, whether from 0 or from 1."""
    labels: NDArray[Any]
    columns: tuple[str, ...] | None = None
    image: tuple[int, ...] | None = None
    """(channels, height, width), if the rows are flattened images."""
    test: "Table | None" = None


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ".csv" for "Data.CSV.gz"."""
    packed = path.suffix.lower() in _OPENERS
    return (path.with_suffix("") if packed else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def open_text(path: Path) -> IO[str]:
    return TextIOWrapper(open_bytes(path), encoding="utf-8-sig")
