"""Gathers one job's runs on every host from the agents' own series. It needs no recording rule."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cputally.model.multi_host import Data, HostRun, MultiHostJob, RunState, add_up
from cputally.records.promql import PrometheusClient, Series, literal
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_duration, whole_if_possible

Key = tuple[str, int]  # a run's instance and number

LAST_VALUES = (
    "running",
    "cpu_seconds_total",
    "walltime_seconds",
    "ncpus",
    "start_time_seconds",
    "memory_peak_bytes",
)


@dataclass
class Question:
    jobid: str
    scheduler: str | None
    cluster: str | None
    lookback: float
    stale_after: float


class Gatherer:
    def __init__(self, server: PrometheusClient, question: Question) -> None:
        self._server = server
        self._question = question
        given = {name: getattr(question, name) for name in ("jobid", "scheduler", "cluster")}
        self._selector = ",".join(f"{k}={literal(v)}" for k, v in given.items() if v is not None)
        # Every query is for one moment, by the server's clock.
        self._now = max((s.value for s in server.query("vector(time())")), default=time.time())

    def spread(self) -> MultiHostJob:
        question = self._question
        if not (known := self._ask(self._last("running"))):
            days = question.lookback / 86400
            span = f"{days:g} days" if days >= 2 else format_duration(question.lookback)
            raise CputallyError(
                f"{self._server.url} has no job {question.jobid} in the last {span}; "
                "--lookback reaches further"
            )
        for label in ("cluster", "scheduler"):
            if len(names := sorted({series.labels.get(label, "") for series in known})) > 1:
                raise UsageError(
                    f"the {label}s {' and '.join(map(repr, names))} each have a job "
                    f"{question.jobid}; choose with --{label}"
                )
        labels = dict(known[0].labels)
        for series in self._ask(f"group by (user, account) ({self._last('info')})"):
            labels |= series.labels
        runs = list(self._runs())
        if not runs or "scheduler" not in labels:
            raise CputallyError(
                f"the series of job {question.jobid} lack the label instance, run or scheduler"
            )
        warnings = [f"The server warns: {text}" for text in dict.fromkeys(self._server.warnings)]
        return add_up(question.jobid, labels, runs, [*warnings, *_missing_runs(runs)])

    def _ask(self, expression: str) -> list[Series]:
        return [s for s in self._server.query(expression, self._now) if math.isfinite(s.value)]

    def _last(self, name: str) -> str:
        window = math.ceil(self._question.lookback)
        return f"last_over_time(cputally_job_{name}{{{self._selector}}}[{window}s])"

    def _by_run(self, expression: str) -> dict[Key, float]:
        """`max`, for a pair of Prometheus replicas has each series twice."""
        found = self._ask(f"max by (instance, run) ({expression})")
        return {key: series.value for series in found if (key := _key(series.labels))}

    def _runs(self) -> Iterator[HostRun]:
        last = {name: self._by_run(self._last(name)) for name in LAST_VALUES}
        ends = {
            _key(series.labels): series
            for series in sorted(self._ask(self._last("end_time_seconds")), key=lambda s: s.value)
        }
        gpus: dict[Key | None, set[str]] = defaultdict(set)
        for labels, _ in self._ask(self._last("gpu_info")):
            gpus[_key(labels)].add(labels.get("gpu") or labels.get("UUID", ""))
        scraped = self._by_run(f"timestamp(cputally_job_running{{{self._selector}}})")
        heard = self._ask(
            "(cputally_sample_age_seconds + time() - timestamp(cputally_sample_age_seconds)) "
            f"and on (cluster, instance) {self._last('running')}"
        )
        heard.sort(key=lambda series: -series.value)  # of a pair of replicas, the fresher counts
        agent_ages = {series.labels.get("instance"): series.value for series in heard}
        for key, running in last["running"].items():
            end = None if running else ends.get(key)
            age = self._now - scraped[key] if key in scraped else None
            state, data, problem = self._judge(bool(running), end, age, agent_ages.get(key[0]))
            ncpus, memory = last["ncpus"].get(key), last["memory_peak_bytes"].get(key)
            yield HostRun(
                host=key[0],
                run=key[1],
                state=state,
                data=data,
                problem=problem,
                ncpus=None if ncpus is None else whole_if_possible(ncpus),
                cput=last["cpu_seconds_total"].get(key),
                walltime=last["walltime_seconds"].get(key),
                start=last["start_time_seconds"].get(key),
                end=end.value if end else None,
                memory_peak_bytes=None if memory is None else int(memory),
                gpus=sorted(gpus[key]),
            )

    def _judge(
        self, running: bool, end: Series | None, age: float | None, agent_age: float | None
    ) -> tuple[RunState, Data, str | None]:
        """`age` is that of the run's current series, and `agent_age` of the host's last sample."""
        if end and end.labels.get("exact") == "true":
            return "finished", "ok", None
        if end:
            return "finished", "incomplete", "its agent missed its last counters"
        if agent_age is None:
            return "unknown", "stale", "its agent is not being scraped"
        if (oldest := max(agent_age, age or 0)) > self._question.stale_after:
            return "unknown", "stale", f"its last sample is {format_duration(round(oldest))} old"
        if age is None:
            return "finished", "incomplete", "its end was never scraped"
        return "running" if running else "suspended", "ok", None


def _key(labels: Mapping[str, str]) -> Key | None:
    run = labels.get("run", "")
    return (labels["instance"], int(run)) if "instance" in labels and run.isdecimal() else None


def _missing_runs(runs: list[HostRun]) -> Iterator[str]:
    numbers: dict[str, set[int]] = defaultdict(set)
    for run in runs:
        numbers[run.host].add(run.run)
    for host, seen in sorted(numbers.items()):
        if missing := max(seen) - len(seen):
            yield (
                f"{host} has had {max(seen)} runs with this id, and the server lacks {missing}: "
                "never scraped, older than --lookback, or an earlier job's."
            )
