"""Refuses, before any training, settings that are unsound together or cannot fit."""

from byzmarina.attacks import make_attack
from byzmarina.config import Config
from byzmarina.config.local import LocalConfig
from byzmarina.config.plugins import search_in
from byzmarina.config.script import is_script
from byzmarina.errors import UserError
from byzmarina.methods import Base, Call, Kind, Method, method_class
from byzmarina.methods.local_method import LocalMethod
from byzmarina.optimizers import optimizer_class
from byzmarina.process.memory import memory_limit
from byzmarina.tasks import is_linear


def check_config(config: Config) -> None:
    # Imported here, because workers need only the other checks and not the compiler.
    from byzmarina.aggregators import Pipeline

    check_workers_side(config)
    cluster, defence = config.cluster, Pipeline(config.aggregator)
    defence.check(cluster.workers, cluster.byzantine)
    if cluster.expel_after and not defence.stateful:
        raise UserError(
            "cluster.expel_after needs a rule that names suspects, such as 'recognition'"
        )
    if cluster.participation < 1 and cluster.sampling == "safe" and cluster.byzantine:
        method = method_class(config.method.name)
        bounded = method.base is Base.AGGREGATE and method.variance_reduced and is_linear(config)
        if not (bounded or (method.base is Base.NOTHING and defence.stateful)):
            raise UserError(
                "with cluster.participation below 1 a sample may be mostly attackers, which "
                f"{config.method.name!r} with {config.aggregator.name!r} does not survive; use "
                "'byz-vr-marina' on a linear model, or a method for networks with 'recognition'"
            )


def check_workers_side(config: Config) -> None:
    search_in(config.code)
    method_class(config.method.name).check(config)
    make_attack(config.attack, config.cluster.workers, config.cluster.byzantine)
    if config.compressor.name == "none" and config.compressor.bits:
        raise UserError("compressor.bits needs compressor.name = 'quantize', 'rand-k' or 'top-k'")
    optimizer_class(config.optimizer.name)
    steps_locally = issubclass(method_class(config.method.name), LocalMethod)
    if is_script(config.task.name):
        if steps_locally or method_class(config.method.name).variance_reduced:
            raise UserError(
                f"{config.method.name!r} computes gradients itself, which it cannot do in a "
                "script's own loop; leave method.name out, and set local.steps for local steps"
            )
    elif not steps_locally and config.local.model_dump() != LocalConfig().model_dump():
        raise UserError(
            f"method {config.method.name!r} takes no local steps, so it would ignore [local]; set "
            "local.steps above 1 and leave method.name out, or name a method such as 'local-steps'"
        )
    if config.output.stop_after and not config.output.best:
        raise UserError("output.stop_after needs output.best, the figure that should improve")
    if config.method.sampling == "importance" and not is_linear(config):
        raise UserError(
            "method.sampling = 'importance' needs each sample's smoothness, "
            "which only task 'logistic' can bound"
        )
    if config.method.step_size == "theory":
        if not is_linear(config):
            raise UserError(
                "method.step_size = 'theory' needs smoothness constants, "
                "which only task 'logistic' can bound; use 'auto' or a number"
            )
        if config.method.name not in ("byz-vr-marina", "byz-page"):
            raise UserError(
                "method.step_size = 'theory' is the step of Byz-VR-MARINA's theorem, which does "
                f"not cover {config.method.name!r}; use 'auto' or a number"
            )


def check_fits_in_memory(method: Method, remembers_slots: bool) -> None:
    """Counts only what the server certainly holds at once, so that nothing feasible is refused."""
    workers, dimension = method.config.cluster.workers, method.dimension
    first_round = Call(1, Kind.TRAIN, *method.draw(b"", 1, 1.0))
    mirrors = dimension * (method.estimator.spans_model + remembers_slots)
    own = 2 + optimizer_class(method.config.optimizer.name).vectors_kept
    values = own * dimension + workers * (method.width(first_round) + mirrors)
    needed = values * method.dtype.itemsize
    memory = memory_limit()
    if needed > memory:
        raise UserError(
            f"{workers} slots of {dimension:,} parameters need at least {needed / 1e9:,.1f} GB on "
            f"the server, which may use {memory / 1e9:,.1f} GB; use fewer slots or a shared mask"
        )
