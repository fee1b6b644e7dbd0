"""Runs `byzmarina` commands as forks of one process that has already loaded their libraries.

They then load torch once between them and share its memory. Their code also lies at the same
addresses, so a core that switches between them keeps its branch predictions. The launcher cannot
fork itself, since it may be a user's program with threads or a GPU, and multiprocessing's fork
server would run that program again in each child.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle

from byzmarina.errors import MachineError

PARENT = "byzmarina_cli.fork_parent"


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
                [sys.executable, "-P", "-m", PARENT, str(theirs.fileno()), *modules],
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
