"""A run's folder, which one process at a time may write."""

import fcntl
import json
import os
from io import FileIO
from pathlib import Path
from typing import Any

import orjson

from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.records import Status
from byzmarina.records.atomic import write_atomically
from byzmarina.settings import (
    AUTOMATIC_KEYS,
    build_config,
    first_difference,
    read_toml,
    shared_settings,
    to_toml,
)

CONFIG, ROUNDS, SUMMARY = "config.toml", "rounds.jsonl", "summary.json"
MODEL, REPORT, CHECKPOINTS = "model.safetensors", "report.html", "checkpoints"


def holds_run(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, ROUNDS, SUMMARY, MODEL, CHECKPOINTS))


def read_summary(path: Path) -> dict[str, Any] | None:
    try:
        summary: dict[str, Any] = json.loads((path / SUMMARY).read_bytes())
        Status(summary["status"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return summary


def final_summary(path: Path) -> dict[str, Any] | None:
    """The summary of a run that has nothing left to resume."""
    summary = read_summary(path)
    return summary if summary and Status(summary["status"]).is_final else None


def check_same_run(path: Path, config: Config) -> None:
    """Refuses other settings than the folder's, in which the automatic ones stand as numbers."""
    stored = shared_settings(build_config(read_toml(path / CONFIG), path))
    given = shared_settings(config)
    automatic = {key: stored[key] for key in AUTOMATIC_KEYS if given[key].startswith("'")}
    refuse_difference(stored, given | automatic)


def refuse_difference(stored: dict[str, str], given: dict[str, str]) -> None:
    if difference := first_difference(stored, given):
        key, old, new = difference
        raise UserError(f"cannot resume with {key} = {new}: the run has {key} = {old}")


class RunFolder:
    """Holds the folder's lock. It writes nothing before `begin`, so a false start leaves no run."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path
        self._log: FileIO | None = None
        try:
            self._made = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise UserError(f"cannot make the run's folder {path}: {error.strerror}") from error
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise UserError(f"another run is writing to {path}; choose another --out") from None
        if holds_run(path) and not resume:
            self.close()
            raise UserError(
                f"{path} already holds a run or its files, which are never overwritten; "
                "choose another --out, or continue the run with --resume"
            )

    @property
    def has_begun(self) -> bool:
        return self._log is not None

    def logged_bytes(self) -> int:
        log = self.path / ROUNDS
        return log.stat().st_size if log.exists() else 0

    def begin(self, config: Config, log_length: int) -> None:
        """Cuts the log back to the checkpoint's length, so that every round stands in it once."""
        (self.path / SUMMARY).unlink(missing_ok=True)
        self.write_config(config)
        self._log = FileIO(self.path / ROUNDS, "a")
        self._log.truncate(min(log_length, self.logged_bytes()))

    def append(self, line: dict[str, Any]) -> None:
        assert self._log
        text = orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        while text:
            text = text[self._log.write(text) :]

    def sync_log(self) -> int:
        """Returns the length of the log, all of which is then on disk."""
        assert self._log
        os.fsync(self._log.fileno())
        return self.logged_bytes()

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / CONFIG, to_toml(config).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        option = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        write_atomically(self.path / SUMMARY, orjson.dumps(summary, option=option))

    def close(self) -> None:
        if self._log:
            self._log.close()
        if self._made and not any(self.path.iterdir()):
            self.path.rmdir()
        os.close(self._lock)
