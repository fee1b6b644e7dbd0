"""How a process uses the cores."""

import os
import sys
from contextlib import suppress

from threadpoolctl import threadpool_limits


def thread_variables(count: int) -> dict[str, str]:
    """What libraries that are yet to be loaded read."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(count))


def limit_threads(count: int) -> None:
    """One count for every library, since it decides the order of sums and so the last bit."""
    os.environ.update(thread_variables(count))
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if aggregators := sys.modules.get("byzmarina.aggregators"):
        aggregators.set_threads(count)


def wait_for_turns(process: int) -> None:
    """Keeps a new process from interrupting another whenever a message wakes it.

    Where all parties share a few cores, those switches take a tenth of a small round.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(process, os.SCHED_BATCH, os.sched_param(0))
