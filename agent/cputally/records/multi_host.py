"""Gathers one job's runs on every host from Prometheus, and says how fresh each host's data is."""

from collections import defaultdict
from collections.abc import Iterator

from cputally.model.job import Job
from cputally.model.multi_host import Data, HostRun, MultiHostJob, RunState, add_up
from cputally.records.prometheus import PrometheusRecords
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_duration


def gather(records: PrometheusRecords, jobid: str, stale_after: float) -> MultiHostJob:
    labels = _labels_of_only_match(records, jobid)
    if not (jobs := records.runs_of(jobid)):
        raise CputallyError(f"the series of job {jobid} lack the label instance, run or scheduler")
    for job in jobs:
        labels |= job.model_dump(include={"user", "account"}, exclude_none=True)
    scraped = records.by_run(f"timestamp({records.series('running', jobid)})")
    scrape_ages = {name.key: records.now - at for name, at in scraped.items()}
    sample_ages = _sample_ages(records, jobid)
    runs = [
        _host_run(job, scrape_ages.get(job.key), sample_ages.get(job.host), stale_after)
        for job in jobs
    ]
    warnings = [f"The server warns: {text}" for text in dict.fromkeys(records.server.warnings)]
    return add_up(jobid, labels, runs, [*warnings, *_missing_runs(runs)])


def _labels_of_only_match(records: PrometheusRecords, jobid: str) -> dict[str, str]:
    if not (known := records.ask(records.last("running", jobid))):
        lookback = records.scope.lookback
        span = f"{lookback / 86400:g} days" if lookback >= 2 * 86400 else format_duration(lookback)
        raise CputallyError(
            f"{records.server.url} has no job {jobid} in the last {span}; "
            "--lookback reaches further"
        )
    for label in ("cluster", "scheduler"):
        if len(names := sorted({series.labels.get(label, "") for series in known})) > 1:
            raise UsageError(
                f"the {label}s {' and '.join(map(repr, names))} each have a job {jobid}; "
                f"choose with --{label}"
            )
    return dict(known[0].labels)


def _sample_ages(records: PrometheusRecords, jobid: str) -> dict[str | None, float]:
    """How long ago each of the job's hosts last sampled its jobs."""
    heard = records.ask(
        "(cputally_sample_age_seconds + time() - timestamp(cputally_sample_age_seconds)) "
        f"and on (cluster, instance) {records.last('running', jobid)}"
    )
    heard.sort(key=lambda series: -series.value)  # of a pair of replicas, the fresher counts
    return {series.labels.get("instance"): series.value for series in heard}


def _host_run(
    job: Job, scrape_age: float | None, sample_age: float | None, stale_after: float
) -> HostRun:
    state, data, problem = _freshness(job, scrape_age, sample_age, stale_after)
    return HostRun(
        host=job.host,
        run=job.run,
        state=state,
        data=data,
        problem=problem,
        ncpus=job.ncpus,
        cput=job.cput,
        walltime=job.walltime,
        start=job.start,
        end=job.end,
        memory_peak_bytes=job.memory_peak_bytes,
        gpus=list(job.gpus),
    )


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
