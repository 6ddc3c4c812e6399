"""The collector's own series. They tell of nodes, and never of jobs."""

from collections.abc import Iterator

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector as SeriesSource

from cputally import __version__
from cputally.cluster.collect.collector import Collector


def _family(name: str, text: str, label: str = "", /, **values: float) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"cputally_collect_{name}", text, labels=[label] if label else [])
    for key, value in values.items():
        family.add_metric([key] if label else [], value)
    return family


class CollectorMetrics(SeriesSource):
    def __init__(self, collector: Collector) -> None:
        self.config_is_loaded = True
        self.scheduler_read_at: dict[str, float] = {}  # by cluster; 0 if no period is whole
        self._collector = collector
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        collector = self._collector
        states = [each for each in collector.states.values() if not each.has_no_agent]
        yield _family("info", "The service's version.", "version", **{__version__: 1})
        for name, text, value in (
            ("database_up", "0 while it fails.", not collector.database_problem),
            ("config_last_reload_successful", "0 after a refusal.", self.config_is_loaded),
            ("interval_seconds", "The set time between polls of a node.", collector.interval),
            ("runs_stored_total", "Runs that were new, or had changed.", collector.writer.records),
        ):
            yield _family(name, text, value=value)
        yield _family("polls_total", "Polls of a node.", "result", **collector.polls)
        for name, text, values in (
            (
                "node_up",
                "1 if its last poll read everything.",
                {each.url: bool(each.read_at and not each.problem) for each in states},
            ),
            (
                "node_last_read_timestamp_seconds",
                "When it was last read to its end.",
                {each.url: each.read_at for each in states if each.read_at},
            ),
            (
                "node_wrong_date",
                "1 if its date is over 5 minutes from the collector's.",
                {each.url: bool(each.has_wrong_date) for each in states},
            ),
        ):
            yield _family(name, text, "node", **values)
        text = "Until when all of its scheduler's records have been read."
        yield _family(
            "scheduler_read_timestamp_seconds", text, "of_cluster", **self.scheduler_read_at
        )
        yield from self._process.collect()
