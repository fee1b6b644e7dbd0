"""A process that trains one run after another, so that imports and data are loaded once.

It reads a JSON order a line from its standard input and answers each with a line. Both streams
are first moved aside, so that nothing a user's code prints or reads can disturb them.
"""

import fcntl
import json
import os
import shutil
import signal
import sys
import tomllib
import traceback
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, TextIO

from byzmarina.errors import UserError
from byzmarina.records.folder import CHECKPOINTS
from byzmarina.settings import build_config
from byzmarina_cli.report.runs import FAILURE, FINISHED, Run


def main() -> None:
    orders: SimpleQueue[str] = SimpleQueue()
    Thread(target=_listen, args=(os.fdopen(os.dup(0)), orders), daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        answer = {"failure": "", "tainted": False}
        try:
            _train(**json.loads(orders.get()))
        except UserError as error:
            answer["failure"] = str(error)
        except Exception as error:
            traceback.print_exc()
            answer = {"failure": f"{type(error).__name__}: {error}", "tainted": True}
        sys.stdout.flush()
        print(json.dumps(answer), file=answers, flush=True)


def _listen(source: TextIO, orders: SimpleQueue[str]) -> None:
    for line in source:
        orders.put(line)
    # The sweep is gone, perhaps killed outright, and nothing that it started may outlive it.
    os.killpg(os.getpid(), signal.SIGKILL)


def _train(settings: str, folder: Any, log: str, engine: Any) -> None:
    folder = Path(folder)
    with Path(log).open("a") as output:
        # Another sweep in the same folder may have been asked for this run too.
        fcntl.flock(output, fcntl.LOCK_EX)
        try:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            if Run(folder).status not in FINISHED:
                _start_or_resume(settings, folder, engine)
        finally:
            fcntl.flock(output, fcntl.LOCK_UN)


def _start_or_resume(settings: str, folder: Path, engine: Any) -> None:
    from byzmarina_cli.api import run

    config = build_config(tomllib.loads(settings))
    if any(folder.glob(f"{CHECKPOINTS}/*")):
        (folder / FAILURE).unlink(missing_ok=True)
        try:
            run(config, folder, engine=engine, resume=True)
            return
        except UserError as error:
            print(f"Starting again, since resuming failed: {error}")
    if folder.exists():
        shutil.rmtree(folder)
    run(config, folder, engine=engine)


if __name__ == "__main__":
    main()
