"""Models with their data: logistic regression, two small networks, or the user's own."""

from byzmarina.config import Config
from byzmarina.errors import UserError, suggestion
from byzmarina.tasks.base import Task
from byzmarina.tasks.spec import TorchTask

__all__ = ["Task", "TorchTask", "make_task"]

_NETWORKS = ("mlp", "cnn")


def make_task(config: Config) -> Task:
    """The task that `config.task` describes. Only networks import torch."""
    name = config.task.name
    if name == "logistic":
        from byzmarina.tasks.logistic.task import LogisticTask

        return LogisticTask(config)
    if name in _NETWORKS:
        from byzmarina.tasks.network.built_in import built_in_task

        return built_in_task(config)
    if ":" in name:
        from byzmarina.tasks.network.factory import user_task

        return user_task(config)
    raise UserError(
        f"task.name: unknown name {name!r}; {suggestion(name, ['logistic', *_NETWORKS])} "
        "(your own model is named as 'module:factory')"
    )
