"""A user's own model, from the function that `task.name` names."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import nn

from byzmarina.config import Config
from byzmarina.config.plugins import import_object
from byzmarina.errors import UserError
from byzmarina.tasks.base import Task
from byzmarina.tasks.network.blame import Blame
from byzmarina.tasks.network.built_in import file_data_of
from byzmarina.tasks.network.loaders import is_deferred, user_source
from byzmarina.tasks.network.randomness import EXCLUSIVE, seed_everywhere
from byzmarina.tasks.network.sources import Source
from byzmarina.tasks.network.task import Data, NetworkTask
from byzmarina.tasks.spec import TorchTask


def user_task(config: Config, agreed: Any = None) -> Task:
    name = config.task.name
    factory = _import_factory(name)
    if Task in getattr(factory, "__mro__", ()):
        with Blame(name):
            return cast(Task, factory(config))
    code = getattr(inspect.unwrap(factory), "__code__", None)
    blame = Blame(name, (code.co_filename, code.co_firstlineno) if code else None)

    def build() -> TorchTask:
        return _checked(factory(config) if _wants_config(factory) else factory(), name)

    return NetworkTask(config, build, lambda spec: _data(spec, config, agreed), blame, seeded=True)


def _import_factory(name: str) -> Callable[..., Any]:
    try:
        with EXCLUSIVE:
            # Data drawn as the module loads must be equal in all processes, and a sweep loads it
            # once for all of its seeds.
            seed_everywhere(0, -1)
            factory: Callable[..., Any] = import_object(name.replace(".py:", ":"), "task.name")
    except UserError as error:
        raise Blame(name).explain(error.__cause__ or error) from error
    if not callable(factory) or isinstance(factory, nn.Module):
        raise UserError(f"task.name: {name!r} must be a function that returns a TorchTask")
    return factory


def _wants_config(factory: Callable[..., Any]) -> bool:
    signature = inspect.signature(factory, annotation_format=Format.FORWARDREF)
    first = next(iter(signature.parameters.values()), None)
    return first is not None and (first.default is first.empty or first.name == "config")


def _checked(spec: Any, name: str) -> TorchTask:
    if not isinstance(spec, TorchTask):
        raise UserError(
            f"task.name: {name!r} must return byzmarina.tasks.TorchTask(model, loss, train), "
            f"but returned a {type(spec).__name__}"
        )
    if not isinstance(spec.model, nn.Module):
        raise UserError(f"{name}: the model must be an nn.Module, but is {spec.model!r:.80}")
    if isinstance(spec.loss, type) or not (spec.loss is None or callable(spec.loss)):
        raise UserError(
            f"{name}: the loss must be a function or an instance, such as nn.CrossEntropyLoss(), "
            f"but is {spec.loss!r:.80}; to use the model's own loss, give the data as train=..."
        )
    if getattr(spec.loss, "reduction", None) == "sum":
        raise UserError(f"{name}: the loss must be a mean over the batch; drop reduction='sum'")
    if spec.chunk_size < 1:
        raise UserError(f"{name}: chunk_size must be at least 1")
    if spec.autocast not in (None, torch.bfloat16):
        raise UserError(
            f"{name}: autocast must be torch.bfloat16 or None; in float16, gradients vanish "
            "unless the loss is scaled"
        )
    return spec


def _data(spec: TorchTask, config: Config, agreed: Any) -> Data:
    def own(data: Any, role: str, again: Callable[[], Any] | None = None) -> Source:
        where = f"{config.task.name}: {role}"
        return user_source(data, spec.collate_fn, where, training=role != "test", again=again)

    def private(slot: int) -> Source:
        return own(spec.train(slot), f"train({slot})", lambda: spec.train(slot))

    def test() -> Source | None:
        again = spec.test if is_deferred(spec.test) else None
        data = again() if again else spec.test
        return None if data is None else own(data, "test", again)

    if spec.train is None:
        files = file_data_of(config, agreed)
        return files if spec.test is None else replace(files, test=test)
    if is_deferred(spec.train):
        return Data(private, test)
    return Data(own(spec.train, "train"), test)
