"""Prometheus metrics, read from the run's own counters when scraped. docs/metrics.md lists them."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from byzmarina.errors import Reason
from byzmarina_server.hub import Hub

# From a tenth of a millisecond to minutes; the library's own buckets stop at 10 s.
_BUCKETS = [factor * 10.0**power for power in range(-4, 3) for factor in (1, 2.5, 5)]


class Metrics(Collector):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._latest: dict[str, Any] = {}
        self.registry = CollectorRegistry()
        self._round_seconds = self._histogram("round", "Duration of a round")
        self._aggregation_seconds = self._histogram("aggregation", "Time to aggregate and step")
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def watch(self, line: dict[str, Any]) -> None:
        self._latest = line
        self._round_seconds.observe(sum(line["time"].values()))
        self._aggregation_seconds.observe(line["time"]["aggregation"])

    def collect(self) -> Iterator[Metric]:
        lead, tally = self._hub.lead, self._hub.lead.tally
        traffic = _counter("bytes", "Bytes to and from workers", "direction", "level", "slot")
        feed = _counter("feed_bytes", "Bytes of the attackers' subscription", "level")
        for level in tally.measured:
            feed.add_metric([level], sum(tally.bytes["feed"][level]))
            for direction in ("up", "down"):
                for slot, total in enumerate(tally.bytes[direction][level]):
                    traffic.add_metric([direction, level, str(slot)], total)
        rejected = _counter("rejected", "Refused updates and calls", "reason")
        for reason in Reason:
            rejected.add_metric([reason.value], tally.rejected.get(reason.value, 0))
        phases = _counter("phase_seconds", "Where the time went", "phase")
        for phase, seconds in tally.time.items():
            phases.add_metric([phase], seconds)
        norms = GaugeMetricFamily(
            "byzmarina_update_norm", "Norm of a slot's vector", labels=["slot"]
        )
        for slot, norm in enumerate(self._latest.get("update_norms", [])):
            if norm is not None:
                norms.add_metric([str(slot)], norm)
        yield from (traffic, feed, rejected, phases, norms)

        yield CounterMetricFamily("byzmarina_rounds", "Rounds done", lead.round)
        yield CounterMetricFamily(
            "byzmarina_degraded_rounds", "Rounds without some slot", tally.degraded_rounds
        )
        for name, meaning, value in [
            ("aggregate_norm", "Norm of the aggregate", self._latest.get("aggregate_norm")),
            ("objective", "Objective at the last evaluation", lead.evaluation.objective),
            ("gradient_norm", "True gradient norm at that time", lead.evaluation.gradient_norm),
            ("accuracy", "Accuracy at the last evaluation", lead.evaluation.accuracy),
            ("live_workers", "Slots now connected", len(self._hub.connected())),
            ("training", "1 until the run ends", int(not tally.frozen)),
        ]:
            if value is not None:
                yield GaugeMetricFamily(f"byzmarina_{name}", meaning, value)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        full_name = f"byzmarina_{name}_seconds"
        return Histogram(full_name, meaning, buckets=_BUCKETS, registry=self.registry)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"byzmarina_{name}", meaning, labels=labels)
