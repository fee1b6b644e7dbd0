"""The engine that carries the loop's calls over gRPC."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from byzmarina.records.members import Change
from byzmarina.tasks.base import Constants
from byzmarina.training.cohort import Cohort
from byzmarina.training.engine import Engine
from byzmarina.training.exchange import Exchange
from byzmarina.training.replica import Replica, Step
from byzmarina_server.collector import Collector
from byzmarina_server.hub import Hub
from byzmarina_server.metrics import Metrics
from byzmarina_server.operator import Operator


class Remote(Engine):
    """Does the server's own work on `thread`, so that the event loop goes on answering."""

    name = "grpc"
    watches_rounds = True

    def __init__(
        self, hub: Hub, collector: Collector, metrics: Metrics, operator: Operator, thread: Executor
    ) -> None:
        self._operator = operator
        self._hub, self._collector, self._metrics, self._thread = hub, collector, metrics, thread

    def constants(self) -> Iterable[Constants]:
        told = self._hub.joined.values()
        return (Constants(each.samples, each.smoothness, each.sample_variance) for each in told)

    def has_state(self, slot: int) -> bool:
        return self._hub.joined[slot].has_state

    async def collect(self, exchange: Exchange) -> None:
        await self._collector.collect(exchange)

    def publish(self, step: Step, replica: Replica, cohort: Cohort) -> None:
        self._hub.publish(step, replica)

    async def change(self, change: Change, by: str) -> None:
        await self._operator.change(change, by)

    async def compute[Result](self, work: Callable[[], Result], brief: bool = False) -> Result:
        return work() if brief else await asyncio.wrap_future(self._thread.submit(work))

    def count_bytes(self, slots: Iterable[int] | None = None) -> None:
        if slots is None:
            self._hub.sockets.read()
        else:
            sessions = filter(None, map(self._hub.sessions.get, slots))
            self._hub.sockets.read(peer for session in sessions for peer in session.peers)

    def logged(self) -> Iterable[Mapping[str, float]]:
        logged = self._hub.logged
        return [logged[slot] for slot in self._hub.run.roster.everyone.slots if slot in logged]

    def start_at(self, replica: Replica) -> None:
        self._hub.start_at(replica)

    def watch(self, line: dict[str, Any]) -> None:
        self._metrics.watch(line)
