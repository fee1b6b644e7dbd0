"""`aggregate`: takes the vectors as the user has them, and returns the same kind."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, Literal

import numpy as np

from byzmarina.aggregators.host import HostRows
from byzmarina.aggregators.pipeline import Pipeline
from byzmarina.aggregators.rows import NotFinite, Rows
from byzmarina.arrays import Array, beside, namespace
from byzmarina.config import AggregatorConfig
from byzmarina.errors import UserError
from byzmarina.settings import validate

_NATIVE = (np.dtype(np.float32), np.dtype(np.float64))
_KEYS = ("name", "pre", "bucket_size", "iterations", "tau", "clip_norm", "trusted")


def aggregate(
    vectors: Array,
    rule: str = "median",
    byzantine: int | None = None,
    pre: Sequence[str] = (),
    *,
    bucket_size: int | Literal["auto"] = "auto",
    iterations: int | None = None,
    tau: float | Literal["auto"] = "auto",
    clip_norm: float | None = None,
    trusted: int | None = None,
    options: dict[str, Any] | None = None,
    seed: int = 0,
    start: Array = None,
) -> Array:
    """One vector from n, of which up to `byzantine` may be anything.

    `vectors` is a NumPy array, a torch tensor or a list of rows, and is left unchanged. The result
    has its kind, dtype and device; integers give float64. A row with NaN or infinity is dropped
    and counts as one of the Byzantine, of which there are by default as many as the rule
    tolerates. `seed` shuffles the buckets, and `start` is the previous aggregate, for centered
    clipping. The other keywords are the keys of a config's [aggregator] table.
    """
    plain = type(vectors) is np.ndarray and vectors.ndim == 2 and vectors.dtype in _NATIVE
    if plain and vectors.flags.carray and vectors.size:
        given = None
        rows: Rows = HostRows(vectors)
    else:
        given = _stacked(vectors)
        rows = _backend(given)
    stages = (pre,) if isinstance(pre, str) else tuple(pre or ())
    settings = (rule, stages, bucket_size, iterations, tau, clip_norm, trusted)
    try:
        if options:
            pipeline, f = _prepare(options, rows.count, byzantine, *settings)
        else:
            pipeline, f = _prepared(None, rows.count, byzantine, *settings)
    except TypeError:
        # A setting that cannot be hashed has the wrong type, and the config will name it.
        pipeline, f = _prepare(options, rows.count, byzantine, *settings)
    if type(seed) is not int:
        seed = _whole(seed, "seed")
    if start is not None:
        start = _checked_start(rows, start)

    try:
        # A lone row forms no pair, so no kernel would look at it.
        if rows.count == 1:
            raise NotFinite
        result = pipeline.run(rows, f, seed, start, None)
    except NotFinite:
        result = _without_bad_rows(pipeline, rows, f, seed, start)
    return result if given is None else _like(given, result)


def _without_bad_rows(pipeline: Pipeline, rows: Rows, f: int, seed: int, start: Array) -> Array:
    good = np.flatnonzero(rows.finite()).tolist()
    bad = rows.count - len(good)
    if bad > f:
        raise UserError(
            f"{bad} of the n = {rows.count} vectors hold NaN or infinity, "
            f"more than byzantine = {f} allows"
        )
    try:
        return pipeline.run(type(rows)(rows.data[good]), f - bad, seed, start, good)
    except NotFinite:
        raise UserError(f"one of {pipeline.config.pre} returned NaN or infinity") from None


def _prepare(options: Any, n: int, byzantine: Any, *settings: Any) -> tuple[Pipeline, int]:
    table = {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in zip(_KEYS, settings, strict=True)
    }
    table |= {"pre": list(table["pre"]), "options": options or {}}
    pipeline = Pipeline(validate(AggregatorConfig, table, ("aggregator",)))
    if byzantine is None:
        f = next((f for f in range((n - 1) // 2, 0, -1) if pipeline.rule.fewest(f) <= n), 0)
    elif (f := _whole(byzantine, "byzantine")) >= n:
        raise UserError(f"byzantine = {f} must be below the number of vectors, n = {n}")
    pipeline.check(n, f)
    return pipeline, f


_prepared = lru_cache(maxsize=256, typed=True)(_prepare)


def _whole(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise UserError(f"{name} = {value!r}: expected a whole number, 0 or more")
    return int(value)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _stacked(vectors: Any) -> Array:
    """The input as one real array or tensor, with a vector at each first index."""
    if isinstance(vectors, list | tuple) and vectors and all(map(_is_tensor, vectors)):
        try:
            vectors = sys.modules["torch"].stack([row.detach() for row in vectors])
        except RuntimeError as error:
            raise UserError(f"all vectors must have one shape and device: {error}") from error
    elif not _is_tensor(vectors):
        try:
            vectors = np.asarray(vectors)
        except (ValueError, RuntimeError, TypeError) as error:
            raise UserError(f"all vectors must have one length and kind: {error}") from error
    if isinstance(vectors, np.ndarray):
        real = vectors.dtype.kind in "fiub" and vectors.itemsize <= 8
    else:
        real = not vectors.is_complex()
    if not real:
        raise UserError(f"vectors must hold real numbers of at most 64 bits, not {vectors.dtype}")
    if vectors.ndim < 2 or 0 in vectors.shape:
        raise UserError(
            f"expected one or more vectors, as rows, but got shape {tuple(vectors.shape)}"
        )
    return vectors


def _backend(given: Array) -> Rows:
    """The input as a contiguous float32 or float64 matrix, copied only if it is not one."""
    if isinstance(given, np.ndarray):
        narrow = given.dtype.kind == "f" and given.itemsize <= 4
        matrix = np.require(given, np.float32 if narrow else np.float64, ["C", "A", "E"])
        return HostRows(matrix.reshape(len(given), -1))
    tensor = given.detach()
    if tensor.layout is not sys.modules["torch"].strided:
        tensor = tensor.to_dense()
    narrow = tensor.is_floating_point() and tensor.itemsize <= 4
    if not tensor.is_cuda:
        # Other accelerators lack float64, which the torch backend works in.
        tensor = tensor.cpu()
    tensor = tensor.float() if narrow else tensor.double()
    if tensor.is_cpu:
        return HostRows(np.ascontiguousarray(tensor.numpy(force=True)).reshape(len(given), -1))
    from byzmarina.aggregators.device import DeviceRows

    return DeviceRows(tensor.reshape(len(given), -1))


def _like(given: Array, result: Array) -> Array:
    result = result.reshape(given.shape[1:])
    if isinstance(given, np.ndarray):
        return result.astype(given.dtype, copy=False) if given.dtype.kind == "f" else result
    tensor = result if given.is_cuda else beside(given, result)
    return tensor.to(given.dtype) if given.is_floating_point() else tensor


def _checked_start(rows: Rows, start: Array) -> Array:
    if _is_tensor(start) and isinstance(rows, HostRows):
        start = (start if start.itemsize >= 4 else start.float()).numpy(force=True)
    start = rows.adopt(start).reshape(-1)
    if len(start) != rows.data.shape[1] or not namespace(start).isfinite(start).all():
        raise UserError(f"start must be a finite vector of {rows.data.shape[1]} numbers")
    return start
