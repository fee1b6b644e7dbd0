"""Turns labels into class numbers, the same way in every file of a run."""

import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from byzmarina.errors import UserError

MAX_CLASSES = 100_000

Label = float | str


def folded(text: str) -> str:
    """`text` without the differences that a reader would not count: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def canonical(value: Any) -> Label:
    """One spelling for each label: "+1" and 1.0 agree, and so do "Spam " and "spam"."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if math.isfinite(number) else folded(str(text))


def label_set(values: Iterable[Any]) -> tuple[Label, ...]:
    """The distinct labels in ascending order, which is the order of the classes."""
    distinct = {canonical(value) for value in values}
    labels = tuple(sorted(distinct, key=lambda label: (isinstance(label, str), label)))
    if len(labels) < 2:
        raise UserError(f"training needs two classes or more, but the labels are {show(labels)}")
    fractional = any(isinstance(label, float) and not label.is_integer() for label in labels)
    if len(labels) > MAX_CLASSES or (fractional and len(labels) > 2):
        raise UserError(
            f"the labels {show(labels)} are not classes, which are at most {MAX_CLASSES:,} whole "
            "numbers or words; for regression, bring your own model"
        )
    return labels


def class_numbers(values: NDArray[Any], labels: tuple[Label, ...]) -> NDArray[np.int64]:
    numbers = {label: number for number, label in enumerate(labels)}
    distinct, positions = np.unique(values, return_inverse=True)
    found = [canonical(value) for value in distinct.tolist()]
    if unknown := [label for label in found if label not in numbers]:
        raise UserError(
            f"it has labels {show(unknown)}, but the run's are {show(labels)}; "
            "relabel it, or list them all in task.labels"
        )
    return np.array([numbers[label] for label in found], dtype=np.int64)[positions]


def show(labels: Iterable[Label]) -> str:
    texts = [repr(label[:40]) if isinstance(label, str) else f"{label:.15g}" for label in labels]
    more = f", ... {len(texts):,} in all" if len(texts) > 10 else ""
    return f"[{', '.join(texts[:10])}{more}]"
