"""The server's counts, as Prometheus reads them."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from server_runtime.stats import Histogram
from server_runtime.transports.tcp import Connections


def _histogram(name: str, text: str, histogram: Histogram, divisor: float = 1) -> Metric:
    bounds = [*(str(bound / divisor) for bound in histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"fewbytes_{name}", text, buckets, histogram.total / divisor)


class _ServerCollector(Collector):
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def collect(self) -> Iterator[Metric]:
        batcher = self._connections.batcher
        stats, failed_loads = batcher.stats, batcher.catalog.failed_loads
        yield CounterMetricFamily("fewbytes_requests", "Packets, refused or not", stats.requests)
        refusals = CounterMetricFamily("fewbytes_refusals", "Packets refused", labels=["cause"])
        for status, count in stats.refusals.items():
            refusals.add_metric([status.name.lower()], count)
        yield refusals
        yield _histogram("batch_samples", "Samples in a batch", stats.batch_samples)
        yield _histogram("latency_seconds", "From a packet to its reply", stats.latency_ns, 1e9)
        samples, unknown, values, clipped = (
            CounterMetricFamily(f"fewbytes_{name}", text, labels=["profile", "tag"])
            for name, text in [
                ("samples", "Samples classified"),
                ("unknown_samples", "Samples that are none of the classes"),
                ("values", "Values in those samples"),
                ("clipped_values", "Values at either end of their range"),
            ]
        )
        for (name, tag), counts in stats.profiles.items():
            counts.count()
            labels = [name, f"{tag:06x}"]
            samples.add_metric(labels, counts.samples)
            unknown.add_metric(labels, counts.unknown)
            values.add_metric(labels, counts.samples * counts.profile.d)
            clipped.add_metric(labels, counts.clipped)
        yield from (samples, unknown, values, clipped)
        classes = GaugeMetricFamily("fewbytes_classes", "In service", labels=["tag", "classifier"])
        for tag, route in batcher.catalog.routes.items():
            classes.add_metric([tag.hex(), route.model.classifier_id], len(route.model.classes))
        yield classes
        yield CounterMetricFamily("fewbytes_failed_loads", "Exports not loaded", failed_loads)
        yield GaugeMetricFamily("fewbytes_profiles", "In service", len(batcher.catalog.routes))
        yield GaugeMetricFamily("fewbytes_connections", "Over TCP", len(self._connections.open))
        yield GaugeMetricFamily("fewbytes_queued_bytes", "In the batcher", batcher.queued_bytes)


def metrics_registry(connections: Connections) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(connections))
    ProcessCollector(registry=registry)
    return registry
