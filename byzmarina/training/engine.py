"""What the loop needs from whatever carries its calls to the slots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from byzmarina.records.members import Change
from byzmarina.tasks.base import Constants
from byzmarina.training.cohort import Cohort
from byzmarina.training.exchange import Exchange
from byzmarina.training.replica import Replica, Step


class Engine(ABC):
    """Carries calls and steps: over gRPC, or within one process."""

    name: str
    watches_rounds = False
    """Whether `watch` wants every round's line, even those that the log leaves out."""

    @abstractmethod
    def constants(self) -> Iterable[Constants]:
        """What the slots say of their data."""

    @abstractmethod
    def has_state(self, slot: int) -> bool:
        """Whether a checkpoint is incomplete without the slot's own."""

    @abstractmethod
    async def collect(self, exchange: Exchange) -> None:
        """Fills the exchange until it can close, or the run is stopped."""

    @abstractmethod
    def publish(self, step: Step, replica: Replica, cohort: Cohort) -> None:
        """Passes a step on to the slots. `replica` is where it leads."""

    @abstractmethod
    async def change(self, change: Change, by: str) -> None:
        """Changes the members durably, or raises a `UserError`."""

    async def ask(self, open_exchange: Callable[[], Exchange]) -> Exchange:
        """Collects an exchange, and opens it anew whenever the members change meanwhile."""
        while True:
            await self.collect(exchange := open_exchange())
            if not exchange.is_abandoned:
                return exchange

    async def compute[Result](self, work: Callable[[], Result], brief: bool = False) -> Result:
        """Does the server's own work. `brief` work takes less time than handing it over would."""
        return work()

    def count_bytes(self, slots: Iterable[int] | None = None) -> None:  # noqa: B027
        """Brings the tally's bytes up to date, for these slots or for all."""

    def logged(self) -> Iterable[Mapping[str, float]]:
        """For each slot, the latest values that its own loop has logged."""
        return ()

    def start_at(self, replica: Replica) -> None:  # noqa: B027
        """Takes note of the first model, once the slots have agreed on it."""

    def watch(self, line: dict[str, Any]) -> None:  # noqa: B027
        pass
