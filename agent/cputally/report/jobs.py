"""Lists of jobs, and their totals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields
from typing import TypeVar

from cputally.model.job import Job
from cputally.report import output, pbs
from cputally.util.units import format_hms, format_number, format_size

Value = TypeVar("Value")


def shown(value: Value | None, show: Callable[[Value], str]) -> str | None:
    return None if value is None else show(value)


def _cpus(cpus: float) -> str:
    return f"{cpus:.2f}"


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _notes(job: Job) -> str:
    notes = [f"{violation.rule}:{violation.action}" for violation in job.violations]
    notes += ["oom"] * bool(job.oom_kills) + ["lower-bound"] * (job.exact is False)
    return ",".join(notes)


def write_jobs(jobs: Iterable[Job], form: str, finished: bool) -> None:
    if form == "json":
        output.write_json_list(job.model_dump(mode="json") for job in jobs)
    elif form == "csv":
        output.write_csv(list(Job.model_fields), (job.model_dump(mode="json") for job in jobs))
    elif form == "pbs":
        for job in jobs:
            print(pbs.end_record(job) if finished else pbs.qstat_entry(job))
    else:
        _write_table(jobs, finished)


def _write_table(jobs: Iterable[Job], finished: bool) -> None:
    headers = ["JOBID", "RUN", "SCHEDULER", "USER", "ENDED" if finished else "STATE", "NAME"]
    headers += ["NCPUS", "AVERAGE" if finished else "USAGE", "CPUPERCENT", "CPUT", "WALLTIME"]
    headers += ["EFF", "PEAK MEM" if finished else "MEMORY", "NOTES"]
    rows = (
        [
            job.jobid,
            str(job.run),
            job.scheduler,
            job.user,
            shown(job.end, output.format_date) if finished else job.state,
            job.name and job.name[:24],
            shown(job.ncpus, format_number),
            shown(job.average_cpus if finished else job.usage_cpus, _cpus),
            shown(job.cpupercent, lambda percent: str(int(percent))),
            shown(job.cput, format_hms),
            shown(job.walltime, format_hms),
            shown(job.efficiency, _percent),
            shown(job.memory_peak_bytes if finished else job.memory_bytes, format_size),
            _notes(job),
        ]
        for job in jobs
    )
    output.write_table(headers, rows, left=6)


@dataclass
class Total:
    runs: int = 0
    cput: float = 0.0
    walltime: float = 0.0
    # These two cover only the runs whose ncpus is known.
    allocated_cpu_seconds: float = 0.0
    efficiency: float | None = None
    lower_bounds: int = 0


def write_totals(jobs: Iterable[Job], by: str, form: str) -> None:
    totals: dict[str | None, Total] = defaultdict(Total)
    used_of_allocated: dict[str | None, float] = defaultdict(float)
    for job in jobs:
        name = getattr(job, by)
        total = totals[name]
        total.runs += 1
        total.cput += job.cput or 0.0
        total.walltime += job.walltime or 0.0
        total.lower_bounds += job.exact is False
        if job.ncpus and job.walltime:
            total.allocated_cpu_seconds += job.ncpus * job.walltime
            used_of_allocated[name] += job.cput or 0.0
            total.efficiency = used_of_allocated[name] / total.allocated_cpu_seconds
    ranked = sorted(totals.items(), key=lambda item: -item[1].cput)
    rows = [{by: name, **asdict(total)} for name, total in ranked]
    if form == "json":
        output.write_json_list(rows)
    elif form == "csv":
        output.write_csv([by, *(field.name for field in fields(Total))], rows)
    else:
        output.write_table(
            [by.upper(), "RUNS", "CPUT", "WALLTIME", "ALLOCATED", "EFFICIENCY", "LOWER BOUNDS"],
            (
                [
                    name,
                    str(total.runs),
                    *map(format_hms, (total.cput, total.walltime, total.allocated_cpu_seconds)),
                    shown(total.efficiency, _percent),
                    str(total.lower_bounds),
                ]
                for name, total in ranked
            ),
            left=1,
        )
