"""Splits the columns of a large matrix between threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from byzmarina.errors import UserError

VALUES_PER_THREAD = 2**19
"""A thread is woken only for at least this much work."""
ALIGNMENT = 64
"""Shares start at multiples of this many columns."""


def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return os.process_cpu_count() or 1


_count = _default_count()


def set_threads(count: int) -> None:
    """How many threads aggregation may use: by default OMP_NUM_THREADS, or else every core."""
    global _count
    if count < 1:
        raise UserError(f"the thread count must be at least 1, but is {count}")
    _count = count


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, thread_name_prefix="byzmarina-aggregate")


# A forked child has the pools but not their threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def shares(values: int) -> int:
    """How many threads to use on a matrix with this many values."""
    return 1 if values < 2 * VALUES_PER_THREAD else min(_count, values // VALUES_PER_THREAD)


def split(work: Callable[[int, int, int], bool], columns: int, parts: int) -> bool:
    """Runs `work(part, first, last)` on each share at once. True if it was true for all."""
    if parts == 1:
        return work(0, 0, columns)
    step = -(-columns // (parts * ALIGNMENT)) * ALIGNMENT
    spans = [(first, min(first + step, columns)) for first in range(0, columns, step)]
    pool = _pool(_count - 1)
    others = [pool.submit(work, part, *spans[part]) for part in range(1, len(spans))]
    return all([work(0, *spans[0]), *(other.result() for other in others)])
