"""What an attack is. Subclass `Attack` to add your own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from byzmarina.arrays import Floats, Indices
from byzmarina.config import AttackConfig
from byzmarina.errors import UserError
from byzmarina.exposure import Exposure

Kind = Literal["crafted", "blind", "negated", "relabelled", "silent", "truncated"]


@dataclass(frozen=True)
class View:
    """What the attackers know in one round."""

    round: int
    size: int
    """The length of the vector to send. It can change from round to round."""
    dtype: DTypeLike
    honest: Floats
    """The honest vectors that the rule will see: one row or more, but none for a blind attack."""
    slots: Sequence[int]
    """The slot of each of those rows."""
    coordinates: Indices | None
    """The model's coordinates that the columns stand for; None for all."""
    dimension: int
    seed: int
    """The same for all attackers in a round."""
    defence: Callable[[Floats], Floats]
    """The aggregate if the attackers send the given vector, or rows. It teaches a rule nothing."""
    attackers: Sequence[int] = ()
    """The attackers' slots."""
    model: Floats = field(default_factory=lambda: np.empty(0))
    """All `dimension` weights, which must not be changed. Copy them to keep them."""
    own: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """For an attack that sets `data`, a row for each attacker: what it would send if honest."""
    run_seed: int = 0
    """The same for all attackers in all rounds."""
    detectors: Callable[[], Exposure | None] = lambda: None
    """The defence's detectors before this round; None if it has none."""

    @property
    def columns(self) -> Indices | slice:
        """Picks this round's columns out of a vector over the whole model."""
        return slice(None) if self.coordinates is None else self.coordinates


class Attack:
    """A Byzantine strategy. A user's attack overrides `craft`."""

    kind: ClassVar[Kind] = "crafted"
    """How a slot carries it out:

    - crafted: sends `craft(view)` after seeing the honest vectors
    - blind: sends `craft(view)` without waiting for them
    - negated, relabelled: follows the protocol on the negated loss, or on flipped labels
    - silent: sends nothing
    - truncated: sends a vector of the wrong length
    """
    data: ClassVar[Literal["none", "clean", "poisoned"]] = "none"
    """What the attackers train on, to fill `View.own`."""
    rounding: ClassVar[Literal["nearest", "unbiased"]] = "nearest"
    """How its vectors are quantised. Rounding to the nearest level erases a weak push."""
    usual_strength: ClassVar[float] = 1.0
    """What `attack.strength = "auto"` stands for."""
    consults_defence: bool = True
    """Whether it calls `View.defence` or `View.detectors`. If not, no copy of the rule is kept."""

    def __init__(self, config: AttackConfig, workers: int, byzantine: int) -> None:
        self.config = config
        self.options = config.options
        self.workers = workers
        self.byzantine = byzantine
        self.strength = self.usual_strength if config.strength == "auto" else config.strength

    @property
    def has_state(self) -> bool:
        """Whether losing what `state` returns would change its vectors."""
        return type(self).state is not Attack.state

    def craft(self, view: View) -> Floats:
        """What the rule should see: one vector of `view.size` for all attackers, or a row for each.

        It may be called again for a round that the server did not finish.
        """
        raise UserError(f"{type(self).__name__} must define craft(self, view)")

    def state(self) -> dict[str, NDArray[Any]]:
        """What it has learned so far, for a checkpoint."""
        return {}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Returns to what `state()` gave. An empty one starts afresh."""


class Remembering(Attack):
    """An attack that keeps all that it learns in the dict `memory`."""

    def __init__(self, config: AttackConfig, workers: int, byzantine: int) -> None:
        super().__init__(config, workers, byzantine)
        self.memory: dict[str, NDArray[Any]] = {}

    def remembered(self, name: str, view: View) -> Floats:
        """A vector over the whole model, which starts at zero and may be changed in place."""
        if name not in self.memory:
            self.memory[name] = np.zeros(view.dimension, view.dtype)
        return self.memory[name]

    def state(self) -> dict[str, NDArray[Any]]:
        return {name: value.copy() for name, value in self.memory.items()}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.memory = {name: np.array(value) for name, value in state.items()}
