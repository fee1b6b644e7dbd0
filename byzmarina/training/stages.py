"""The server's half of a training round: cohort, estimator, defence and optimizer."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from byzmarina.aggregators import Pipeline, Round, Verdict, statistics
from byzmarina.arrays import Floats, State, take, to_host
from byzmarina.config import Config
from byzmarina.methods import Call, Kind, Method
from byzmarina.methods.estimator import Known
from byzmarina.optimizers import Estimate, optimizer_class
from byzmarina.randomness import derive
from byzmarina.records.members import Members
from byzmarina.settings.tuning import Tuning
from byzmarina.tasks.base import Task
from byzmarina.training.cohort import Roster
from byzmarina.training.exchange import Exchange, Form
from byzmarina.training.feed import Feed
from byzmarina.training.replica import Replica, Step
from byzmarina.training.weighting import by_size


class Spread(NamedTuple):
    """How a round's rows lay, for the records."""

    aggregate_norm: float
    norms: list[float]
    distances: list[float]
    variance: float


class Outcome(NamedTuple):
    """What became of a round's answers."""

    slots: list[int]
    verdict: Verdict
    spread: Spread | None
    step: Step
    replica: Replica


class Stages:
    """Turns calls into steps. Each stage keeps what it remembers in its own entry of `states`."""

    def __init__(self, method: Method, task: Task, members: Members, secret: bytes) -> None:
        self.method = method
        self.estimator = method.estimator
        self.defence = Pipeline(method.config.aggregator, _device_of_defence(method.config))
        self.roster = Roster(method.config.cluster, members, self.defence, secret)
        self.optimizer = optimizer_class(method.config.optimizer.name)(method.config, task)
        self.states: dict[str, State] = {
            "estimator": self.estimator.first_state(),
            "defence": {},
            "direction": {},
            "optimizer": {},
        }
        self._secret = secret
        cluster = method.config.cluster
        self._is_safe = cluster.participation < 1 and cluster.sampling == "safe"
        self._dense = self.estimator.needs_whole_vectors(self.defence.commutes_with_translation)

    def mirror(self, slot: int) -> Floats | None:
        return self.estimator.mirror(slot, self.states["estimator"])

    def open(self, replica: Replica, p: float, ask_everyone: bool) -> Exchange:
        method, number = self.method, replica.round + 1
        call = Call(number, Kind.TRAIN, *method.draw(self._secret, number, p), self._dense)
        offset = partial(
            self.estimator.offset, call, state=self.states["estimator"], shared=replica.vectors
        )
        if not self.estimator.spans_model:
            common = offset(0)
            offset = partial(lambda slot: common)
        form = Form(method.width(call), method.dtype, partial(method.uplink, call), offset)
        # Nothing bounds the first rows or whole gradients, so they need an honest majority.
        ask_everyone |= self._is_safe and (number == 1 or method.is_full(call))
        cohort = self.roster.everyone if ask_everyone else self.roster.draw(number)
        return Exchange(call, form, cohort, self.roster.admits)

    def feeds(self, exchange: Exchange, attackers: Sequence[int]) -> dict[int, Feed]:
        """For each attacker, all that the server knows of this round."""
        call, (slots, rows) = exchange.call, exchange.peek(but=self.method.config.attackers)
        start = self.states["defence"].get("start")
        if start is not None:
            start = to_host(take(start, self.method.support(call)))
        seed = self._seed("rule", call)
        return {
            slot: Feed(slots, rows, exchange.form.offset(slot), start, seed) for slot in attackers
        }

    def close(self, exchange: Exchange, replica: Replica, tuning: Tuning, measure: bool) -> Outcome:
        """Takes the step that the answers call for, or raises `Overflow`."""
        call, method, states = exchange.call, self.method, self.states
        f, (slots, rows) = exchange.byzantine, exchange.close()
        members, is_sample = self.roster.members, exchange.cohort.is_sample
        if self._is_safe:
            known = Known(call, states["estimator"], replica.vectors, tuning.smoothness)
            self.estimator.bound(slots, rows, is_sample, known)
        seed, count = self._seed("rule", call), len(members.standings)
        current = Round(slots, f, seed, method.columns(call), method.dimension, count)
        if is_sample and self._is_safe:
            current = current._replace(among_all=members.byzantine)
        verdict = self.defence.defend(rows, current, states["defence"])
        if members.sizes:
            verdict = by_size(rows, verdict, np.array([members.sizes[slot] for slot in slots]), f)
        self.estimator.accept(slots, rows, verdict.aggregate, states["estimator"])
        spread = self._spread(slots, rows, verdict.aggregate) if measure else None
        values = verdict.aggregate
        gain = method.gain(call) * self.optimizer.stretch(rows, values)
        # Rows and aggregate may be as large as the model, and what follows needs the room.
        del rows
        verdict = verdict._replace(aggregate=np.empty(0))
        values = method.direction(call, values if gain == 1 else values * gain, states["direction"])
        estimate = Estimate(values, method.kept_at(call), method.span(call))
        direction = self.optimizer.direction(estimate, states["optimizer"])
        change = self.estimator.encode(
            call, direction, states["estimator"], replica.vectors, self._seed("rounding", call)
        )
        step = Step(call, change, tuning.step_at(call.round, method.config))
        return Outcome(slots, verdict, spread, step, replica.after(step, method, checked=True))

    def _spread(self, slots: list[int], rows: Floats, aggregate: Floats) -> Spread:
        config = self.method.config
        honest = bisect_left(slots, config.honest) if config.attack.count else len(slots)
        norms, distances, variance = statistics(rows, aggregate, honest)
        norm = float(np.sqrt(aggregate @ aggregate))
        return Spread(norm, norms.tolist(), distances.tolist(), float(variance))

    def _seed(self, purpose: str, call: Call) -> int:
        return derive(self._secret, purpose, call.round)


def _device_of_defence(config: Config) -> Any:
    """On a CPU the compiled kernels are faster than torch, so there it is None."""
    if not config.aggregate_on_device:
        return None
    from byzmarina.tasks.device import resolve_device

    device = resolve_device(config.device)
    return None if device.type == "cpu" else device
