"""What each training command does once its arguments are parsed. Each returns the exit status."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Literal

from byzmarina.config import Config, Table
from byzmarina.config.script import is_script
from byzmarina.errors import UserError, explaining_failures
from byzmarina.records import Status
from byzmarina.records.folder import CONFIG, is_run
from byzmarina.settings import load_config
from byzmarina.transport.channel import DEFAULT_HEALTH_PORT, DEFAULT_METRICS_PORT, DEFAULT_PORT
from byzmarina_cli import folders
from byzmarina_cli.allocator import keep_freed_buffers, share_one_arena
from byzmarina_cli.script import become_script
from byzmarina_cli.streams import outlive_readers
from byzmarina_cli.supervised import Launcher


def run(
    path: Path | None,
    overrides: Sequence[str],
    out: Path | None,
    engine: Literal["grpc", "inprocess"],
    resume: bool,
    more: Table | None = None,
) -> int:
    from byzmarina_cli import api

    outlive_readers()
    _log_from(logging.WARNING)
    if resume and out is None:
        raise UserError("--resume needs --out, the folder of the run to continue")
    if resume and out and path is None and is_run(out) and (out / CONFIG).exists():
        path = out / CONFIG
    with _interruptible(), explaining_failures():
        config = load_config(path, overrides, more)
        summary = api.run(config, out, engine=engine, resume=resume, quiet=False)
    return Status(summary["status"]).exit_code


@contextmanager
def _interruptible() -> Iterator[None]:
    """Gives Ctrl-C and SIGTERM the same exit status, whenever they come."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(Status.INTERRUPTED.exit_code) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def party(supervisor: int | None) -> Iterator[Launcher | None]:
    """Sets up a server's or a worker's process. Under a launcher, errors go to that alone."""
    outlive_readers()
    keep_freed_buffers()
    _log_from(logging.INFO if supervisor is None else logging.WARNING)
    with (
        _interruptible(),
        nullcontext() if supervisor is None else Launcher(supervisor) as launcher,
        explaining_failures(),
    ):
        yield launcher


def _log_from(level: int) -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("byzmarina", "byzmarina_server", "byzmarina_worker"):
        logging.getLogger(package).setLevel(level)


def local_config(
    path: Path | None, overrides: Sequence[str], threads: int | None, device: str | None
) -> Config:
    local = {"threads": threads, "device": device}
    return load_config(path, [*overrides, *(f"{k}={v}" for k, v in local.items() if v)])


def server(
    config: Config,
    out: Path,
    credentials: Path,
    host: str,
    series: bool,
    resume: bool,
    launcher: Launcher | None,
) -> int:
    from byzmarina_server.serve import Site, serve

    share_one_arena()
    if launcher:
        summary = serve(config, Site(out, credentials, host, resume, supervised=True), launcher)
        return Status(summary["status"]).exit_code

    from byzmarina_cli.display import LogLines

    cluster = config.cluster
    ports = {
        "port": cluster.port or DEFAULT_PORT,
        "metrics_port": cluster.metrics_port or DEFAULT_METRICS_PORT,
        "health_port": cluster.health_port or DEFAULT_HEALTH_PORT,
    }
    config = config.model_copy(update={"cluster": cluster.model_copy(update=ports)})
    out = folders.current_in_series(out, config) if series else out
    summary = serve(config, Site(out, credentials, host), LogLines(config, out))
    return Status(summary["status"]).exit_code


def client(
    config: Config,
    slots: range,
    attacker: bool,
    server: str,
    credentials: Path,
    state: Path | None,
    launcher: Launcher | None,
) -> int:
    from byzmarina_attacker.client import Attacker
    from byzmarina_worker.work import Place, check_slots, work
    from byzmarina_worker.worker import Worker

    check_slots(config, slots, attackers=attacker)
    place = Place(launcher.server_address if launcher else lambda: server, credentials, state)
    if is_script(config.task.name) and not attacker:
        if len(slots) > 1:
            raise UserError("a script serves one slot; leave --slots out")
        become_script(config, slots.start, place.server(), credentials, state, launcher is not None)
    ended = work(config, slots, place, Attacker if attacker else Worker)
    if not launcher:
        print(ended, file=sys.stderr)
    return ended.status.exit_code
