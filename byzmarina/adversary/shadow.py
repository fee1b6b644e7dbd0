"""The attackers' copy of the server's defence. They see every row, so they can keep it exact."""

from copy import deepcopy

import numpy as np

from byzmarina.aggregators import Pipeline, Round
from byzmarina.aggregators.recognition import Recognition, exposure
from byzmarina.arrays import Floats, State
from byzmarina.exposure import Exposure
from byzmarina.methods import Call, Method
from byzmarina.training.feed import Feed


class Shadow:
    """Runs the run's own defence on the honest rows followed by the attackers'."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._pipeline = Pipeline(method.config.aggregator)
        self._pipeline.warm_up(method.dtype)
        self._state: State = {}
        self.remembers = self._pipeline.stateful

    def aggregate(self, call: Call, feed: Feed, rows: Floats) -> Floats:
        """What the server would make of these rows. The copy learns nothing from them."""
        if not np.isfinite(rows[len(feed.slots) :]).all():
            return np.asarray(feed.honest.mean(axis=0))
        current = self._round(call, feed)
        if self.remembers:
            return self._pipeline.preview(rows, current, self._state)
        return self._pipeline(
            rows, current.byzantine, seed=current.seed, start=feed.start, slots=current.slots
        )

    def learn(self, call: Call, feed: Feed, rows: Floats) -> None:
        """Follows the server through a round in which it got these rows."""
        current, valid = self._round(call, feed), np.asarray(np.isfinite(rows).all(axis=1))
        if not valid.all():
            rows, slots = rows[valid], np.asarray(current.slots)[valid].tolist()
            liars = max(current.byzantine - (len(valid) - len(rows)), 0)
            current = current._replace(slots=slots, byzantine=liars)
        if self._pipeline.admits(len(rows), current.byzantine, current.slots):
            self._pipeline.defend(rows, current, self._state)

    def detectors(self, call: Call) -> Exposure | None:
        """Those of `recognition`, once it has any. A slot that it has not seen has zeros."""
        recognises = isinstance(self._pipeline.rule, Recognition)
        return exposure(self._state, self._method.support(call)) if recognises else None

    def state(self) -> State:
        return deepcopy(self._state)

    def restore(self, saved: State) -> None:
        self._state = deepcopy(saved)

    def _round(self, call: Call, feed: Feed) -> Round:
        method, cluster = self._method, self._method.config.cluster
        slots = [*feed.slots, *range(method.config.honest, cluster.workers)]
        support = method.columns(call)
        return Round(
            slots, cluster.byzantine, feed.rule_seed, support, method.dimension, cluster.workers
        )
