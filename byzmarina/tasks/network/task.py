"""A network with its data, as the server and the workers use it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from byzmarina.arrays import Floats, Indices
from byzmarina.config import Config
from byzmarina.data.partition import Partition
from byzmarina.errors import UserError
from byzmarina.randomness import derive
from byzmarina.tasks.base import Evaluation, Task
from byzmarina.tasks.device import describe_device, resolve_device
from byzmarina.tasks.network import saving
from byzmarina.tasks.network.backdoor import Backdoor
from byzmarina.tasks.network.batches import Values, target_key, targets_of
from byzmarina.tasks.network.blame import Blame
from byzmarina.tasks.network.evaluation import Change, Measurement, penalty_value
from byzmarina.tasks.network.flat import FlatModel
from byzmarina.tasks.network.identity import model_digest, model_line
from byzmarina.tasks.network.metrics import Gathered, Metrics
from byzmarina.tasks.network.network import Network
from byzmarina.tasks.network.objective import NetworkObjective
from byzmarina.tasks.network.offsets import label_offsets
from byzmarina.tasks.network.pretrained import export_pretrained
from byzmarina.tasks.network.randomness import EXCLUSIVE, seed_everywhere
from byzmarina.tasks.network.shares import SampledShare, Share, StreamedShare, measured_samples
from byzmarina.tasks.network.sources import Source
from byzmarina.tasks.network.streams import StreamSource
from byzmarina.tasks.network.targets import flip_for
from byzmarina.tasks.spec import TorchTask

LARGE_MODEL = 1 << 22
"""Above this many parameters, memory matters more than the time that saving it costs."""

_TARGET_BINS = 10
_TARGETS_SEEN = 256
_SKEWED = ("dirichlet", "by-label")


@dataclass(frozen=True)
class Data:
    """Where a network's samples come from."""

    train: Source | Callable[[int], Source]
    """Shared, or made for each slot in private."""
    test: Callable[[], Source | None]
    description: dict[str, str] = field(default_factory=dict)
    export: Callable[[Path], None] | None = None
    """Writes into a folder how the model's inputs are made from a raw file."""


class NetworkTask(Task):
    """`build` makes the model and `data_of` finds its data; both run under the run's seed."""

    def __init__(
        self,
        config: Config,
        build: Callable[[], TorchTask],
        data_of: Callable[[TorchTask], Data],
        blame: Blame,
        *,
        seeded: bool,
    ) -> None:
        torch.set_num_threads(config.threads)
        self._config, self._build, self._blame = config, build, blame
        spec = self._call(build)
        with blame:
            self._network = Network(spec, config.task, blame, seeded=seeded)
            self._flat, self._metrics = self._network.flat, Metrics(spec.metrics)
            self._initial: Floats | None = self._flat.vector()
        self._classes = spec.classes
        self._baseline: tuple[float | None, float | None] = None, None
        collate = spec.collate_fn or getattr(spec.train, "collate_fn", None)
        self._tokenizer = getattr(collate, "tokenizer", None)
        is_base = self._flat.has_base
        self._saves_frozen = not is_base if spec.save_frozen is None else spec.save_frozen
        self._data = self._call(lambda: data_of(spec))
        train = self._data.train
        self.has_training_data = isinstance(train, Source)
        if isinstance(train, Source):
            if isinstance(train, StreamSource) and config.task.partition in _SKEWED:
                raise UserError(
                    f"task.partition = {config.task.partition!r} cannot split an iterable or a "
                    "batch sampler by label; use 'iid', or give each slot its own data"
                )
            self._partition = Partition(config, train.size, lambda: self._labels_to_split(train))
            # A model that does not fit its data fails here, before any process is started.
            self._network.try_on(train)
        self.dimension, self.buffer_size = self._flat.dimension, self._network.buffers.size
        self.dtype = np.dtype(config.task.dtype)

    def initial(self) -> Floats:
        if self._initial is None:
            spec = self._call(self._build)
            return FlatModel(spec.model, spec.loss, self._flat.dtype).vector()
        if self.dimension <= LARGE_MODEL:
            return self._initial.copy()
        # A large vector is given away, and built again if it is asked for twice.
        vector, self._initial = self._initial, None
        return vector

    def objective(self, slot: int, *, flip_labels: bool = False) -> NetworkObjective:
        return self._objective(slot, self._flip if flip_labels else None)

    def poisoned(self, slot: int) -> NetworkObjective:
        attack, network = self._config.attack, self._network
        return self._objective(slot, lambda source: Backdoor(attack, network, source).poison)

    def evaluate(self, x: Floats, buffers: Floats | None) -> Evaluation:
        network, train, test = self._network, self._data.train, self._test
        value = gradient_norm = found = None
        gathered, metrics = Gathered(), {}
        keep = gathered.add if self._metrics.need_outputs else None
        if not (test or isinstance(train, Source)):
            return Evaluation()
        with self._evaluating(x, buffers):
            if isinstance(train, Source):
                source, groups = train, self._measured
                found = Measurement(network, source, groups, keep=None if test else keep)
                value = found.loss + penalty_value(network.penalty, x)
                gradient_norm = found.gradient_norm() if self._needs_gradient_norm else None
            if test:
                source, groups = test, [np.arange(test.size)]
                found = Measurement(network, source, groups, keep=keep)
                metrics["test_loss"] = found.loss
            assert found is not None
            metrics |= self._metrics.compute(found.loss, self._flat.module, gathered)
            if self._config.attack.backdoor_target is not None:
                backdoor = Backdoor(self._config.attack, network, source)
                metrics["backdoor_success"] = backdoor.success(np.concatenate(groups))
        self._baseline = found.constant_accuracy, found.constant_loss
        return Evaluation(value, gradient_norm, metrics.pop("accuracy", found.accuracy), metrics)

    def evaluated_samples(self) -> int:
        own = sum(map(len, self._measured)) if self.has_training_data else 0
        return own + (self._test.size if self._test else 0)

    def shortfall(self, evaluation: Evaluation) -> str:
        (share, constant), accuracy = self._baseline, evaluation.accuracy
        loss = evaluation.metrics.get("test_loss", evaluation.objective)
        advice = "train for more rounds, try another method.step_size, or check the inputs' scale"
        if share is not None and accuracy is not None and accuracy <= share < 1:
            return (
                f"the accuracy, {accuracy:.1%}, is no better than the {share:.1%} of always "
                f"predicting the commonest class; {advice}"
            )
        if constant and loss is not None and loss >= constant:
            return (
                f"the loss, {loss:.4g}, is no better than the {constant:.4g} of always predicting "
                f"one value; {advice} and the targets'"
            )
        return ""

    def tensors(self, x: Floats, buffers: Floats | None) -> dict[str, NDArray[Any]]:
        with self._holding(x, buffers):
            return saving.saved_tensors(self._flat, x, with_frozen=self._saves_frozen)

    def vector(self, tensors: Mapping[str, NDArray[Any]]) -> tuple[Floats, Floats | None]:
        saved, buffers = (
            {name: torch.tensor(a) for name, a in tensors.items()},
            self._network.buffers,
        )
        with self._holding(None, None):
            buffers.load(saved, self._flat.device)
            x = saving.read_vector(self._flat, saved)
            return x, buffers.read() if buffers.size else None

    def export(self, folder: Path, x: Floats, buffers: Floats | None) -> None:
        with self._holding(x, buffers):
            export_pretrained(self._flat.module, self._tokenizer, folder)
        if self._data.export:
            self._data.export(folder)

    def module(self, x: Floats, buffers: Floats | None) -> torch.nn.Module:
        """The user's own module at x, in eval mode, until the task is next used."""
        with self._holding(x, buffers):
            return self._flat.module.eval()

    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return list(zip(self._flat.names, self._flat.shapes, strict=True))

    def description(self) -> dict[str, str]:
        line = model_line(self._flat.module, frozen_are_saved=self._saves_frozen)
        return self._data.description | {"model": line}

    def device_name(self) -> str:
        return describe_device(resolve_device(self._config.device))

    def fingerprint(self) -> str:
        return self._fingerprints[0]

    def model_fingerprint(self) -> str:
        return self._fingerprints[1]

    @cached_property
    def _fingerprints(self) -> tuple[str, str]:
        train = self._data.train
        data = self._call(train.fingerprint) if isinstance(train, Source) else ""
        with self._holding(None, None):
            return data, model_digest(self._flat.module)

    @cached_property
    def _test(self) -> Source | None:
        return self._call(self._data.test, stream=1)

    @cached_property
    def _measured(self) -> list[Indices]:
        slots = 1 if self._config.task.partition == "full" else self._config.honest
        shares = [self._share(slot) for slot in range(slots)]
        return self._call(lambda: measured_samples(shares, self._network.most_measured))

    @property
    def _needs_gradient_norm(self) -> bool:
        """It costs a backward pass. Runs with a non-convex penalty are compared by it."""
        return self._config.output.gradient_norm or self._config.task.nonconvex > 0

    @cached_property
    def _labels(self) -> NDArray[Any]:
        assert isinstance(self._data.train, Source)
        return self._call(self._data.train.labels)

    def _call[Result](self, function: Callable[[], Result], stream: int = 0) -> Result:
        """Runs the task's own code so that every process gets the same from it."""
        with EXCLUSIVE, self._blame:
            seed_everywhere(self._config.seed or 0, stream)
            return function()

    def _place(self) -> None:
        with EXCLUSIVE, self._blame:
            self._flat.place(resolve_device(self._config.device))

    @contextmanager
    def _holding(self, x: Floats | None, buffers: Floats | None) -> Iterator[None]:
        """The module at x with these buffers, and otherwise as the factory left it."""
        with EXCLUSIVE, self._blame:
            self._flat.use(self._flat.new_state())
            if x is not None:
                self._flat.load(x)
            if buffers is not None:
                self._network.buffers.write(buffers, self._flat.device)
            yield

    @contextmanager
    def _evaluating(self, x: Floats | None, buffers: Floats | None) -> Iterator[None]:
        self._place()
        with self._holding(x, buffers), self._flat.in_eval_mode():
            yield

    def _objective(self, slot: int, alter: Callable[[Source], Change] | None) -> NetworkObjective:
        self._place()
        share, change, offsets = self._share(slot), None, None
        if alter:
            with self._evaluating(None, None):
                change = alter(share.source)
        if self._config.method.label_offsets:
            offsets = self._offsets(share)

        def fingerprint() -> str:
            return "" if self.has_training_data else self._call(share.source.fingerprint)

        return NetworkObjective(self._network, share, fingerprint, change, offsets)

    def _share(self, slot: int) -> Share:
        train, config = self._data.train, self._config
        if isinstance(train, Source):
            source, positions, parts = train, self._partition.share(slot), config.honest
        else:
            source, positions, parts = self._call(lambda: train(slot), stream=2 + slot), None, 1
        key = b"%d" % (config.seed or 0)
        if isinstance(source, StreamSource):
            # Slots that deal out one iterable must all read it alike.
            seed = derive(key, "stream", -1 if self.has_training_data else slot)
            return StreamedShare(source, slot % parts, parts, seed)
        if source.sampler:
            return SampledShare(source, positions, source.sampler, derive(key, "sampler", slot))
        return Share(source, positions)

    def _flip(self, source: Source) -> Change:
        network = self._network
        spread = np.linspace(0, source.size - 1, min(source.size, _TARGETS_SEEN)).astype(np.intp)
        seen = targets_of(network.fetch(source, spread[:1] if source.batched else spread))
        flip = flip_for(network.probe(source)[1], seen, self._classes)

        def change(batch: Values) -> Values:
            batch[target_key(batch)] = flip(targets_of(batch))
            return batch

        return change

    def _offsets(self, share: Share) -> Floats | None:
        """None where labels are not skewed, their common frequencies are unknown, or in doubt."""
        skewed = self.has_training_data and self._config.task.partition in _SKEWED
        if not skewed or share.reader or share.samples == share.source.size:
            return None
        with self._evaluating(None, None):
            outcome = self._network.probe(share.source)[1]
        classes, labels = outcome.classes(), self._labels.reshape(-1)
        if not (classes and outcome.takes_offsets() and np.isin(labels, range(classes)).all()):
            return None
        # A data set's list of labels may differ from what it gives, as under a target_transform.
        first = np.arange(_TARGETS_SEEN) % len(labels)
        given = targets_of(self._call(lambda: self._network.fetch(share.source, first)))
        if given.ravel().tolist() != labels[first].tolist():
            return None
        labels = labels.astype(np.int64)
        offsets = label_offsets(labels[share.positions], labels, classes)
        one_score = outcome.call is not None and outcome.call.scores.numel() == outcome.samples
        return np.diff(offsets) if one_score else offsets

    def _labels_to_split(self, source: Source) -> NDArray[Any]:
        labels, partition = self._labels, self._config.task.partition
        if labels.size != source.size:
            raise UserError(
                f"task.partition = {partition!r} needs one target a sample, but each has shape "
                f"{labels.shape[1:]}; use 'iid', or give each slot its own data"
            )
        labels = labels.reshape(-1)
        if partition == "dirichlet" and labels.dtype.kind == "f" and (labels % 1).any():
            edges = np.quantile(labels, np.arange(1, _TARGET_BINS) / _TARGET_BINS)
            return np.searchsorted(edges, labels)
        return labels
