"""Ties a run's folder to everything that decides its result."""

import hashlib
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from byzmarina.config import Config
from byzmarina.results.labels import DATA_KEYS
from byzmarina.settings import BUILT_IN_DATA, as_stored, flatten, to_table
from byzmarina.tasks import is_linear
from byzmarina_cli.sweep.first_defaults import FIRST_KEYS

_IMPORT_PATH = re.compile(r"([A-Za-z_][\w.]*):\w+")
_NO_EFFECT = ("seed", "code", "output.report", "output.tensorboard")


class Digests:
    """Files count by their contents, so a sweep may move, and each is read only once."""

    def __init__(self, engine: str, first_defaults: bool) -> None:
        # The names of stored folders depend on this version, so it does not follow the package's.
        self._context = engine, "0.1.0"
        self._first_defaults = first_defaults
        self._contents: dict[Path, str] = {}
        # A setting added since then changes nothing at its schema's default, and is left out.
        first = {f"{t}.{key}".lstrip(".") for t, keys in FIRST_KEYS.items() for key in keys.split()}
        self._added = {k: v for k, v in flatten(to_table(as_stored({}))).items() if k not in first}

    def of_settings(self, config: Config) -> str:
        settings = flatten(to_table(config)) | {"attack.count": config.attack.count}
        facts = {
            k: v for k, v in settings.items() if k not in _NO_EFFECT and v != self._added.get(k)
        }
        if config.output.gradient_norm and (self._first_defaults or is_linear(config)):
            # Those runs have the norm without asking.
            del facts["output.gradient_norm"]
        for key, paths in _data_files(config).items():
            if paths:
                facts[key] = [self._content(path) for path in paths]
        # Version 0.1 overlooked the source of a factory that was named as "file.py:name".
        suffix = "" if self._first_defaults else ".py"
        sources = [self._content(path) for path in _sources(list(facts.values()), suffix)]
        return _hash(self._context, sorted(facts.items()), sources)

    def _content(self, path: Path) -> str:
        if path not in self._contents:
            files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
            self._contents[path] = _hash(path.suffix, [_file_hash(file) for file in files])
        return self._contents[path]


def run_digest(settings_digest: str, seed: int) -> str:
    return _hash(settings_digest, seed)[:12]


def _data_files(config: Config) -> dict[str, list[Path]]:
    """The paths that the honest slots and the server read, by key."""
    task = config.task
    private = task.worker_data or []
    if isinstance(private, str):
        private = [private.replace("{slot}", str(slot)) for slot in range(config.honest)]
    named: tuple[Sequence[str | None], ...] = (
        [task.data],
        [task.test_data],
        private,
        [config.start_from],
    )
    return {
        key: [Path(name) for name in names if name and name not in BUILT_IN_DATA]
        for key, names in zip([*DATA_KEYS, "start_from"], named, strict=True)
    }


def _sources(values: list[Any], suffix: str) -> list[Path]:
    """The files of the modules that import paths among `values` name."""
    found = []
    for value in values:
        if isinstance(value, list):
            found += _sources(value, suffix)
        elif isinstance(value, str) and (match := _IMPORT_PATH.fullmatch(value)):
            try:
                module = find_spec(match[1].removesuffix(suffix))
            except ImportError, ValueError:
                continue
            if module and module.origin:
                found.append(Path(module.origin))
    return found


def _file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        # It matters only to the runs that need it, and they say so.
        return "unreadable"


def _hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
