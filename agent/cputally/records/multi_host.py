"""Gathers one job's runs on every host, and says how fresh each host's data is."""

import math
from collections import defaultdict
from collections.abc import Iterator

from cputally.model.job import Job
from cputally.model.multi_host import Data, HostRun, MultiHostJob, RunState, add_up
from cputally.records.prometheus import PrometheusRecords
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_duration


def gather(records: PrometheusRecords, jobs: list[Job], stale_after: float) -> MultiHostJob:
    """`jobs` are the runs of one job."""
    jobid = jobs[0].jobid
    labels = {"cluster": check_one_cluster(jobs, jobid)} | _labels(jobs)
    scraped = records.by_run(f"timestamp({records.series('running', jobid)})")
    scrape_ages = {name.key: records.now - at for name, at in scraped.items()}
    sample_ages = _sample_ages(records, jobid)
    runs = [
        HostRun.of(
            job, *_freshness(job, scrape_ages.get(job.key), sample_ages.get(job.host), stale_after)
        )
        for job in jobs
    ]
    warnings = [f"The server warns: {text}" for text in dict.fromkeys(records.server.warnings)]
    return add_up(jobid, labels, runs, [*warnings, *_missing_runs(runs)])


def gather_records(jobs: list[Job]) -> MultiHostJob:
    """From runs that the agents themselves gave, and that are therefore fresh."""
    runs = [HostRun.of(job, *_freshness(job, 0, 0, math.inf)) for job in jobs]
    return add_up(jobs[0].jobid, _labels(jobs), runs, [])


def no_such_job(records: PrometheusRecords, jobid: str) -> CputallyError:
    if records.ask(records.last("running", jobid)):
        return CputallyError(f"the series of job {jobid} lack the label instance, run or scheduler")
    lookback = records.scope.lookback
    span = f"{lookback / 86400:g} days" if lookback >= 2 * 86400 else format_duration(lookback)
    return CputallyError(
        f"{records.server.url} has no job {jobid} in the last {span}; --lookback reaches further"
    )


def check_one_cluster(jobs: list[Job], jobid: str) -> str:
    """Returns the cluster's label, with which the key of a run from Prometheus begins."""
    names = sorted({job.key.partition(f":{job.host}:")[0] for job in jobs})
    if len(names) > 1:
        raise UsageError(
            f"the clusters {' and '.join(map(repr, names))} each have a job {jobid}; "
            "choose with --cluster"
        )
    return names[0]


def _labels(jobs: list[Job]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for job in jobs:
        labels |= job.model_dump(include={"scheduler", "user", "account"}, exclude_none=True)
    return labels


def _sample_ages(records: PrometheusRecords, jobid: str) -> dict[str | None, float]:
    """How long ago each of the job's hosts last sampled its jobs."""
    heard = records.ask(
        "(cputally_sample_age_seconds + time() - timestamp(cputally_sample_age_seconds)) "
        f"and on (cluster, instance) {records.last('running', jobid)}"
    )
    heard.sort(key=lambda series: -series.value)  # of a pair of replicas, the fresher counts
    return {series.labels.get("instance"): series.value for series in heard}


def _freshness(
    job: Job, scrape_age: float | None, sample_age: float | None, stale_after: float
) -> tuple[RunState, Data, str | None]:
    """`scrape_age` is None if the run's series is no longer scraped."""
    if job.exact:
        return "finished", "ok", None
    if job.state == "finished":
        return "finished", "incomplete", "its agent missed its last counters"
    if sample_age is None:
        return "unknown", "stale", "its agent is not being scraped"
    if (oldest := max(sample_age, scrape_age or 0)) > stale_after:
        return "unknown", "stale", f"its last sample is {format_duration(round(oldest))} old"
    if scrape_age is None:
        return "finished", "incomplete", "its end was never scraped"
    return job.state, "ok", None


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
