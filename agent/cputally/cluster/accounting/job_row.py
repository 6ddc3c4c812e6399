"""A job as lists need it, and where its nodes and its scheduler disagree."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from cputally.cluster.accounting.measures import GIB, MEASURES
from cputally.cluster.accounting.record import Record, label
from cputally.cluster.accounting.slices import UNKNOWN_WAIT, Slice, labels_of
from cputally.model.attempt import Attempt
from cputally.model.gpu_count import count_gpus
from cputally.model.job import Job
from cputally.model.job_id import array_of, id_of_component, number_of
from cputally.model.run import Run

# What reconcile adds up by each side's word alone, as the columns `ours_NAME` and `scheduler_NAME`.
COMPARED = ("allocated_cpu_seconds", "memory_gib_seconds", "gpu_seconds", "cput")
SIDES = tuple(f"{side}_{name}" for name in COMPARED for side in ("ours", "scheduler"))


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
    differences = {name: both for each in job.attempts for name, both in _differences(each)}
    seen = [each.as_measured or each for each in job.attempts if each.runs]
    ours = [
        (run.ncpus, run.memory_asked_for, count_gpus(run.gpus, run.exec_vnode), run)
        for each in seen
        for run in each.runs
    ]
    waits = [each["wait"] for each in slices if each["wait"] not in (None, UNKNOWN_WAIT)]
    theirs = [(each.ncpus, each.memory_limit, each.gpu_count, each) for each in by_scheduler]
    return {
        **{name: value or None for name, value in labels_of(last).items()},
        **{name: sum(each[name] for each in slices) for name in MEASURES},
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
        "start": min(start for start, _ in spans),
        "end": max(end for _, end in spans),
        "record_count": len(records),
        "has_run": bool(slices),
        "is_mixed": bool(slices) and bool(job.attempts[1:] or slices[0]["listed_job"]),
        "wait": sum(waits) if waits else None,
        "measured": bool(runs),
        "in_scheduler": bool(by_scheduler),
        "differs_in": json.dumps(differences, sort_keys=True) if differences else None,
        **_by_one_side("ours", ours),
        **_by_one_side("scheduler", theirs),
    }


def _by_one_side(side: str, parts: Sequence[tuple[Any, Any, Any, Run | Attempt]]) -> dict[str, Any]:
    """Add up parts, each with its CPUs, memory and GPUs. With none, every figure is unknown."""
    sums = dict.fromkeys(COMPARED, 0.0)
    for ncpus, memory, gpus, part in parts:
        walltime = part.walltime or 0
        sums["allocated_cpu_seconds"] += (ncpus or 0) * walltime
        sums["memory_gib_seconds"] += (memory or 0) / GIB * walltime
        sums["gpu_seconds"] += (gpus or 0) * walltime
        sums["cput"] += part.cput or 0
    known = {name: bool(parts) for name in sums} | {
        "cput": any(p[3].cput is not None for p in parts)
    }
    return {f"{side}_{name}": sums[name] if known[name] else None for name in sums}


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
