"""Saves a script's optimizer with its slot's checkpoints, and gives it back after a restart."""

from io import BytesIO

import numpy as np
import torch

from byzmarina.arrays import State, storable
from byzmarina.methods import Method
from byzmarina.training.participant import Honest
from byzmarina_worker.script_model import ScriptSide


class Scripted(Honest):
    """An honest worker whose state includes that of the user's optimizer."""

    def __init__(
        self, method: Method, side: ScriptSide, slot: int, optimizer: torch.optim.Optimizer
    ) -> None:
        super().__init__(method, side, slot, side)
        self._side, self._optimizer = side, optimizer
        side.reuses_vectors = not method.stateful
        self._has_joined = False

    @property
    def has_state(self) -> bool:
        return True

    def state(self) -> State:
        file = BytesIO()
        torch.save(self._optimizer.state_dict()["state"], file)
        own = {"optimizer": np.frombuffer(file.getbuffer(), np.uint8)}
        own |= {} if self._side.last_move is None else {"last move": self._side.last_move}
        return super().state() | storable(own, "")

    def restore(self, saved: State) -> None:
        """A running script cannot go back, and one that has loaded a state of its own keeps it."""
        super().restore(saved)
        optimizer, is_new = self._optimizer, not self._has_joined
        self._has_joined = True
        has_stepped = any(each.get("step", 1) for each in optimizer.state.values())
        if is_new and "optimizer" in saved and not has_stepped:
            state = torch.load(BytesIO(saved["optimizer"]), "cpu", weights_only=True)
            # The groups stay as they are, since the script's own scheduler sets their steps.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            if "last move" in saved:
                self._side.last_move = self.place(saved["last move"].copy())
