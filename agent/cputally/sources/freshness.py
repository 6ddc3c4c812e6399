"""Says how far the runs that Prometheus gave can be believed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cputally.model.job import Doubt, Job
from cputally.model.run import Run
from cputally.sources.prometheus import PrometheusRecords
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import format_duration


def add_doubts(records: PrometheusRecords, jobs: Sequence[Job], stale_after: float) -> None:
    """Tell the last of the jobs that had one id which of its runs are stale, or missing."""
    job = jobs[-1]
    jobid = job.runs[0].jobid
    scraped = records.by_run(f"timestamp({records.series('running', jobid)})")
    scrape_ages = {name.key: records.now - at for name, at in scraped.items()}
    sample_ages = _sample_ages(records, jobid)
    for run in job.runs:
        if doubt := _doubt(run, scrape_ages.get(run.key), sample_ages.get(run.host), stale_after):
            job.doubts[run.key] = doubt
    job.cluster = check_one_cluster(job.runs, jobid) or None
    job.warnings = [f"The server warns: {text}" for text in dict.fromkeys(records.server.warnings)]
    job.warnings += _missing_runs([run for each in jobs for run in each.runs])


def no_such_job(records: PrometheusRecords, jobid: str) -> CputallyError:
    if records.ask(records.last("running", jobid)):
        return CputallyError(f"the series of job {jobid} lack the label instance, run or scheduler")
    lookback = records.scope.lookback
    span = f"{lookback / 86400:g} days" if lookback >= 2 * 86400 else format_duration(lookback)
    return CputallyError(
        f"{records.server.url} has no job {jobid} in the last {span}; --lookback reaches further"
    )


def check_one_cluster(runs: list[Run], jobid: str) -> str:
    """Returns the cluster's label, with which the key of a run from Prometheus begins."""
    names = sorted({run.key.partition(f":{run.host}:")[0] for run in runs})
    if len(names) > 1:
        raise UsageError(
            f"the clusters {' and '.join(map(repr, names))} each have a job {jobid}; "
            "choose with --cluster"
        )
    return names[0]


def _sample_ages(records: PrometheusRecords, jobid: str) -> dict[str | None, float]:
    """Return how long ago each of the job's hosts last sampled its jobs."""
    heard = records.ask(
        "(cputally_sample_age_seconds + time() - timestamp(cputally_sample_age_seconds)) "
        f"and on (cluster, instance) {records.last('running', jobid)}"
    )
    heard.sort(key=lambda series: -series.value)  # of a pair of replicas, the fresher counts
    return {series.labels.get("instance"): series.value for series in heard}


def _doubt(
    run: Run, scrape_age: float | None, sample_age: float | None, stale_after: float
) -> Doubt | None:
    """Return why an open run may be out of date. It has no `scrape_age` if it is not scraped."""
    if run.state == "finished":
        return None
    if sample_age is None:
        return Doubt("stale", "its agent is not being scraped")
    if (oldest := max(sample_age, scrape_age or 0)) > stale_after:
        return Doubt("stale", f"its last sample is {format_duration(round(oldest))} old")
    return Doubt("incomplete", "its end was never scraped") if scrape_age is None else None


def _missing_runs(runs: list[Run]) -> Iterator[str]:
    numbers: dict[str, set[int]] = defaultdict(set)
    for run in runs:
        numbers[run.host].add(run.run)
    for host, seen in sorted(numbers.items()):
        if missing := max(seen) - len(seen):
            yield (
                f"{host} has had {max(seen)} runs with this id, and the server lacks {missing}: "
                "never scraped, older than --lookback, or an earlier job's."
            )
