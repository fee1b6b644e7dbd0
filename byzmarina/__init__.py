"""Training that stays correct while some workers lie."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from byzmarina.aggregators import aggregate

__all__ = ["aggregate"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a worker or `--help` does not pay for the compiler.
    if name == "aggregate":
        globals()[name] = import_module("byzmarina.aggregators").aggregate
        return globals()[name]
    raise AttributeError(f"module 'byzmarina' has no attribute {name!r}")
