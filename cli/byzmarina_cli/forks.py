"""Runs `byzmarina` commands as forks of one process that has already loaded their libraries.

They then load torch once between them and share its memory. Their code also lies at the same
addresses, so a core that switches between them keeps its branch predictions. The launcher cannot
fork itself, since it may be a user's program with threads or a GPU, and multiprocessing's fork
server would run that program again in each child.
"""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle

from setproctitle import setproctitle

from byzmarina.errors import MachineError

POLL_SECONDS = 0.02


class Child:
    """One command. `returncode` is as in `subprocess`, once `Forks.poll` has heard of it."""

    def __init__(self, pid: int, standard_input: int) -> None:
        self.pid, self.standard_input = pid, standard_input
        self.returncode: int | None = None

    def tell(self, text: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(self.standard_input, text)

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Forks:
    """The launcher's handle on the parent of its children, which inherit the descriptor `kept`."""

    def __init__(self, modules: Sequence[str], environment: Mapping[str, str], kept: int) -> None:
        self._connection, theirs = Pipe()
        self._children: dict[int, Child] = {}
        # Ctrl-C reaches the whole process group. Children are born deaf to it, so that the
        # launcher can stop them in order.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            self._parent = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), kept],
                env=environment,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def start(self, arguments: Sequence[str]) -> Child:
        theirs, ours = os.pipe()
        with suppress(ConnectionError):  # Listening tells why.
            self._connection.send(arguments)
            send_handle(self._connection, theirs, self._parent.pid)
        os.close(theirs)
        while (pid := self._hear()) is None:
            pass
        self._children[pid] = Child(pid, ours)
        return self._children[pid]

    def poll(self, seconds: float = 0.0) -> None:
        """Notes which children have ended, waiting that long for the first."""
        while self._connection.poll(seconds):
            self._hear()
            seconds = 0.0

    def close(self) -> None:
        for child in self._children.values():
            child.send_signal(signal.SIGKILL)
            os.close(child.standard_input)
        self._connection.close()
        self._parent.wait()

    def _hear(self) -> int | None:
        """The number of a new child, or None if the news is of one that has ended."""
        try:
            pid, returncode = self._connection.recv()
        except EOFError, ConnectionError:
            raise MachineError("the parent of the server and the workers has died") from None
        if returncode is None:
            return int(pid)
        self._children[pid].returncode = returncode
        return None


def _fork_on_request(launcher: Connection) -> list[str]:
    """Returns only in a child, with its arguments."""
    living: set[int] = set()
    with suppress(EOFError, ConnectionError):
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


def _become_a_child() -> None:
    descriptor, *modules = sys.argv[1:]
    # Elsewhere, the system's own libraries do not survive a fork.
    for name in modules if sys.platform == "linux" else []:
        import_module(name)
    # Or each child's collector would write to, and so copy, the pages of all those objects.
    gc.freeze()
    with Connection(int(descriptor)) as launcher:
        sys.argv[1:] = _fork_on_request(launcher)
    setproctitle(" ".join(["byzmarina", *sys.argv[1:]]))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    # Python reseeds its own generator after a fork, and a network's task seeds torch's.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()


if __name__ == "__main__":
    from byzmarina_cli.main import main

    _become_a_child()
    main()
