"""A job as lists need it, and where its nodes and its scheduler disagree."""

import json
from collections.abc import Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.accounting.measures import GIB, MEASURES, OF_AN_ATTEMPT
from cputally.cluster.accounting.record import Record, label
from cputally.cluster.accounting.slices import UNKNOWN_WAIT, Slice, labels_of
from cputally.model.attempt import Attempt
from cputally.model.gpu_count import count_gpus
from cputally.model.job import Job
from cputally.model.job_id import array_of, id_of_component, number_of
from cputally.model.run import Run

# What reconcile adds up by each side's word alone, as the columns `ours_NAME` and `scheduler_NAME`.
COMPARED = ("allocated_cpu_seconds", "memory_gib_seconds", "gpu_seconds", "cput")
SIDES = tuple(f"{side}_{name}" for side in ("ours", "scheduler") for name in COMPARED)
_amounts_in = itemgetter(*MEASURES)


def job_row(
    job: Job, records: Sequence[Record], slices: Sequence[Slice], calendar: Calendar
) -> dict[str, Any]:
    """Return the job's row. Its dimensions are those of its latest attempt."""
    last, runs, by_scheduler = job.latest, job.runs, job.records
    named = (
        runs[0].jobid if runs else last.raw_id or id_of_component(last.jobid or "") or last.jobid
    )
    jobid = label(named)
    array_id = label(next(filter(None, map(attrgetter("array_id"), records)), None)) or None
    starts, ends = zip(*[each.span for each in records], strict=True)
    start, end, days = min(starts), max(ends), [each["day"] for each in slices]
    is_mixed = bool(slices) and bool(
        job.attempts[1:]
        or slices[0]["listed_job"]
        or start < calendar.start_of(min(days))
        or end > calendar.start_of(max(days) + 1)
    )
    differences: dict[str, Any] = {}
    verdicts, ours = set(), []
    for attempt in job.attempts:
        if attempt.as_measured:
            differences.update(_differences(attempt))
        for run in (attempt.as_measured or attempt).runs:
            verdicts.update([f"{each.rule}:{each.action}" for each in run.violations])
            ours.append(
                (run.ncpus, run.memory_asked_for, count_gpus(run.gpus, run.exec_vnode), run)
            )
    theirs = [(each.ncpus, each.memory_limit, each.gpu_count, each) for each in by_scheduler]
    waits = [each["wait"] for each in slices if each["wait"] not in (None, UNKNOWN_WAIT)]
    row = {
        "id": job.id,
        "job_key": records[0].job_key,
        "cluster": records[0].cluster,
        "scheduler": label(last.scheduler or "pbs"),
        "jobid": jobid,
        "array_id": array_id,
        "number": number_of(jobid) or jobid,
        "array_number": array_of(array_id) if array_id else None,
        "name": label(last.name) or None,
        "state": last.state or "running",
        "verdicts": ",".join(sorted(verdicts)) or None,
        "start": start,
        "end": end,
        "record_count": len(records),
        "has_run": bool(slices),
        "is_mixed": is_mixed,
        "wait": sum(waits) if waits else None,
        "measured": bool(runs),
        "in_scheduler": bool(by_scheduler),
        "differs_in": json.dumps(differences, sort_keys=True) if differences else None,
    }
    has_started = slices and slices[-1]["attempt"] == len(job.attempts) - 1
    labels = slices[-1] if has_started else labels_of(last)
    for name in OF_AN_ATTEMPT:
        row[name] = labels[name] or None
    amounts = list(map(_amounts_in, slices)) or [(0,) * len(MEASURES)]
    sums = map(sum, zip(*amounts, strict=True)) if amounts[1:] else amounts[0]
    row.update(zip(MEASURES, sums, strict=True))
    for side, parts in ("ours", ours), ("scheduler", theirs):
        totals = _by_one_side(parts)
        for name in COMPARED:
            row[f"{side}_{name}"] = totals.get(name)
    return row


def _by_one_side(parts: Sequence[tuple[Any, Any, Any, Run | Attempt]]) -> dict[str, float | None]:
    """Add up COMPARED for parts, each with its CPUs, memory and GPUs. With none, all is unknown."""
    if not parts:
        return {}
    cpu_seconds = gib_seconds = gpu_seconds = 0.0
    cput = None
    for ncpus, memory, gpus, part in parts:
        walltime = part.walltime or 0
        cpu_seconds += (ncpus or 0) * walltime
        gib_seconds += (memory or 0) / GIB * walltime
        gpu_seconds += (gpus or 0) * walltime
        if part.cput is not None:
            cput = (cput or 0.0) + part.cput
    return {
        "allocated_cpu_seconds": cpu_seconds,
        "memory_gib_seconds": gib_seconds,
        "gpu_seconds": gpu_seconds,
        "cput": cput,
    }


def _differences(attempt: Attempt) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each figure of a finished attempt in which the nodes and the scheduler differ."""
    record, seen = attempt.record, attempt.as_measured
    if not (record and seen and record.state == seen.state == "finished"):
        return
    cput, walltime = seen.cput or 0, record.walltime or 0
    # Each has our figure, the scheduler's, and how far apart they may be.
    figures: dict[str, tuple[Any, Any, float]] = {
        "ncpus": (seen.ncpus, record.ncpus, 0.99),
        "memory": (seen.memory_limit, record.memory_limit, (1 << 20) * (seen.host_count or 1)),
        "gpus": (seen.gpu_count, record.gpu_count, 0),
    }
    if attempt.lacks_hosts:
        figures = {"hosts": (len({run.host for run in seen.runs}), record.host_count, 0)}
    if not (record.cput_is_lower_bound and (record.cput or 0) < cput):
        figures["cput"] = cput, record.cput, max(5, cput / 50)
    figures["walltime"] = seen.walltime, record.walltime, max(10, walltime / 50)
    for name, (ours, theirs, tolerance) in figures.items():
        if None not in (ours, theirs) and abs(ours - theirs) > tolerance:
            yield name, {"ours": ours, "scheduler": theirs}
    if record.account and (account := seen.trusted("account")) not in (None, record.account):
        yield "account", {"ours": account, "scheduler": record.account}
