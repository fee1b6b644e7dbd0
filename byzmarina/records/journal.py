"""The fields of rounds.jsonl that describe the vectors and the model."""

from typing import Any

from byzmarina.rounds.center import Spread
from byzmarina.tasks.base import Evaluation


def spread_fields(spread: Spread, workers: int) -> dict[str, Any]:
    def by_slot(values: list[float]) -> list[float | None]:
        return list(map(dict(zip(spread.slots, values, strict=True)).get, range(workers)))

    return {
        "aggregate_norm": spread.aggregate_norm,
        "update_norms": by_slot(spread.norms),
        "distances": by_slot(spread.distances),
        "variance": spread.variance,
    }


def evaluation_fields(evaluation: Evaluation, estimated: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        name: None if value is None else float(value) for name, value in vars(evaluation).items()
    }
    return fields | {"estimated": True} if estimated else fields
