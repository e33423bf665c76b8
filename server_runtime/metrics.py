"""The server's counts, as Prometheus reads them."""

from collections.abc import Iterator
from itertools import accumulate, chain

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from server_runtime.stats import Histogram, Report
from server_runtime.transports.tcp import Connections

# Each worker has its own copy of these, so they are not added up.
_ALIKE = {
    "fewbytes_failed_loads",
    "fewbytes_profiles",
    "fewbytes_classes",
    "process_start_time_seconds",
}


def _histogram(name: str, text: str, histogram: Histogram, divisor: float = 1) -> Metric:
    bounds = [*(str(bound / divisor) for bound in histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"fewbytes_{name}", text, buckets, histogram.total / divisor)


def collect(connections: Connections) -> Iterator[Metric]:
    """Those of this process."""
    batcher = connections.batcher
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
    for key, route in batcher.catalog.routes.items():
        classes.add_metric([key.hex(), route.model.classifier_id], len(route.model.classes))
    yield classes
    yield CounterMetricFamily("fewbytes_failed_loads", "Exports not loaded", failed_loads)
    yield GaugeMetricFamily("fewbytes_profiles", "In service", len(batcher.catalog.routes))
    yield GaugeMetricFamily("fewbytes_connections", "Over TCP", len(connections.open))
    yield GaugeMetricFamily("fewbytes_queued_bytes", "In the batcher", batcher.queued_bytes)
    yield from ProcessCollector(registry=None).collect()


class _Merged(Collector):
    def __init__(self, reports: list[Report]) -> None:
        self._families: dict[str, list[Metric]] = {}
        for report in reports:
            for family in report.metrics:
                self._families.setdefault(family.name, []).append(family)

    def collect(self) -> Iterator[Metric]:
        for name, families in self._families.items():
            values: dict[tuple[str, tuple[tuple[str, str], ...]], list[float]] = {}
            for sample in chain.from_iterable(family.samples for family in families):
                values.setdefault((sample.name, (*sample.labels.items(),)), []).append(sample.value)
            merged = Metric(name, families[0].documentation, families[0].type)
            for (sample_name, labels), each in values.items():
                merged.add_sample(
                    sample_name, dict(labels), max(each) if name in _ALIKE else sum(each)
                )
            yield merged


def metrics_text(reports: list[Report]) -> bytes:
    """Those of all processes, added up."""
    return generate_latest(_Merged(reports))
