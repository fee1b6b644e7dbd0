"""All the data of a run, as one process sees it."""

import logging
import math
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from byzmarina.config import Config, TaskConfig
from byzmarina.data import fitting
from byzmarina.data.conversion import labelled_sheet, training_samples
from byzmarina.data.files import is_npz, named_as_csv
from byzmarina.data.labels import Classes
from byzmarina.data.read import held_out, read_source, reading, stamp
from byzmarina.data.samples import Samples
from byzmarina.data.schema import Schema
from byzmarina.data.sheet import Sheet
from byzmarina.data.spelling import show
from byzmarina.data.table import Table
from byzmarina.errors import UserError
from byzmarina.settings import BUILT_IN_DATA

_LEAST_LIMIT = 10.0
_TRAINING_SETTINGS = {
    "partition",
    "alpha",
    "l2",
    "prior",
    "nonconvex",
    "dtype",
    "hidden",
    "options",
}


class Corpus:
    """Shared training data or private files, and perhaps test data, all under one schema."""

    def __init__(self, task: TaskConfig, agreed: Any = None) -> None:
        self._task = task
        self._results: dict[Hashable, Any] = {}
        self._bundled_test: Samples | None = None
        self.train: Samples | None = None
        if task.data is not None:
            with reading("task.data", task.data):
                self._load_shared(read_source(task.data, task))
            # A bad test file is better reported now than at the first evaluation.
            _ = self.test
        elif agreed is not None:
            self.schema = Schema.from_json(agreed)
        elif task.encode and needs_survey(task):
            raise UserError("private tables need the sites' agreement; see tasks.make_survey")
        elif task.test_data is not None and _follows_test_data(task):
            with reading("task.test_data", task.test_data):
                self.schema = fitting.from_file(held_out(read_source(task.test_data, task)), task)
        else:
            self.schema = fitting.from_settings(task)

    @cached_property
    def test(self) -> Samples | None:
        """Read on first use, so that workers with private files need not have it."""
        task = self._task
        if task.test_data is None:
            return self._bundled_test
        with reading("task.test_data", task.test_data):
            found = held_out(read_source(task.test_data, task, self.schema.expected_names))
            return training_samples(found, self.schema, task, drop_unseen=task.features is None)

    def private(self, slot: int) -> Samples:
        """Reads the slot's own file."""
        task, schema, source = self._task, self.schema, private_file(self._task, slot)
        if source is None:
            raise UserError(f"task.worker_data lists no file for slot {slot}")
        with reading("task.worker_data", source):
            found = read_source(source, task, schema.expected_names)
            if isinstance(schema.target, Classes) and needs_survey(task) and task.labels is None:
                found = self._of_agreed_classes(found, schema.target, source)
            samples = training_samples(found, schema, task)
        if schema.columns and schema.columns.encoded:
            # No cell of n lies over √n deviations from their own mean. But the agreed figures
            # ignore the wildest site, whose outliers would then act as one more attacker.
            samples.clip(max(math.sqrt(len(samples)), _LEAST_LIMIT))
        return samples

    def remember[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keeps a small result for as long as this data is cached, as between a sweep's runs."""
        if key not in self._results:
            self._results[key] = compute()
        result: Result = self._results[key]
        return result

    def fingerprint(self) -> str:
        return "" if self.train is None else self.remember("fingerprint", self.train.fingerprint)

    def _load_shared(self, found: Table | Sheet) -> None:
        self.schema = fitting.from_file(found, self._task)
        self.train = training_samples(found, self.schema, self._task)
        if lacking := len(found) - len(self.train):
            note = f"{lacking:,} of {len(found):,} have no label and are left out"
            self.schema = self.schema.noting("rows", note)
        if isinstance(target := self.schema.target, Classes):
            lone = np.flatnonzero(np.bincount(self.train.targets) == 1)
            if 0 < len(lone) < len(self.train) / 50:
                note = f"one row each has {show(target.labels[c] for c in lone)}; is that a typo?"
                self.schema = self.schema.noting("rare", note)
        if isinstance(found, Table) and found.test:
            self._bundled_test = training_samples(found.test, self.schema, self._task)

    def _of_agreed_classes(self, found: Table | Sheet, classes: Classes, source: str) -> Sheet:
        """A label that too few sites hold cannot be told from a lie, and must not stop the run."""
        sheet, label = labelled_sheet(found, self.schema)
        if (known := classes.knows(label)).any() and not known.all():
            logging.getLogger(__name__).warning(
                "%s: %d rows are left out, since too few other sites hold their labels; "
                "to train on them, list them in task.labels beside %s",
                *(source, (~known).sum(), show(classes.labels)),
            )
            return sheet.only(known)
        return sheet


def private_file(task: TaskConfig, slot: int) -> str | None:
    files = task.worker_data or []
    if isinstance(files, str):
        return files.replace("{slot}", str(slot))
    return files[slot] if slot < len(files) else None


def needs_survey(task: TaskConfig) -> bool:
    """Whether the private files are tables, on whose schema the sites must agree."""
    if (first := private_file(task, 0)) is None:
        return False
    if task.encode:
        return not is_npz(Path(first))
    if not named_as_csv(Path(first)):
        return False
    # Otherwise the test file gives the schema, or a user's own model may read the files itself.
    return not _follows_test_data(task) or (task.test_data is None and ":" not in task.name)


def _follows_test_data(task: TaskConfig) -> bool:
    return task.features is None or task.labels is None


_last_loaded: dict[str, Corpus] = {}


def load_corpus(config: Config, agreed: Any = None) -> Corpus:
    """The run's data. The last one loaded is reused while its files and settings are unchanged."""
    task = config.task
    check_sources(config)
    identity: list[object] = [task.model_dump(exclude=_TRAINING_SETTINGS)]
    for key, source in [("task.data", task.data), ("task.test_data", task.test_data)]:
        if source is not None and task.data is not None:
            with reading(key, source):
                identity.append(stamp(source))
    if task.data is None:
        return Corpus(task, agreed)
    if repr(identity) not in _last_loaded:
        _last_loaded.clear()
        _last_loaded[repr(identity)] = Corpus(task)
    return _last_loaded[repr(identity)]


def check_sources(config: Config) -> None:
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
