"""Refuses settings that are unsound together, before any data is read."""

from byzmarina.attacks import make_attack
from byzmarina.config import Config
from byzmarina.errors import UserError
from byzmarina.methods import method_class


def check_config(config: Config) -> None:
    # Imported here, because workers need only the other checks and not the compiler.
    from byzmarina.aggregators import Pipeline

    check_workers_side(config)
    Pipeline(config.aggregator).check(config.cluster.workers, config.cluster.byzantine)


def check_workers_side(config: Config) -> None:
    method_class(config.method.name).check(config)
    make_attack(config.attack, config.cluster.workers, config.cluster.byzantine)
    if config.compressor.name == "none" and config.compressor.bits:
        raise UserError("compressor.bits needs compressor.name = 'quantize', 'rand-k' or 'top-k'")
    logistic = config.task.name == "logistic"
    if config.method.sampling == "importance" and not logistic:
        raise UserError(
            "method.sampling = 'importance' needs each sample's smoothness, "
            "which only task 'logistic' can bound"
        )
    if config.method.step_size == "theory":
        if not logistic:
            raise UserError(
                "method.step_size = 'theory' needs smoothness constants, "
                "which only task 'logistic' can bound; use 'auto' or a number"
            )
        if config.method.name not in ("byz-vr-marina", "byz-page"):
            raise UserError(
                "method.step_size = 'theory' is the step of Byz-VR-MARINA's theorem, which does "
                f"not cover {config.method.name!r}; use 'auto' or a number"
            )
