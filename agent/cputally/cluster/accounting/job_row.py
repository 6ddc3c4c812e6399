"""A job as lists need it, and where its nodes and its scheduler disagree."""

from collections.abc import Iterator, Sequence
from typing import Any

from cputally.cluster.accounting.calendar import microseconds
from cputally.cluster.accounting.record import Record, label
from cputally.cluster.accounting.slices import Slice, labels_of
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.model.job_id import id_of_component, number_of

# The measures that lists show, and so the table `jobs` has.
LISTED = ("cput", "allocated_cpu_seconds", "idle_cpu_seconds", "judged_cput", "judged_cpu_seconds")


def job_row(job: Job, records: Sequence[Record], slices: Sequence[Slice]) -> dict[str, Any]:
    """Return the job's row. Its dimensions are those of its latest attempt."""
    last, runs, by_scheduler = job.latest, job.runs, job.records
    named = (
        runs[0].jobid if runs else last.raw_id or id_of_component(last.jobid or "") or last.jobid
    )
    jobid = label(named)
    array_id = label(next(filter(None, (each.array_id for each in records)), None)) or None
    spans = [each.span for each in records]
    verdicts = {f"{each.rule}:{each.action}" for run in runs for each in run.violations}
    differences = {word for attempt in job.attempts for word in _differences(attempt)}
    cput = [record.cput for record in by_scheduler if record.cput is not None]
    return {
        **{name: value or None for name, value in labels_of(last).items()},
        **{name: sum(each[name] for each in slices) for name in LISTED},
        "id": job.id,
        "job_key": records[0].job_key,
        "cluster": records[0].cluster,
        "scheduler": label(last.scheduler or "pbs"),
        "jobid": jobid,
        "array_id": array_id,
        "number": number_of(jobid) or jobid,
        "array_number": number_of(array_id) if array_id else None,
        "name": label(last.name) or None,
        "state": last.state or "running",
        "verdicts": ",".join(sorted(verdicts)) or None,
        "start": min(start for start, _ in spans),
        "end": max(end for _, end in spans),
        "record_count": len(records),
        "has_run": bool(slices),
        "measured": bool(runs),
        "in_scheduler": bool(by_scheduler),
        "scheduler_cput": microseconds(sum(cput)) if cput else None,
        "differs_in": ",".join(sorted(differences)) or None,
    }


def _differences(attempt: Attempt) -> Iterator[str]:
    """Yield the figures of a finished attempt in which the nodes and the scheduler differ."""
    record, seen = attempt.record, attempt.as_measured
    if not (record and seen and record.state == seen.state == "finished"):
        return
    if attempt.lacks_hosts:
        yield "hosts"
    elif record.ncpus and seen.ncpus and abs(seen.ncpus - record.ncpus) >= 1:
        yield "ncpus"
    if record.cput is not None:
        cput = seen.cput or 0
        is_explained = record.cput_is_lower_bound and record.cput < cput
        if abs(cput - record.cput) > max(5, cput / 50) and not is_explained:
            yield "cput"
    if abs((seen.walltime or 0) - (record.walltime or 0)) > max(60, (record.walltime or 0) / 50):
        yield "walltime"
    if record.account and seen.trusted("account") not in (None, record.account):
        yield "account"
