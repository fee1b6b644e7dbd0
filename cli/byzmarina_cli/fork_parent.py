"""The process that `Forks` starts. It loads the libraries, and each of its forks runs a command."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from setproctitle import setproctitle

POLL_SECONDS = 0.02


def _fork_on_request(descriptor: int) -> list[str]:
    """Returns only in a child, with its arguments."""
    from multiprocessing.connection import Connection
    from multiprocessing.reduction import recv_handle

    living: set[int] = set()
    with suppress(EOFError, ConnectionError), Connection(descriptor) as launcher:
        while True:
            if launcher.poll(POLL_SECONDS):
                arguments, standard_input = launcher.recv(), recv_handle(launcher)
                if not (pid := os.fork()):
                    os.dup2(standard_input, 0)
                    os.close(standard_input)
                    return list(arguments)
                os.close(standard_input)
                living.add(pid)
                launcher.send((pid, None))
            while living and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                living.discard(ended[0])
                launcher.send((ended[0], os.waitstatus_to_exitcode(ended[1])))
    # The launcher is gone, even if by kill -9, and nobody else would end its children.
    for pid in living:
        os.kill(pid, signal.SIGKILL)
    for pid in living:
        os.waitpid(pid, 0)
    os._exit(0)


def _leave(statuses: list[int]) -> None:
    """Ends a child as multiprocessing does, without Python's taking every module apart.

    That would copy all the pages which it shares with its parent, and take up to a second.
    """
    if statuses:
        # The user's code may have left a file open. The parent's objects are not listed.
        for each in [*gc.get_objects(), sys.stdout, sys.stderr]:
            if issubclass(type(each), io.IOBase):
                with suppress(OSError, ValueError):
                    each.flush()
        os._exit(statuses[0])


def _run() -> None:
    descriptor, *modules = sys.argv[1:]
    # Before anything is imported that has work to do at the exit, so that this comes last.
    atexit.register(_leave, statuses := list[int]())
    from byzmarina_cli.main import main

    # Elsewhere, the system's own libraries do not survive a fork.
    for name in modules if sys.platform == "linux" else []:
        import_module(name)
    # Or each child's collector would write to, and so copy, the pages of all those objects.
    gc.freeze()
    sys.argv[1:] = _fork_on_request(int(descriptor))
    setproctitle(" ".join(["byzmarina", *sys.argv[1:]]))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    # Python reseeds its own generator after a fork, and a network's task seeds torch's.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    try:
        main()
    except SystemExit as stop:
        if isinstance(stop.code, int):
            statuses.append(stop.code)
        raise


if __name__ == "__main__":
    _run()
