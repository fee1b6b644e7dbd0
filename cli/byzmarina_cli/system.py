"""Sets Linux's scheduler and allocator to suit a process that works in rounds."""

import ctypes
import os
import platform
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    if sys.platform != "linux":
        return
    # Where parties share cores, one that is woken would otherwise push aside the one that woke it,
    # which then resumes with cold caches. The share of the CPU stays the same.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if platform.libc_ver()[0] == "glibc":
        # Every round frees and takes the same buffers. By default they would go back to the
        # kernel, and be faulted in again page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
