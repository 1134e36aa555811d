"""The library's metrics for `prometheus_client`, which the extra `prometheus` installs.

prometheus_client.REGISTRY.register(redlatch.prometheus.Collector())
"""

import itertools
from collections.abc import Iterator

try:
    from prometheus_client import registry
    from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
except ModuleNotFoundError as error:
    error.msg += ": install redlatch with its extra `prometheus`"
    raise

from . import _native

__all__ = ["Collector"]

_HISTOGRAMS = {
    "redlatch_wait_seconds": "The time from a call to its grant.",
    "redlatch_hold_seconds": "The time from a grant to its release.",
}
_COUNTERS = {
    "redlatch_contended_total": "Acquisitions that found the lock busy.",
    "redlatch_lost_total": "Holds that were lost.",
    "redlatch_reconnects_total": "Connections that were replaced.",
    "redlatch_graces_total": "Graces that clients met on a server.",
    "redlatch_reclaimed_total": "Holds that were reclaimed in a grace.",
    "redlatch_not_reclaimed_total": "Holds that could not be reclaimed in a grace.",
    "redlatch_events_dropped_total": "Events and samples that found no room.",
}


class Collector(registry.Collector):
    """Reports what all the clients of this process have done since it began."""

    def collect(self) -> Iterator[Metric]:
        meters = _native.read_meters()
        bounds = [*map(str, meters["bounds"][:-1]), "+Inf"]
        for name, meaning in _HISTOGRAMS.items():
            counts, total = meters["histograms"].get(name, ([0] * len(bounds), 0))
            buckets = list(zip(bounds, itertools.accumulate(counts), strict=True))
            yield HistogramMetricFamily(name, meaning, buckets=buckets, sum_value=total)
        for name, count in (dict.fromkeys(_COUNTERS, 0) | meters["counters"]).items():
            yield CounterMetricFamily(name, _COUNTERS.get(name, ""), value=count)

    def describe(self) -> Iterator[Metric]:
        return self.collect()
