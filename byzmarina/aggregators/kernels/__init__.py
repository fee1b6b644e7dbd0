"""Compiled loops over the columns `first` to `last` of a C-contiguous matrix.

Three habits keep them fast and their cache right:

- Inner loops count in unsigned integers, which spares numba's test for a negative index and lets
  LLVM vectorise them.
- No kernel may assume finite numbers: it reports the others, which is how input is validated.
- A kernel calls only helpers from its own file, since numba's cache watches no other.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def _jit(function: Any, fastmath: tuple[str, ...], **options: Any) -> Any:
    options |= {"fastmath": set(fastmath), "error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**options)(function)


def helper[Function: Callable[..., Any]](*fastmath: str) -> Callable[[Function], Function]:
    """Compiles a function that only kernels call. `fastmath` names the LLVM flags it allows."""
    return lambda function: _jit(function, fastmath, no_cpython_wrapper=True)


def kernel[Function: Callable[..., Any]](*fastmath: str) -> Callable[[Function], Function]:
    """Compiles a function at its first call and keeps the code on disk. It releases the GIL."""

    def decorate(function: Any) -> Any:
        compiled = _jit(function, fastmath, nogil=True)
        # Raised when no cache folder is writable. Each process then compiles for itself.
        with suppress(RuntimeError):
            compiled.enable_caching()
        return compiled

    return decorate
