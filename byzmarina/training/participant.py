"""The worker's half of a round."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from byzmarina.arrays import Array, Floats, State, storable, stored_under
from byzmarina.compressors import Payload
from byzmarina.errors import UserError
from byzmarina.methods import Call, Kind, Local, Method
from byzmarina.randomness import derive, generator, make_secret
from byzmarina.settings.tuning import server_knows_constants
from byzmarina.tasks.base import Constants, Objective, Task
from byzmarina.training.batches import Batches
from byzmarina.training.feed import Feed
from byzmarina.training.replica import Replica
from byzmarina.training.reports import write_report


class Participant(ABC):
    """Whoever fills a slot. Both engines drive it through these methods alone."""

    repeats = 0
    """How many batch gradients its last answer took beyond those that the method counts."""

    def __init__(self, method: Method, task: Task, slot: int) -> None:
        self.method = method
        self.task = task
        self.slot = slot
        self.secret = make_secret(method.config.seed, f"slot {slot}")

    @property
    def has_state(self) -> bool:
        """Whether losing what `state` returns would change its vectors."""
        return False

    def place(self, vector: Floats) -> Array:
        return vector

    def constants(self) -> Constants:
        return Constants(np.nan)

    @abstractmethod
    def answer(self, call: Call, replica: Replica, feed: Feed | None = None) -> Payload | None:
        """The reply to a training or report call; None stays silent."""

    def settle(self, accepted_round: int) -> None:  # noqa: B027
        """Keeps the effects of the last answer if it was for this round, else undoes them."""

    def adopt_mirror(self, mirror: Floats) -> None:  # noqa: B027
        """Takes over the server's copy of this slot's vector."""

    def adopt_buffers(self, buffers: Floats) -> None:  # noqa: B027
        """Takes over those of the saved model that the run starts from."""

    def state(self) -> State:
        """Host arrays, for a checkpoint. It may be asked while an answer is being computed."""
        return {"secret": np.frombuffer(self.secret, np.uint8)}

    def restore(self, saved: State) -> None:
        """Goes back to what `state` returned, or starts afresh if that is empty."""
        if "secret" in saved:
            self.secret = saved["secret"].tobytes()


class _Memory(NamedTuple):
    """All that a worker keeps, as its answer to one round left it."""

    round: int
    state: State
    buffers: Floats
    position: int | None
    """How far it has read, in data that comes in an order of its own."""

    def arrays(self, prefix: str) -> State:
        own = {"accepted round": np.array([self.round]), "buffers": self.buffers}
        own |= {} if self.position is None else {"position": np.array([self.position])}
        return storable(own, prefix) | storable(self.state, f"{prefix}method.")


class Honest(Participant):
    """Follows the method. An answer changes its memory only once the server has accepted it."""

    def __init__(self, method: Method, task: Task, slot: int, objective: Objective) -> None:
        super().__init__(method, task, slot)
        self._objective = objective
        self._batches = Batches(method.config.method, objective, method.dtype)
        self._fingerprint = objective.fingerprint().encode()
        self._first = self._kept = _Memory(0, {}, objective.buffers(), objective.position())
        self._pending: _Memory | None = None
        self._sent: tuple[Call, Payload] | None = None
        self._mirror: Array = None
        if (mirror := method.estimator.first_mirror()) is not None:
            self.adopt_mirror(mirror)

    @property
    def has_state(self) -> bool:
        return self.method.stateful or self.task.buffer_size > 0 or self._first.position is not None

    def place(self, vector: Floats) -> Array:
        return self._objective.place(vector)

    def constants(self) -> Constants:
        known = server_knows_constants(self.task)
        return super().constants() if known else self._objective.constants()

    def answer(self, call: Call, replica: Replica, feed: Feed | None = None) -> Payload | None:
        if call.kind == Kind.REPORT:
            return self._report(replica)
        method, seed = self.method, derive(self.secret, "samples", call.round)
        rng = generator(seed)
        local = Local(
            self._objective,
            replica.x,
            replica.vectors.get("previous"),
            self._mirror,
            dict(self._kept.state),
            self._kept.round != call.round - 1,
            *self._batches.draw(rng),
            method.config.method.gradient_clip,
            lambda number: self._batches.draw(generator(seed, number))[0],
        )
        payload = method.payload(call, method.uplink(call, self.slot), local, rng)
        buffers = self._objective.buffers() if self.task.buffer_size else self._kept.buffers
        self._sent = call, payload
        self._pending = _Memory(call.round, local.state, buffers, self._objective.position())
        self.repeats = local.repeats
        return payload

    def settle(self, accepted_round: int) -> None:
        if self._pending is None:
            return
        accepted = self._pending.round == accepted_round
        if accepted:
            self._kept = self._pending
        if accepted and self._sent:
            call, payload = self._sent
            self._mirror = self.method.estimator.mirror_after(
                call, self.slot, payload, self._mirror
            )
        elif accepted:
            self._return_to_kept()
        elif self.task.buffer_size:
            self._objective.load_buffers(self._kept.buffers)
        self._pending = self._sent = None

    def adopt_mirror(self, mirror: Floats) -> None:
        self._mirror = self.place(mirror)

    def adopt_buffers(self, buffers: Floats) -> None:
        self._kept = self._kept._replace(buffers=buffers)
        self._objective.load_buffers(buffers)

    def state(self) -> State:
        # Read in this order, since `settle` may be at work on another thread.
        pending = memory.arrays("pending.") if (memory := self._pending) else {}
        data = {"data": np.frombuffer(self._fingerprint, np.uint8)}
        return super().state() | data | pending | self._kept.arrays("")

    def restore(self, saved: State) -> None:
        if "data" in saved and saved["data"].tobytes() != self._fingerprint:
            raise UserError(
                f"cannot resume: the private data of slot {self.slot} (task.worker_data, or the "
                "factory's) is not what the run began with; restore it, or delete this slot's "
                "checkpoints to go on with the new data"
            )
        super().restore(saved)
        self._kept = self._memory_in(saved) or self._first
        self._pending, self._sent = self._memory_in(stored_under(saved, "pending.")), None
        self._return_to_kept()

    def _return_to_kept(self) -> None:
        self._objective.load_buffers(self._kept.buffers)
        if self._kept.position != self._objective.position():
            self._objective.seek(self._kept.position or 0)

    def _memory_in(self, saved: State) -> _Memory | None:
        if "accepted round" not in saved:
            return None
        state = stored_under(saved, "method.")
        placed = {name: self.place(v) if v.ndim else v.item() for name, v in state.items()}
        position = int(saved["position"][0]) if "position" in saved else self._first.position
        return _Memory(int(saved["accepted round"][0]), placed, saved["buffers"], position)

    def _report(self, replica: Replica) -> Payload:
        loss, accuracy = 0.0, np.nan
        if not self.task.has_training_data:
            loss, accuracy = self._objective.measure(replica.x)
        return write_report(loss, accuracy, self._objective.buffers())
