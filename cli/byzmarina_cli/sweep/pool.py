"""Keeps a few job processes busy, and replaces any that dies."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

from byzmarina_cli.report.files import text_file
from byzmarina_cli.report.runs import FAILURE

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_SECONDS_TO_SAVE = 5.0


@dataclass(frozen=True)
class Order:
    settings: str
    folder: Path
    log: Path
    engine: str


class _Job:
    def __init__(self) -> None:
        # A group of its own, so that whatever the job starts can be stopped with it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "byzmarina_cli.sweep.job"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            process_group=0,
        )
        assert self.process.stdin and self.process.stdout
        self.orders, self.answers = self.process.stdin, self.process.stdout

    def fileno(self) -> int:
        return self.answers.fileno()

    def give(self, order: Order) -> None:
        # If the process is dead already, `outcome` will say so.
        with suppress(BrokenPipeError):
            self.orders.write(json.dumps(vars(order), default=str).encode() + b"\n")
            self.orders.flush()

    def outcome(self) -> tuple[str, bool]:
        """Why the run failed, if it did, and whether this process must not be used again."""
        if wait([self.fileno()], 0) and (line := self.answers.readline()):
            answer = json.loads(line)
            return answer["failure"], answer["tainted"]
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_SAVE)
        self.close()
        code = self.process.returncode
        if code >= 0:
            return f"the run's process exited with status {code}", True
        hint = ", perhaps for lack of memory; try fewer --jobs" if -code == signal.SIGKILL else ""
        return f"the run's process died of signal {-code} ({signal.strsignal(-code)}){hint}", True

    def close(self) -> None:
        if self.answers.closed:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.answers.close()
        with suppress(BrokenPipeError):
            self.orders.close()


def train_all(
    count: int, order: Callable[[int], Order], jobs: int, done: Callable[[int], None]
) -> None:
    """Trains runs 0 to `count` - 1, and notes in its folder why any of them failed."""
    waiting = deque(range(count))
    idle: list[_Job] = []
    busy: dict[_Job, int] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                job = idle.pop() if idle else _Job()
                busy[job] = waiting.popleft()
                job.give(order(busy[job]))
            for job in _ended(list(busy), 1.0):
                failure, tainted = job.outcome()
                if tainted:
                    job.close()
                else:
                    idle.append(job)
                index = busy.pop(job)
                if failure:
                    with text_file(order(index).folder / FAILURE) as file:
                        file.write(failure + "\n")
                done(index)
    finally:
        try:
            _let_save(list(busy))
        finally:
            for job in (*busy, *idle):
                job.close()


def _ended(jobs: Sequence[_Job], timeout: float) -> list[_Job]:
    ready = wait([job.fileno() for job in jobs], timeout)
    # A forked child of a dead job keeps the pipe open, so the process is asked too.
    return [job for job in jobs if job.fileno() in ready or job.process.poll() is not None]


def _let_save(jobs: list[_Job]) -> None:
    """Asks running jobs to stop, and gives them a moment to write their checkpoints."""
    jobs = [job for job in jobs if job.process.poll() is None]
    for job in jobs:
        job.process.terminate()
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    while jobs and time.monotonic() < deadline:
        ended = _ended(jobs, 0.1)
        jobs = [job for job in jobs if job not in ended]
