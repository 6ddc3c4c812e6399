"""Gathers every metric family, and renders a scrape.

HTTP threads call it. It reads only what the agent has in memory, through exporter.source. Each
source of series is a function in a file beside this one.
"""

import functools
import gzip
import threading
import time
from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from prometheus_client import Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from cputally.daemon.exporter.agent_metrics import agent_metrics
from cputally.daemon.exporter.cluster_metrics import cluster_metrics
from cputally.daemon.exporter.device_metrics import device_metrics
from cputally.daemon.exporter.family import family
from cputally.daemon.exporter.job_metrics import job_metrics, step_metrics
from cputally.daemon.exporter.jobstats import jobstats_metrics
from cputally.daemon.exporter.node_metrics import node_metrics
from cputally.daemon.exporter.source import Source
from cputally.host import heap
from cputally.util.errors import CputallyError

GZIP_LEVEL = 1  # level 9 costs ten times as much, for a sixth fewer bytes
END_OF_OPENMETRICS = b"# EOF\n"


Series = Callable[[], Iterable[Metric]]
Encoder = Callable[[Collector], bytes]


class _Family(Collector):
    """The encoders hold all of their lines at once, so they are given one family at a time."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


class Renderer:
    """A source of series that fails costs only its own, and is reported as failed."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._process = ProcessCollector(registry=None)

    def render(self, encode: Encoder) -> bytes:
        parts = {name: self._part(name, read, encode) for name, read in self._sources().items()}
        success = family(
            "cputally_scrape_source_success",
            "0 if this source of series failed in this scrape.",
            (({"source": name}, int(part is not None)) for name, part in parts.items()),
        )
        texts = chain.from_iterable(filter(None, parts.values()))
        return b"".join([*texts, encode(_Family(success))])

    def _sources(self) -> dict[str, Series]:
        agent, config = self._source, self._source.config
        jobs, devices = functools.cache(lambda: agent.jobs(with_parts=False)), agent.devices()
        sources: dict[str, Series] = {
            "agent": lambda: agent_metrics(agent.status(), config),
            "process": self._process.collect,
            "node": lambda: node_metrics(agent.node(jobs())),
            "jobs": lambda: chain(job_metrics(jobs()), cluster_metrics(jobs())),
        }
        if devices:
            sources["devices"] = lambda: device_metrics(devices, jobs())
        if config.exporter.compat == "jobstats":
            sources["jobstats"] = lambda: jobstats_metrics(jobs())
        if config.exporter.steps:
            sources["steps"] = lambda: step_metrics(agent.steps())
        return sources

    def _part(self, name: str, read: Series, encode: Encoder) -> list[bytes] | None:
        """All of a source's series, or none: some of them alone would look like jobs that ended."""
        try:
            return [encode(_Family(each)).removesuffix(END_OF_OPENMETRICS) for each in read()]
        except (OSError, CputallyError) as error:
            self._source.errors.report("read", f"a scrape lacks its {name} series: {error}")
        except Exception as error:
            self._source.errors.report_bug(f"the {name} series", error)
        return None


class Scrape(NamedTuple):
    began: float
    body: bytes


class Scraper:
    """Renders one scrape at a time. Those who waited for the same one share it."""

    def __init__(self, source: Source) -> None:
        self._renderer = Renderer(source)
        self._rendering = threading.Lock()
        self._counting = threading.Lock()
        self._waiting = 0
        self._latest: dict[tuple[str, bool], Scrape] = {}

    def scrape(self, accept: str, compress: bool) -> tuple[str, bytes]:
        """The content type and the body, which is never older than the request."""
        asked = time.monotonic()
        encode, content_type = choose_encoder(accept)
        form = content_type, compress
        with self._counting:
            self._waiting += 1
        try:
            with self._rendering:
                scrape = self._latest.get(form)
                if not scrape or scrape.began < asked:
                    began, body = time.monotonic(), self._renderer.render(encode)
                    heap.trim_after(body)
                    body = gzip.compress(body, GZIP_LEVEL) if compress else body
                    scrape = self._latest[form] = Scrape(began, body)
                return content_type, scrape.body
        finally:
            with self._counting:
                self._waiting -= 1
                if not self._waiting:
                    self._latest.clear()
