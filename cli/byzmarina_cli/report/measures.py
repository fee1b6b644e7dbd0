"""The quantities that reports show, and how they are written."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    floor: float | None = None
    """For a logarithmic scale: smaller values, which are rounding noise, are shown as this."""
    tie: float = -math.inf
    """Losses below this count as equal when a step is chosen."""
    sign: int = 1
    """1 if lower is better, -1 if higher is. A value times its sign is a loss."""

    @property
    def worst(self) -> float:
        return self.sign * math.inf

    def text(self, value: float | None) -> str:
        if value is None or not math.isfinite(value):
            return "–"
        if self.key == "accuracy":
            return f"{value:.1%}"
        if self.floor is None:
            return f"{value:.5g}"
        return f"<{self.floor:.0e}" if value < self.floor else f"{value:.1e}"


GAP = Measure("gap", "Gap f − f*", floor=1e-16, tie=1e-13)
OBJECTIVE = Measure("objective", "Objective")
GRADIENT = Measure("squared_gradient_norm", "Squared gradient norm", floor=1e-34, tie=1e-26)
ACCURACY = Measure("accuracy", "Accuracy", sign=-1)
VARIANCE = Measure("variance", "Variance of honest updates", floor=1e-34)
MEASURES = {measure.key: measure for measure in (GAP, OBJECTIVE, GRADIENT, ACCURACY, VARIANCE)}

BUDGETS = {
    "round": "Rounds",
    "gradients": "Gradient evaluations per worker",
    "bytes": "Bytes, up plus down",
    "seconds": "Seconds",
}
BYTE_LEVELS = ("payload", "message", "socket")
PHASES = ("compute", "transfer", "aggregation", "evaluation")


def scaled(value: float | None, unit: str = "") -> str:
    """1,500,000 as "1.5M", or with a unit as "1.5 MB"."""
    if value is None or not math.isfinite(value):
        return "–"
    value = float(f"{value:.3g}")
    power = min(int(math.log10(max(abs(value), 1))) // 3, 5)
    return f"{value / 1000**power:.3g}{' ' if unit else ''}{' kMGTP'[power].strip()}{unit}"
