"""What an attack is. Subclass `Attack` to add your own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from numpy.typing import DTypeLike, NDArray

from byzmarina.arrays import Floats, Indices
from byzmarina.config import AttackConfig
from byzmarina.errors import UserError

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
    """The aggregate if every attacker sends the nearest encodable thing to the given vector."""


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

    def __init__(self, config: AttackConfig, workers: int, byzantine: int) -> None:
        self.config = config
        self.options = config.options
        self.workers = workers
        self.byzantine = byzantine

    def craft(self, view: View) -> Floats:
        """The vector that the rule should see, of `view.size`. May be called again for a round."""
        raise UserError(f"{type(self).__name__} must define craft(self, view)")

    def state(self) -> dict[str, NDArray[Any]]:
        """What it has learned so far, for a checkpoint."""
        return {}

    def load_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Returns to what `state()` gave. An empty one starts afresh."""
