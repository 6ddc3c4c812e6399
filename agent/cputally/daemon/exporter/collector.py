"""Gathers every metric family, and renders a scrape."""

import gzip
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from prometheus_client import Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from cputally.daemon.exporter.agent_metrics import agent_metrics
from cputally.daemon.exporter.cluster_metrics import cluster_metrics
from cputally.daemon.exporter.job_metrics import job_metrics, step_metrics
from cputally.daemon.exporter.jobstats import jobstats_metrics
from cputally.daemon.exporter.node_metrics import node_metrics
from cputally.daemon.exporter.source import Source
from cputally.host import heap

GZIP_LEVEL = 1  # level 9 costs ten times as much, for a sixth fewer bytes


class AgentCollector(Collector):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        config = self._source.config
        yield from agent_metrics(self._source.status(), config)
        with suppress(OSError):  # out of descriptors
            yield from self._process.collect()
        jobs = self._source.jobs()
        if node := self._source.node(jobs):
            yield from node_metrics(node)
        yield from job_metrics(jobs)
        yield from cluster_metrics(jobs)
        if config.exporter.compat == "jobstats":
            yield from jobstats_metrics(jobs)
        if config.exporter.steps:
            yield from step_metrics(self._source.steps())


class Scrape(NamedTuple):
    began: float
    body: bytes


class Scraper:
    """Renders one scrape at a time. Those who waited for the same one share it."""

    def __init__(self, source: Source) -> None:
        self._collector = AgentCollector(source)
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
                    began, body = time.monotonic(), encode(self._collector)
                    heap.trim_after(body)
                    body = gzip.compress(body, GZIP_LEVEL) if compress else body
                    scrape = self._latest[form] = Scrape(began, body)
                return content_type, scrape.body
        finally:
            with self._counting:
                self._waiting -= 1
                if not self._waiting:
                    self._latest.clear()
