"""All the data of a run, as one process sees it."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

from byzmarina.config import Config, TaskConfig
from byzmarina.data.read import read_table, reading, stamp
from byzmarina.data.samples import Samples
from byzmarina.data.schema import Schema
from byzmarina.errors import UserError
from byzmarina.settings import BUILT_IN_DATA

Result = TypeVar("Result")

_READER_SETTINGS = {
    *("data", "test_data", "worker_data"),
    *("label_column", "columns", "features", "labels", "normalize"),
}


class Corpus:
    """Shared training data or private files, and perhaps test data, all under one schema."""

    def __init__(self, task: TaskConfig) -> None:
        self._task = task
        self._results: dict[Hashable, Any] = {}
        self._bundled_test: Samples | None = None
        self.train: Samples | None = None
        if task.data is not None:
            with reading("task.data", task.data):
                table = read_table(task.data, task)
                self.schema = Schema.from_table(table, task)
                self.train = self.schema.apply(table)
                if table.test and len(table.test.labels):
                    self._bundled_test = self.schema.apply(table.test)
            # A bad test file is better reported now than at the first evaluation.
            _ = self.test
        elif task.test_data is not None and (task.features is None or task.labels is None):
            with reading("task.test_data", task.test_data):
                table = read_table(task.test_data, task)
                self.schema = Schema.from_table(table.test or table, task)
        else:
            self.schema = Schema.from_settings(task)

    @cached_property
    def test(self) -> Samples | None:
        """Read on first use, so that workers with private files need not have it."""
        source = self._task.test_data
        if source is None:
            return self._bundled_test
        with reading("task.test_data", source):
            table = read_table(source, self._task)
            return self.schema.apply(table.test or table, drop_unseen=self._task.features is None)

    def private(self, slot: int) -> Samples:
        """Reads the slot's own file."""
        files = self._task.worker_data or []
        if isinstance(files, list) and slot >= len(files):
            raise UserError(f"task.worker_data lists {len(files)} files, so slot {slot} has none")
        source = files[slot] if isinstance(files, list) else files.replace("{slot}", str(slot))
        with reading("task.worker_data", source):
            return self.schema.apply(read_table(source, self._task))

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keeps a small result for as long as this data is cached, as between a sweep's runs."""
        if key not in self._results:
            self._results[key] = compute()
        result: Result = self._results[key]
        return result

    def fingerprint(self) -> str:
        return "" if self.train is None else self.remember("fingerprint", self.train.fingerprint)


_last_loaded: dict[str, Corpus] = {}


def load_corpus(config: Config) -> Corpus:
    """The run's data. The last one loaded is reused while its files and settings are unchanged."""
    task = config.task
    _check_sources(config)
    identity: list[object] = [task.model_dump(include=_READER_SETTINGS)]
    for key, source in [("task.data", task.data), ("task.test_data", task.test_data)]:
        if source is not None and task.data is not None:
            with reading(key, source):
                identity.append(stamp(source))
    if task.data is None:
        return Corpus(task)
    if repr(identity) not in _last_loaded:
        _last_loaded.clear()
        _last_loaded[repr(identity)] = Corpus(task)
    return _last_loaded[repr(identity)]


def _check_sources(config: Config) -> None:
    data, files = config.task.data, config.task.worker_data
    if data is None and files is None:
        raise UserError(
            f"set task.data to a file, or to one of {', '.join(BUILT_IN_DATA)}; "
            "or set task.worker_data to one private file a worker"
        )
    if data is not None and files is not None:
        raise UserError(
            "task.data and task.worker_data are both set; keep one. "
            "Data for the server to evaluate on goes in task.test_data"
        )
    if isinstance(files, list) and not config.honest <= len(files) <= config.cluster.workers:
        raise UserError(
            f"task.worker_data lists {len(files)} files, "
            f"but cluster.workers = {config.cluster.workers}; list one a slot"
        )
