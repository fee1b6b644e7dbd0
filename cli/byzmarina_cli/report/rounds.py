"""Reads rounds.jsonl in one pass and in bounded memory, however long the run was."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from byzmarina.errors import UserError

Record = dict[str, Any]
MAX_EVENTS = 50


class _Thinned:
    """At most `limit` evenly spaced lines of a stream, with its first and last."""

    def __init__(self, path: Path, limit: int) -> None:
        self.path, self.limit = path, max(limit, 3)
        self.kept: list[tuple[int, bytes]] = []
        self.last: tuple[int, bytes] | None = None
        self.seen, self.stride = 0, 1

    def add(self, line: tuple[int, bytes]) -> None:
        self.last = line
        if self.seen % self.stride == 0:
            self.kept.append(line)
            if len(self.kept) >= self.limit:
                del self.kept[1::2]
                self.stride *= 2
        self.seen += 1

    def records(self) -> list[Record]:
        tail = [self.last] if self.last and self.last is not self.kept[-1] else []
        return [_parse(self.path, *line) for line in self.kept + tail]


def read_evaluations(path: Path, limit: int) -> list[Record]:
    """The evaluation rounds. Only the lines that are kept get parsed."""
    thinned = _Thinned(path, limit)
    for line in _lines(path):
        if b'"objective"' in line[1] or b'"accuracy"' in line[1]:
            thinned.add(line)
    return thinned.records()


def read_rounds(path: Path, limit: int) -> tuple[list[Record], list[Record]]:
    """A sample of all rounds, and the first few rounds in which something happened."""
    thinned = _Thinned(path, limit)
    eventful: list[Record] = []
    for line in _lines(path):
        thinned.add(line)
        if len(eventful) < MAX_EVENTS and b'"events"' in line[1]:
            eventful.append(_parse(path, *line))
    return thinned.records(), eventful


def ordinary(records: list[Record]) -> list[bool]:
    """Which records are not the occasional rounds of full gradients.

    Workers with the same data agree exactly in those, which says nothing about the other rounds.
    """
    flags = [not record.get("full") for record in records]
    return flags if any(flags) else [True] * len(records)


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb", buffering=2**20) as file:
            for number, line in enumerate(file, 1):
                # A run that is still going, or was killed, may have written half of its last line.
                if not line.isspace() and (line.endswith(b"\n") or _is_whole(line)):
                    yield number, line
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def _is_whole(line: bytes) -> bool:
    try:
        orjson.loads(line)
    except orjson.JSONDecodeError:
        return False
    return True


def _parse(path: Path, number: int, line: bytes) -> Record:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise UserError(f"{path}, line {number}, is damaged: {error.msg}") from error
    if not (isinstance(record, dict) and isinstance(record.get("round"), int)):
        raise UserError(f"{path}, line {number}, is not the record of a round")
    return record
