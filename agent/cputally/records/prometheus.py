"""Rebuilds runs from the series that Prometheus has scraped. It needs no recording rule.

A run from here has only the figures that are metrics, and its `host` is the label `instance`.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cputally.model.job import JOB_METRICS, Job
from cputally.model.profile import Trace
from cputally.model.records import RecordFilter
from cputally.model.totals import Grouping, Total, add_up
from cputally.records.promql import PrometheusClient, Series, literal
from cputally.records.source import by_start
from cputally.util.text import label_value
from cputally.util.units import whole_if_possible

INFO_LABELS = ("user", "account", "queue", "array_id", "cpuset")


class RunName(NamedTuple):
    """The labels that tell one run's series from another's."""

    cluster: str
    instance: str
    scheduler: str
    jobid: str
    run: int

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "RunName | None":
        run = labels.get("run", "")
        if not (run.isdecimal() and "instance" in labels and "scheduler" in labels):
            return None
        cluster, jobid = labels.get("cluster", ""), labels.get("jobid", "")
        return cls(cluster, labels["instance"], labels["scheduler"], jobid, int(run))

    @property
    def key(self) -> str:
        return ":".join(map(str, self))


@dataclass(frozen=True)
class Scope:
    scheduler: str | None
    cluster: str | None
    lookback: float


class PrometheusRecords:
    """A RecordSource. All of its answers are for one moment, by the server's clock."""

    def __init__(self, server: PrometheusClient, scope: Scope) -> None:
        self.server = server
        self.scope = scope
        self.now = max((s.value for s in server.query("vector(time())")), default=time.time())

    def finished(self, wanted: RecordFilter) -> Iterator[Job]:
        ended = (job for job in self._runs(wanted.jobid) if job.state == "finished")
        return iter(sorted(filter(wanted.matches, ended), key=lambda job: job.end or 0))

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return add_up(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Job]:
        return by_start(self._runs(jobid))

    def trace(self, key: str) -> Trace | None:
        return None

    def ask(self, expression: str) -> list[Series]:
        return [s for s in self.server.query(expression, self.now) if math.isfinite(s.value)]

    def series(self, metric: str, jobid: str | None) -> str:
        given = {"jobid": jobid, "scheduler": self.scope.scheduler, "cluster": self.scope.cluster}
        selector = ",".join(
            f"{k}={literal(label_value(v))}" for k, v in given.items() if v is not None
        )
        return f"cputally_job_{metric}{{{selector}}}"

    def last(self, metric: str, jobid: str | None) -> str:
        return f"last_over_time({self._history(metric, jobid)})"

    def _history(self, metric: str, jobid: str | None) -> str:
        return f"{self.series(metric, jobid)}[{math.ceil(self.scope.lookback)}s]"

    def _infos(self, jobid: str | None) -> list[Series]:
        """A run's labels change when it is registered. Those to be believed most come last.

        They are the ones still being scraped, or else those that it had for longest.
        """
        past = self.ask(f"count_over_time({self._history('info', jobid)})")
        return sorted(past, key=lambda series: series.value) + self.ask(self.series("info", jobid))

    def by_run(self, expression: str) -> dict[RunName, float]:
        """Takes the maximum, because a pair of Prometheus replicas has each series twice."""
        found = self.ask(f"max by ({', '.join(RunName._fields)}) ({expression})")
        return {name: series.value for series in found if (name := RunName.of(series.labels))}

    def _runs(self, jobid: str | None) -> list[Job]:
        running = self.by_run(self.last("running", jobid))
        fields: dict[RunName | None, dict[str, Any]] = defaultdict(dict)
        for field, metric in JOB_METRICS.items() if running else ():
            for name, value in self.by_run(self.last(metric.name, jobid)).items():
                fields[name][field] = whole_if_possible(value)
        for labels, _ in self._infos(jobid):
            fields[RunName.of(labels)] |= {k: labels[k] for k in INFO_LABELS if k in labels}
        for labels, _ in self.ask(self.last("gpu_info", jobid)):
            known = fields[RunName.of(labels)]
            gpu = labels.get("gpu") or labels.get("UUID", "")
            known["gpus"] = sorted({*known.get("gpus", ()), gpu})
        ends = sorted(self.ask(self.last("end_time_seconds", jobid)), key=lambda end: end.value)
        latest_end = {RunName.of(end.labels): end for end in ends}
        return [
            _job(name, fields[name], bool(is_running), latest_end.get(name))
            for name, is_running in running.items()
        ]


def _job(name: RunName, fields: dict[str, Any], is_running: bool, end: Series | None) -> Job:
    if end and not is_running:
        fields |= {
            "state": "finished",
            "end": end.value,
            "exact": end.labels.get("exact") == "true",
        }
    else:
        fields["state"] = "running" if is_running else "suspended"
    identity = {"jobid": name.jobid, "run": name.run, "scheduler": name.scheduler}
    return Job.model_validate(fields | identity | {"key": name.key, "host": name.instance})
