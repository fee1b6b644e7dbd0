"""Binary formats: npz archives and folders of IDX files."""

import math
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
from numpy.typing import NDArray

from byzmarina.data.table import Table, open_bytes
from byzmarina.errors import UserError

_NPZ_TRAINING = [
    ("x", "y"),
    ("x_train", "y_train"),
    ("features", "labels"),
    ("data", "target"),
    ("images", "labels"),
    ("arr_0", "arr_1"),
]
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_CHANNELS = 4


def read_npz(path: Path) -> Table:
    with path.open("rb") as stream:
        if not is_zipfile(stream):
            raise UserError("this is not an npz archive; write one with numpy.savez(x=..., y=...)")
    with np.load(path, allow_pickle=False) as archive:
        names = {name.lower(): name for name in archive.files}

        def pair(features: str, labels: str) -> Table | None:
            if features not in names or labels not in names:
                return None
            try:
                arrays = archive[names[features]], archive[names[labels]]
            except ValueError as error:
                raise UserError(f"{error}; save plain arrays of numbers or text") from error
            return _table(*arrays)

        for candidate in _NPZ_TRAINING:
            if table := pair(*candidate):
                return replace(table, test=pair("x_test", "y_test"))
        raise UserError(f"expected arrays named x and y, but it holds {archive.files}")


def read_idx_folder(folder: Path) -> Table:
    def pair(*parts: str) -> Table | None:
        images, labels = (_find(folder, parts, kind) for kind in ("images", "labels"))
        if images and labels:
            return _table(_read_idx(images), _read_idx(labels))
        if alone := images or labels:
            raise UserError(f"{alone.name} lacks its file of {'labels' if images else 'images'}")
        return None

    train, test = pair("train"), pair("t10k", "test")
    if train:
        return replace(train, test=test)
    if test:
        return test
    raise UserError(
        "a folder must hold IDX files, such as train-images-idx3-ubyte and "
        "train-labels-idx1-ubyte; for other formats, name the file itself"
    )


def _find(folder: Path, parts: tuple[str, ...], kind: str) -> Path | None:
    found = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file()
        and not path.name.startswith(".")
        and any(f"{part}-{kind}" in path.name.lower().replace("_", "-") for part in parts)
    ]
    # An unpacked file may lie beside its archive, and sorts before it.
    if others := [path.name for path in found if not path.name.startswith(found[0].name)]:
        raise UserError(f"both {found[0].name} and {others[0]} hold {kind}; keep one data set")
    return found[0] if found else None


def _read_idx(path: Path) -> NDArray[Any]:
    with open_bytes(path) as stream:
        content = stream.read()
    try:
        zero, code, rank = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        dtype = np.dtype(_IDX_TYPES[code])
    except (struct.error, KeyError) as error:
        raise UserError(f"{path.name} is not an IDX file") from error
    start = 4 + 4 * rank
    if zero or len(content) - start != math.prod(shape) * dtype.itemsize:
        raise UserError(f"{path.name} is damaged or cut short: its size does not fit {shape}")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def _table(features: NDArray[Any], labels: NDArray[Any]) -> Table:
    if features.dtype.kind not in "biuf" or labels.dtype.kind not in "biufSU":
        raise UserError(
            f"features must be real numbers and labels numbers or text, "
            f"but they are {features.dtype} and {labels.dtype}"
        )
    if features.ndim == 0 or labels.shape not in [features.shape[:1], (len(features), 1)]:
        raise UserError(
            f"expected one label a sample, but the features have shape {features.shape} "
            f"and the labels {labels.shape}"
        )
    if features.ndim == 4 and features.shape[3] <= _MAX_CHANNELS < features.shape[1]:
        features = features.transpose(0, 3, 1, 2)
    image = {3: (1, *features.shape[1:]), 4: features.shape[1:]}.get(features.ndim)
    rows = features.reshape(len(features), math.prod(features.shape[1:]))
    # Bytes stay bytes only in images, where they are pixels, to be scaled a batch at a time.
    if not (rows.dtype == np.float32 or (image and rows.dtype == np.uint8)):
        rows = rows.astype(np.float64, copy=False)
    for name, values in [("feature", rows), ("label", labels)]:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            place = tuple(np.argwhere(~np.isfinite(values))[0])
            raise UserError(f"sample {place[0]} has a {name} that is not finite: {values[place]}")
    return Table(np.ascontiguousarray(rows), labels.reshape(-1), image=image)
