"""A job on several hosts."""

from collections.abc import Iterator
from dataclasses import asdict, fields

from cputally.model.multi_host import HostRun, MultiHostJob
from cputally.report import output
from cputally.report.jobs import shown
from cputally.util.text import printable
from cputally.util.units import format_hms, format_number, format_size


def write_multi_host_job(job: MultiHostJob, form: str) -> None:
    if form == "json":
        output.write_json(asdict(job))
    elif form == "csv":
        output.write_csv([field.name for field in fields(HostRun)], map(asdict, job.hosts))
    else:
        _write_table(job)


def _percent(share: float | None) -> str | None:
    return shown(share, "{:.0%}".format)


def _write_table(job: MultiHostJob) -> None:
    hosts = len({run.host for run in job.hosts})
    owner = f" of {job.user}" if job.user else ""
    where = f"{hosts} host{'s' * (hosts != 1)} ({job.scheduler})"
    print(printable(f"Job {job.jobid}{owner} on {where}: {job.state}"), end="\n\n")
    rows = [
        [
            run.host,
            run.state,
            str(run.run),
            shown(run.ncpus, format_number),
            shown(run.cput, format_hms),
            _percent(run.share),
            shown(run.walltime, format_hms),
            _percent(run.efficiency),
            shown(run.memory_peak_bytes, format_size),
            run.data,
        ]
        for run in job.hosts
    ]
    total = ["total", "", "", shown(job.ncpus, format_number), format_hms(job.cput), ""]
    total += [format_hms(job.walltime), _percent(job.efficiency), ""]
    headers = ["HOST", "STATE", "RUN", "NCPUS", "CPUT", "SHARE", "WALLTIME", "EFFICIENCY"]
    last = [*total, "ok" if job.complete else "lower bound"]
    output.write_table([*headers, "PEAK MEM", "DATA"], [*rows, last], left=2)
    if remarks := list(_remarks(job)):
        print("", *map(printable, remarks), sep="\n")


def _remarks(job: MultiHostJob) -> Iterator[str]:
    if job.imbalance is not None:
        yield (
            f"Imbalance {job.imbalance:.2f}: the CPUs on {job.busiest_host} are that many times "
            "as busy as the job's average. 1 is even."
        )
    if job.attempts > 1:
        yield f"It started {job.attempts} times. cput covers all; ncpus and imbalance, the latest."
    if any(run.gpus for run in job.hosts):
        yield "It holds GPUs, and such a job's CPUs often wait for them."
    for run in job.hosts:
        if run.problem:
            yield f"{run.host}, run {run.run}, is {run.data}: {run.problem}."
    yield from job.warnings
