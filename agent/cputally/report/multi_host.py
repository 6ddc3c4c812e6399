"""A job on several hosts."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

from cputally.config.schema import Advice
from cputally.model.job import Job
from cputally.model.multi_host import HostRun, MultiHostJob, facts_of_each_start
from cputally.policy.advice.answer import answer
from cputally.report import answer as text
from cputally.report import output
from cputally.util.text import printable, shown
from cputally.util.units import count, format_hms, format_number, format_share, format_size


def write_multi_host_job(
    job: MultiHostJob, runs: Sequence[Job], limits: Advice, form: str, more: dict[str, object]
) -> None:
    """`more` is added to the JSON."""
    facts = facts_of_each_start(runs)[-1]
    facts.state = None if job.state == "unknown" else job.state
    facts.cput_is_lower_bound |= not job.complete
    given = answer(facts, limits)
    if form == "json":
        output.write_json(asdict(job) | {"outcome": facts.outcome} | given.as_json() | more)
    elif form == "csv":
        output.write_csv([field.name for field in fields(HostRun)], map(asdict, job.hosts))
    else:
        print(text.render(given, text.figures(facts), *blocks(job)))


def blocks(job: MultiHostJob) -> tuple[str, str]:
    return _table(job), "\n".join(map(printable, remarks(job)))


def _table(job: MultiHostJob) -> str:
    hosts = count(len({run.host for run in job.hosts}), "host")
    owner = f" of {job.user}" if job.user else ""
    title = printable(f"Job {job.jobid}{owner} on {hosts} ({job.scheduler}): {job.state}")
    rows = [
        [
            run.host,
            (run.outcome or run.state).replace("_", " "),
            str(run.run),
            shown(run.ncpus, format_number),
            shown(run.cput, format_hms),
            shown(run.share, format_share),
            shown(run.walltime, format_hms),
            shown(run.efficiency, format_share),
            shown(run.memory_peak_bytes, format_size),
            run.data,
        ]
        for run in job.hosts
    ]
    total = ["total", "", "", shown(job.ncpus, format_number), format_hms(job.cput), ""]
    total += [format_hms(job.walltime), shown(job.efficiency, format_share), ""]
    headers = ["HOST", "STATE", "RUN", "NCPUS", "CPUT", "SHARE", "WALLTIME", "EFFICIENCY"]
    last = [*total, "ok" if job.complete else "lower bound"]
    lines = output.table_lines([*headers, "PEAK WITH CACHE", "DATA"], [*rows, last], left=2)
    return "\n".join([title, *lines])


def remarks(job: MultiHostJob) -> Iterator[str]:
    if job.imbalance is not None:
        yield (
            f"Imbalance {job.imbalance:.2f}: the CPUs on {job.busiest_host} are that many times "
            "as busy as the job's average. 1 is even."
        )
    if job.attempts > 1:
        yield f"It started {job.attempts} times. cput covers all; ncpus and imbalance, the latest."
    for run in job.hosts:
        if run.problem:
            yield f"{run.host}, run {run.run}, is {run.data}: {run.problem}."
    yield from job.warnings
