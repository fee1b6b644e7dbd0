"""Chooses the reader for a source, and names the source in whatever goes wrong."""

import csv
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from byzmarina.config import TaskConfig
from byzmarina.data.binary import read_idx_folder, read_npz
from byzmarina.data.built_in import read_built_in
from byzmarina.data.table import Table, format_suffix
from byzmarina.errors import UserError
from byzmarina.settings import BUILT_IN_DATA


@contextmanager
def reading(key: str, source: str) -> Iterator[None]:
    """Turns a failure to read or to accept `source` into a message that starts with its name."""
    where = f"{key}: {source}"
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from error
    except FileNotFoundError as error:
        raise UserError(
            f"{where}: no such file or folder. The built-in data are {', '.join(BUILT_IN_DATA)}"
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(
            f"{where}: not UTF-8 text; save it as UTF-8. The formats are LIBSVM, .csv, .npz "
            "and a folder of IDX files"
        ) from error
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, csv.Error) as error:
        raise UserError(f"{where}: {getattr(error, 'strerror', None) or error}") from error


def read_table(source: str, task: TaskConfig) -> Table:
    table = _read(source, task)
    if not len(table.labels):
        raise UserError("it holds no samples")
    return table


def stamp(source: str) -> tuple[object, ...]:
    """Changes when the files do."""
    if source in BUILT_IN_DATA:
        return ()
    path = Path(source)
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def _read(source: str, task: TaskConfig) -> Table:
    if source in BUILT_IN_DATA:
        return read_built_in(source)
    path = Path(source)
    if path.is_dir():
        return read_idx_folder(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if format_suffix(path) in (".csv", ".tsv"):
        from byzmarina.data.delimited import read_csv

        return read_csv(path, task.label_column, task.columns)
    from byzmarina.data.libsvm import read_libsvm

    return read_libsvm(path)
