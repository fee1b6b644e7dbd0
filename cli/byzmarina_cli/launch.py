"""Starts a cluster on loopback, one process a party, and leaves none of them behind."""

import json
import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from byzmarina.config import Config
from byzmarina.config.plugins import search_in
from byzmarina.config.script import is_script
from byzmarina.config.task import is_network
from byzmarina.errors import MachineError, Stalled, UserError
from byzmarina.process.signals import on_stop_signals
from byzmarina.process.threads import thread_variables, wait_for_turns
from byzmarina.records import Status
from byzmarina.records.folder import CHECKPOINTS, read_summary
from byzmarina.records.members import Members
from byzmarina.settings import to_toml
from byzmarina.training.observer import Observer
from byzmarina_cli.credentials import issue
from byzmarina_cli.display import warn
from byzmarina_cli.forks import Child, Forks
from byzmarina_cli.script import script_command
from byzmarina_cli.supervised import GO_ON, STOP

MAX_PROCESSES = 128
STOP_SECONDS = 120.0
"""How long a server may take to save after being told to stop."""


def launch(config: Config, out: Path, resume: bool, observer: Observer) -> dict[str, Any]:
    cluster = _Cluster(config, out, observer)
    with on_stop_signals(cluster.interrupt), closing(cluster):
        cluster.start(resume)
        return cluster.supervise()


def _modules(config: Config) -> list[str]:
    """What each child would load, but for the user's own code, which may start a GPU."""
    parties = ["byzmarina_server.serve", "byzmarina_worker.work", "byzmarina_attacker.client"]
    if is_script(config.task.name):
        return parties
    task = "network.factory" if is_network({"name": config.task.name}) else "logistic.task"
    return [*parties, "byzmarina_cli.processes", f"byzmarina.tasks.{task}"]


def _groups(config: Config, slots: list[int]) -> list[tuple[str, range]]:
    """Each client process's role and slots."""
    groups: list[tuple[str, range]] = []
    for slot in slots:
        role = "attacker" if slot in config.attackers else "worker"
        last_role, last = groups[-1] if groups else ("", range(0))
        size = (
            1
            if is_script(config.task.name) and role == "worker"
            else config.cluster.slots_per_process
        )
        if (last_role, last.stop) == (role, slot) and len(last) < size:
            groups[-1] = role, range(last.start, slot + 1)
        else:
            groups.append((role, range(slot, slot + 1)))
    if len(groups) > MAX_PROCESSES:
        raise UserError(
            f"{len(slots)} slots would take {len(groups)} processes, and the limit on one machine "
            f"is {MAX_PROCESSES}; raise cluster.slots_per_process, or use --engine inprocess"
        )
    return groups


class _Cluster:
    def __init__(self, config: Config, out: Path, observer: Observer) -> None:
        self._config = config
        self._out = out
        self._observer = observer
        self._ending = ExitStack()
        self._private = Path(self._ending.enter_context(TemporaryDirectory(prefix="byzmarina-")))
        self._reader, self._writer = os.pipe()
        self._ending.callback(os.close, self._reader)
        self._ending.callback(os.close, self._writer)
        self._clients: dict[Child, tuple[str, range]] = {}
        self._has_scripts = is_script(config.task.name)
        self._lost_slots = 0
        self._training = False
        self._error: UserError | None = None
        self._address = ""
        self._finished: dict[str, Any] | None = None
        self._interruptions = 0
        self._stop_deadline: float | None = None

    def start(self, resume: bool) -> None:
        config = self._config
        members = Members.of(config, self._out if resume else self._private).following(config, 0)
        groups = _groups(config, members.slots)
        search_in(config.code)
        if self._has_scripts:
            script_command(config)
        (self._private / "config.toml").write_text(to_toml(config), encoding="utf-8")
        issue(self._private, len(members.standings), [], tls=config.cluster.tls)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("BYZMARINA_")}
        # Whatever the caller can import, such as a model beside its script, the children can too.
        own = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        environment = inherited | own | thread_variables(config.threads)
        self._forks = self._ending.enter_context(
            closing(Forks(_modules(config), environment, self._writer))
        )
        self._server = self._spawn(
            "server", "server", f"--out={self._out}", "--resume" if resume else "--no-resume"
        )
        for role, slots in groups:
            self._start_client(role, slots)

    def interrupt(self) -> None:
        self._interruptions += 1

    def supervise(self) -> dict[str, Any]:
        for kind, *details in self._news():
            if kind == "listening":
                self._observer.listening(*details)
                self._observer.operable(details[0], self._private / "operator")
                self._address = details[0]
                for child in self._clients:
                    child.tell(self._address.encode())
            elif kind == "began":
                self._training = True
                self._observer.began(*details)
            elif kind == "progress":
                self._observer.progress(*details)
            elif kind == "evaluated":
                self._server.tell(STOP if self._observer.evaluated(*details) else GO_ON)
            elif kind == "finished":
                self._finish(*details)
            else:
                self._take_error(*details)
        if self._finished and (self._training or not self._error):
            self._outlast_scripts()
            return self._finished
        if self._error:
            raise self._error
        advice = "; --resume continues from its last checkpoint" * self._training
        raise MachineError(f"the server {_fate(self._server)}{advice}")

    def _outlast_scripts(self) -> None:
        """They may have a model to test or to save after their last step."""
        is_complete = self._finished and self._finished["status"] == Status.COMPLETED
        while self._has_scripts and is_complete and not self._interruptions:
            scripts = [child for child, (role, _) in self._clients.items() if role == "worker"]
            if not scripts:
                return
            self._forks.poll(0.05)
            if scripts[0].returncode is not None:
                self._mourn(scripts[0])

    def _take_error(self, message: str, exit_code: int) -> None:
        """The first is the cause. During training it may be one worker's, and the run goes on."""
        if self._error and not self._training:
            return
        kinds = {kind.exit_code: kind for kind in (UserError, MachineError, Stalled)}
        self._error = kinds[exit_code](message)

    def _news(self) -> Iterator[list[Any]]:
        """What the children say, until the server has exited and all of it is read."""
        unread = b""
        while True:
            # Deaths are noted before the pipe is read, so that a child's last words come first.
            self._forks.poll()
            server_is_gone = self._server.returncode is not None
            dead = [child for child in self._clients if child.returncode is not None]
            wait = 0 if server_is_gone or dead else 0.02
            while select.select([self._reader], [], [], wait)[0]:
                *lines, unread = (unread + os.read(self._reader, 1 << 16)).split(b"\n")
                yield from map(json.loads, lines)
                wait = 0
            if server_is_gone:
                return
            for child in dead:
                self._mourn(child)
            self._stop_if_asked()

    def _mourn(self, child: Child) -> None:
        role, slots = self._clients.pop(child)
        scripted = self._has_scripts and role == "worker"
        death = f"the {'script' if scripted else role} in slot {slots.start} {_fate(child)}"
        # These are how a worker reports the run's own ending. A script's statuses are its own.
        orderly = (0,) if scripted else (0, 3, 4, Status.DISMISSED.exit_code)
        if scripted and not (self._training or child.returncode):
            unused = UserError(f"{death} without making a byzmarina.DistributedOptimizer")
            self._error = self._error or unused
        if scripted and self._finished and child.returncode:
            warn(death)
        if child.returncode in orderly or self._finished or self._interruptions:
            return
        if child.returncode == Status.INTERRUPTED.exit_code and self._training and not scripted:
            warn(f"the {role} in slot {slots.start} was stopped, and is started again")
            self._start_client(role, slots).tell(self._address.encode())
            return
        if not self._training:
            # The kernel kills a process for want of memory, which another try may have.
            kind = MachineError if (child.returncode or 0) < 0 else UserError
            self._error = self._error or kind(f"{death} during start-up")
            return
        warn(f"{death}: {self._error}" if self._error else death)
        self._error = None
        self._lost_slots += len(slots)
        if self._lost_slots > self._config.cluster.byzantine:
            self._server.send_signal(signal.SIGUSR1)

    def _stop_if_asked(self) -> None:
        if not (self._interruptions or (self._error and not self._training)):
            return
        if self._stop_deadline is None:
            self._stop_deadline = monotonic() + STOP_SECONDS
            self._server.send_signal(signal.SIGTERM)
        elif self._interruptions > 2 or monotonic() > self._stop_deadline:
            self._server.send_signal(signal.SIGKILL)

    def _finish(self, status: str) -> None:
        summary = read_summary(self._out)
        # A run that was interrupted before it began has written nothing.
        if summary and summary["status"] == status and (self._training or not self._error):
            self._finished = summary
            self._observer.finished(summary)

    def _start_client(self, role: str, slots: range) -> Child:
        own = f"--state={self._out / CHECKPOINTS}", f"--slot={slots.start}", f"--slots={len(slots)}"
        child = self._spawn(role, "slot-{slot}", *own)
        self._clients[child] = role, slots
        return child

    def _spawn(self, role: str, credentials: str, *options: str) -> Child:
        child = self._forks.start(
            [
                role,
                str(self._private / "config.toml"),
                f"--credentials={self._private / credentials}",
                f"--supervisor={self._writer}",
                *options,
            ]
        )
        wait_for_turns(child.pid)
        return child

    def close(self) -> None:
        self._ending.close()


def _fate(child: Child) -> str:
    if child.returncode and child.returncode < 0:
        return f"was killed by {signal.Signals(-child.returncode).name}"
    return f"exited with status {child.returncode}"
