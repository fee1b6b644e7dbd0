"""How long the server waits for a slot once a quorum has answered.

Each slot has an account of seconds. A round pays in `cluster.grace` times the quorum's latency,
and waiting for the slot draws it down. It holds at most `cluster.patience`, and starts full. So a
hiccup or a slow first round is forgiven, while a slot that is always just in time can add no more
to the whole run than `patience` plus `grace` times what the quorum itself took.
"""

from byzmarina.config import ClusterConfig

RECONNECT_SECONDS = 2.0


class Patience:
    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._account = [cluster.patience] * cluster.workers
        self.waited_for = [True] * cluster.workers

    def allowance(self, slot: int, latency: float, *, connected: bool, subscriber: bool) -> float:
        """Seconds from the quorum, or for a subscriber from the feed, to the slot's deadline."""
        earned = self._account[slot] + self._cluster.grace * latency
        # An attacker that searches may be slow, and dropping it would flatter the defence.
        limit = self._cluster.round_timeout
        allowed = limit if subscriber else min(earned, limit)
        return allowed if connected else min(allowed, RECONNECT_SECONDS)

    def charge(self, slot: int, latency: float, waited: float) -> None:
        balance = self._account[slot] + self._cluster.grace * latency - waited
        self._account[slot] = min(max(balance, 0.0), self._cluster.patience)

    def was_in_time(self, response: float, latency: float, *, subscriber: bool) -> bool:
        """Whether an answer that nobody waited for would have met the round's own grace."""
        limit = self._cluster.round_timeout
        return response <= latency + (
            limit if subscriber else min(self._cluster.grace * latency, limit)
        )
