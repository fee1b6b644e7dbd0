"""What the methods with local steps share: a worker steps by itself, and sends how far it came."""

from byzmarina.arrays import Array, State, stored_under, to_host
from byzmarina.config import Config
from byzmarina.config.local import planned_rounds
from byzmarina.errors import UserError
from byzmarina.methods.base import Method
from byzmarina.methods.call import Call
from byzmarina.methods.local import Local
from byzmarina.methods.schedule import scheduled
from byzmarina.tasks.base import Constants, Task

LEAST_OUTER_STEP = 0.15
"""A `method.step_size` below this was probably written for a method without local steps."""


class LocalMethod(Method):
    """FedAvg and DiLoCo, which differ only in their defaults: all start each round at the model.

    McMahan et al., AISTATS 2017, and Douillard et al., arXiv 2311.08105.
    """

    network_step = 1.0
    task: Task

    @classmethod
    def check(cls, config: Config) -> None:
        # Only these methods need torch on a linear task.
        from byzmarina.methods.inner import Inner

        super().check(config)
        method, local = config.method, config.local
        for key, is_set, place in [
            ("schedule", method.schedule != "constant", "local.schedule"),
            ("warmup", method.warmup, "local.warmup"),
            ("weight_decay", method.weight_decay, "local.options.weight_decay"),
        ]:
            if is_set:
                raise UserError(
                    f"with {method.name!r}, method.{key} would act on the server's outer step, "
                    f"but it belongs on the workers' own: set {place} instead"
                )
        is_short = isinstance(method.step_size, float) and method.step_size < LEAST_OUTER_STEP
        if is_short and local.step_size == "auto" and config.optimizer.name != "adamw":
            raise UserError(
                f"with {method.name!r}, method.step_size is the share of the workers' progress "
                f"that the server takes, and {method.step_size} would lose most of it; the "
                "workers' own step is local.step_size (set that too, if both are meant)"
            )
        Inner.check(local)

    def start(self, call: Call, x: Array, state: State) -> Array:
        """Where the worker's own steps begin, given the shared model."""
        return x

    def vector(self, call: Call, local: Local) -> Array:
        """The shared model less the one at which the worker's own steps end."""
        from byzmarina.methods.inner import Inner

        settings, state = self.config.local, local.state
        total = planned_rounds(self.config.rounds) * settings.steps
        first = (call.round - 1) * settings.steps + 1
        if first > total and settings.schedule in ("cosine", "linear"):
            raise UserError(
                f"the server is at round {call.round}, past this worker's rounds = "
                f"{self.config.rounds}, where local.schedule ends; give both the same rounds"
            )
        shapes = [shape for _, shape in self.task.shapes()]
        start = self.start(call, local.x, state)
        inner = Inner(settings, shapes, start, stored_under(state, "inner."))
        if settings.step_size == "auto" and "step size" not in state:
            # One who comes late must choose as the others did, from the model before training.
            is_first = call.round == 1 or self.config.start_from
            model = to_host(local.x) if is_first else self.task.initial()
            state["step size"] = inner.auto_step(model, total)
        size = state.get("step size", settings.step_size)
        for number in range(first, first + settings.steps):
            now = scheduled(size, settings.schedule, settings.warmup, number, total)
            inner.step(local.gradient(inner.x), now)
        state |= {f"inner.{name}": value for name, value in inner.state().items()}
        return local.x - inner.x

    def auto_step(self, constants: Constants, p: float) -> float:
        return self.network_step
