"""Sets glibc's allocator to suit a process that works in rounds."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_buffers() -> None:
    """Every round frees and takes the same buffers. By default they would go back to the kernel,
    and be faulted in again page by page."""
    _set(_M_MMAP_THRESHOLD, 32 << 20)
    _set(_M_TRIM_THRESHOLD, 128 << 20)


def share_one_arena() -> None:
    """Any of gRPC's threads may receive an upload. With an arena each, every one of them would
    come to keep a whole round's buffers."""
    _set(_M_ARENA_MAX, 1)


def _set(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
