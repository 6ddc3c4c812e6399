"""Rebuilds runs from the series that Prometheus has scraped. It needs no recording rule.

A run from here has only the figures that are metrics, and its `host` is the label `instance`.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cputally.model.job_id import is_named, number_of
from cputally.model.outcome import OUTCOMES
from cputally.model.profile import Trace
from cputally.model.records import RecordFilter
from cputally.model.run import ACTIONS, FINISHED_JOB_METRICS, JOB_METRICS, RULES, Run
from cputally.model.totals import Grouping, Total, totals_by
from cputally.sources.promql import PrometheusClient, Series, literal
from cputally.sources.source import by_start
from cputally.util.text import label_value
from cputally.util.units import whole_if_possible

INFO_LABELS = ("user", "account", "queue", "array_id", "cpuset", "ncpus_source")
IDS_IN_A_QUERY = 200
# A series has only a verdict's rule and action. The empty message marks the rest as unknown.
_UNKNOWN_VERDICT = {
    "message": "",
    "arithmetic": "",
    "measured": 0,
    "limit": 0,
    "elapsed_seconds": 0,
}

Ids = str | list[str] | None  # one job id, several, or any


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

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        ended = (job for job in self._runs(wanted.jobid) if job.state == "finished")
        return iter(sorted(filter(wanted.matches, ended), key=lambda job: job.end or 0))

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        return totals_by(self.finished(wanted), by)

    def runs_of(self, jobid: str) -> list[Run]:
        if not (number := number_of(jobid)):
            return by_start(self._runs(jobid))
        # First the ids that it may name, since only the info series knows of arrays.
        pattern = literal(f"{number}([._\\[].*)?")
        scope = self._selector(None)
        found = (
            series.labels
            for label in ("jobid", "array_id")
            for series in self.ask(
                f"last_over_time(cputally_job_info{{{label}=~{pattern},{scope}}}{self._range})"
            )
        )
        pairs = ((labels.get("jobid", ""), labels.get("array_id")) for labels in found)
        ids = sorted({jobid, *(own for own, array_id in pairs if is_named(jobid, own, array_id))})
        parts = (ids[at : at + IDS_IN_A_QUERY] for at in range(0, len(ids), IDS_IN_A_QUERY))
        return by_start([job for part in parts for job in self._runs(part)])

    def trace(self, key: str) -> Trace | None:
        return None

    def ask(self, expression: str) -> list[Series]:
        return [s for s in self.server.query(expression, self.now) if math.isfinite(s.value)]

    def series(self, metric: str, jobid: Ids) -> str:
        return f"cputally_job_{metric}{{{self._selector(jobid)}}}"

    def _selector(self, jobid: Ids) -> str:
        given = {"jobid": jobid, "scheduler": self.scope.scheduler, "cluster": self.scope.cluster}
        return ",".join(
            f"{name}={literal(label_value(value))}"
            if isinstance(value, str)
            else f"{name}=~{literal('|'.join(map(re.escape, value)))}"
            for name, value in given.items()
            if value is not None
        )

    @property
    def _range(self) -> str:
        return f"[{math.ceil(self.scope.lookback)}s]"

    def last(self, metric: str, jobid: Ids) -> str:
        return f"last_over_time({self._history(metric, jobid)})"

    def _history(self, metric: str, jobid: Ids) -> str:
        return self.series(metric, jobid) + self._range

    def _infos(self, jobid: Ids) -> list[Series]:
        """A run's labels change when it is registered. Those to be believed most come last.

        They are the ones still being scraped, or else those that it had for longest.
        """
        past = self.ask(f"count_over_time({self._history('info', jobid)})")
        return sorted(past, key=lambda series: series.value) + self.ask(self.series("info", jobid))

    def by_run(self, expression: str) -> dict[RunName, float]:
        """Takes the maximum, because a pair of Prometheus replicas has each series twice."""
        found = self.ask(f"max by ({', '.join(RunName._fields)}) ({expression})")
        return {name: series.value for series in found if (name := RunName.of(series.labels))}

    def _runs(self, jobid: Ids) -> list[Run]:
        running = self.by_run(self.last("running", jobid))
        fields: dict[RunName | None, dict[str, Any]] = defaultdict(dict)
        for field, metric in (JOB_METRICS | FINISHED_JOB_METRICS).items() if running else ():
            for name, value in self.by_run(self.last(metric.name, jobid)).items():
                fields[name][field] = whole_if_possible(value)
        for labels, _ in self._infos(jobid):
            fields[RunName.of(labels)] |= {k: labels[k] for k in INFO_LABELS if k in labels}
        for labels, _ in self.ask(self.last("gpu_info", jobid)):
            known = fields[RunName.of(labels)]
            gpu = labels.get("gpu") or labels.get("UUID", "")
            known["gpus"] = sorted({*known.get("gpus", ()), gpu})
        # An outcome changes at most once, when the scheduler's word arrives.
        outcomes = self.ask(f"count_over_time({self._history('outcome', jobid)})")
        outcomes.sort(key=lambda series: series.value)
        for labels, _ in outcomes + self.ask(self.series("outcome", jobid)):
            if labels.get("outcome") in OUTCOMES:
                fields[RunName.of(labels)]["outcome"] = labels["outcome"]
        for labels, _ in self.ask(self.last("violation", jobid)):
            if labels.get("rule") in RULES and labels.get("action") in ACTIONS:
                verdict = _UNKNOWN_VERDICT | {name: labels[name] for name in ("rule", "action")}
                violations = fields[RunName.of(labels)].setdefault("violations", [])
                violations += [verdict] * (verdict not in violations)
        ends = sorted(self.ask(self.last("end_time_seconds", jobid)), key=lambda end: end.value)
        latest_end = {RunName.of(end.labels): end for end in ends}
        return [
            _job(name, fields[name], bool(is_running), latest_end.get(name))
            for name, is_running in running.items()
        ]


def _job(name: RunName, fields: dict[str, Any], is_running: bool, end: Series | None) -> Run:
    if end and not is_running:
        fields |= {
            "state": "finished",
            "end": end.value,
            "exact": end.labels.get("exact") == "true",
        }
    else:
        fields["state"] = "running" if is_running else "suspended"
    identity = {"jobid": name.jobid, "run": name.run, "scheduler": name.scheduler}
    return Run.model_validate(fields | identity | {"key": name.key, "host": name.instance})
