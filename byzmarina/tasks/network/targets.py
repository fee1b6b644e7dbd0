"""What a batch's targets mean: classes, yes or no, or numbers to regress on."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from byzmarina.errors import UserError


class Targets:
    def __init__(self, loss: Any, classes: int | None) -> None:
        def is_one_of(kind: type, function: object) -> bool:
            return isinstance(loss, kind) or loss is function

        self._classes = classes
        self._threshold = None
        if is_one_of(nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits):
            self._threshold = 0.0
        if is_one_of(nn.BCELoss, functional.binary_cross_entropy):
            self._threshold = 0.5
        # torch's own losses want the classes second; a user's sequence model has them last.
        second = is_one_of(nn.CrossEntropyLoss, functional.cross_entropy)
        second |= is_one_of(nn.NLLLoss, functional.nll_loss)
        self._axes = (1,) if second else (-1, 1)

    def hits(self, outputs: Any, targets: Any) -> tuple[int, int]:
        """How many predictions are right, and out of how many: none, for regression."""
        if self._threshold is not None:
            return int(((outputs > self._threshold) == (targets > 0.5)).sum()), targets.numel()
        axis = self._class_axis(outputs, targets)
        if axis is None:
            return 0, 0
        # A negative target marks padding, as in torch's `ignore_index`.
        return int((outputs.argmax(axis) == targets).sum()), int((targets >= 0).sum())

    def flipped(self, outputs: Any, targets: Any) -> Tensor:
        """Class c becomes C − 1 − c, yes becomes no, and a number its negative."""
        if isinstance(targets, Tensor):
            if self._threshold is not None:
                return 1 - targets
            if targets.is_floating_point():
                return -targets if self._classes is None else self._classes - 1 - targets
            axis = self._class_axis(outputs, targets)
            if classes := self._classes or (axis and outputs.shape[axis]):
                return torch.where(targets >= 0, classes - 1 - targets, targets)
        raise UserError(
            "label-flip needs the targets as one tensor, and TorchTask(classes=...) where the "
            "model's output does not show how many classes there are"
        )

    def _class_axis(self, outputs: Any, targets: Any) -> int | None:
        if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
            return None
        if targets.is_floating_point() or outputs.ndim != targets.ndim + 1:
            return None
        for axis in self._axes:
            if outputs.shape[axis] > 1 and outputs.select(axis, 0).shape == targets.shape:
                return axis
        return None
