"""A run's folder, which one process at a time may write."""

import fcntl
import json
import os
from collections.abc import Callable
from io import FileIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from byzmarina.config import Config
from byzmarina.errors import MachineError, UserError, writing_to
from byzmarina.records import Status
from byzmarina.records.atomic import write_atomically
from byzmarina.settings import to_toml

CONFIG, ROUNDS, SUMMARY = "config.toml", "rounds.jsonl", "summary.json"
MODEL, REPORT, CHECKPOINTS = "model.safetensors", "report.html", "checkpoints"
EXPORT, BEST, TENSORBOARD, MEMBERS = "model", "best", "tensorboard", "members.json"

_READABLE = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
_LOCK = ".byzmarina.lock"
_MARK = ".byzmarina"
"""Stands in each folder of models that a run made."""


def holds_run(path: Path) -> bool:
    """Whether there is anything under a name that a run would write."""
    return bool(_taken_names(path))


def is_run(path: Path) -> bool:
    """Whether a run made what stands under those names. Its log is the first thing it makes."""
    if "format" in (read_summary(path) or {}) or any(
        path.glob(f"{CHECKPOINTS}/round-*.safetensors")
    ):
        return True
    try:
        with (path / ROUNDS).open("rb") as log:
            return b'{"round":'.startswith(log.read(9))
    except OSError:
        return False


def read_summary(path: Path) -> dict[str, Any] | None:
    try:
        summary: dict[str, Any] = json.loads((path / SUMMARY).read_bytes())
        Status(summary["status"])
    except OSError, ValueError, KeyError, TypeError:
        return None
    return summary


def _taken_names(path: Path) -> list[str]:
    names = CONFIG, ROUNDS, SUMMARY, MODEL, REPORT, CHECKPOINTS, EXPORT, BEST, MEMBERS
    return [name for name in names if os.path.lexists(path / name)]


class RunFolder:
    """Holds the folder's lock. It writes nothing before `begin`, so a false start leaves no run."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path
        self._log: FileIO | None = None
        with writing_to(path):
            self._made = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            self._lock = _locked(path / _LOCK)
        if objection := self._objection(resume):
            self.close()
            raise UserError(objection)

    @property
    def has_begun(self) -> bool:
        return self._log is not None

    def logged_bytes(self) -> int:
        log = self.path / ROUNDS
        return log.stat().st_size if log.exists() else 0

    def begin(self, config: Config, log_length: int) -> None:
        """Cuts the log back to the checkpoint's length, so that every round stands in it once."""
        with writing_to(self.path):
            self._log = FileIO(self.path / ROUNDS, "a")
            (self.path / SUMMARY).unlink(missing_ok=True)
            self._log.truncate(min(log_length, self.logged_bytes()))
        self.write_config(config)

    def append(self, line: dict[str, Any]) -> None:
        assert self._log
        text = orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        with writing_to(self.path):
            while text:
                text = text[self._log.write(text) :]

    def sync_log(self) -> None:
        assert self._log
        with writing_to(self.path):
            os.fsync(self._log.fileno())

    def write_config(self, config: Config) -> None:
        self._write(CONFIG, to_toml(config).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(SUMMARY, orjson.dumps(summary, option=_READABLE))

    def write_members(self, members: dict[str, Any]) -> None:
        with writing_to(self.path):
            # The operator may act before the first round, and the log marks the folder as a run's.
            (self.path / ROUNDS).touch()
        self._write(MEMBERS, orjson.dumps(members, option=_READABLE))

    def write_model(self, tensors: bytes, export: Callable[[Path], None], within: str = "") -> None:
        """`export` fills a folder. Files that the user has added to an earlier one stay."""
        if within:
            self._make(self.path / within)
        self._write(Path(within, MODEL), tensors)
        with writing_to(self.path), TemporaryDirectory(prefix=".model-", dir=self.path) as draft:
            export(Path(draft))
            for file in sorted(filter(Path.is_file, Path(draft).rglob("*"))):
                target = self.path / within / EXPORT / file.relative_to(draft)
                self._make(self.path / within / EXPORT)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)

    def close(self) -> None:
        if self._log:
            self._log.close()
        (self.path / _LOCK).unlink(missing_ok=True)
        os.close(self._lock)
        if self._made and not any(self.path.iterdir()):
            self.path.rmdir()

    def _objection(self, resume: bool) -> str | None:
        taken, ours = _taken_names(self.path), is_run(self.path)
        if ours and not resume:
            return (
                f"{self.path} already holds a run, which is never overwritten; "
                "choose another --out, or continue the run with --resume"
            )
        if ours:
            unmarked = (
                n for n in (EXPORT, BEST) if n in taken and not (self.path / n / _MARK).exists()
            )
            taken = [name for name in unmarked if any((self.path / name).glob("*"))]
        if taken:
            return (
                f"{self.path} already holds {', '.join(taken)}, which no run made and a run would "
                "overwrite; choose another --out, or move that away"
            )
        return None

    def _make(self, folder: Path) -> None:
        with writing_to(folder):
            folder.mkdir(exist_ok=True)
            (folder / _MARK).touch()

    def _write(self, name: str | Path, content: bytes) -> None:
        with writing_to(self.path / name):
            write_atomically(self.path / name, content)


def _locked(path: Path) -> int:
    """A lock on a file, since on NFS that of a directory does not reach other machines."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise MachineError(
            f"another run is writing to {path.parent}; wait for it, or choose another --out"
        ) from None
    if os.fstat(descriptor).st_nlink:
        return descriptor
    # Its last holder deleted the file between our opening and our locking it.
    os.close(descriptor)
    return _locked(path)
