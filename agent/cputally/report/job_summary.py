"""The summary of one job, in words that its owner understands."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cputally.model.job import FIGURES, Job, Violation
from cputally.model.profile import Row, cput_at
from cputally.model.resources.declaration import SECONDS
from cputally.placement.exec_vnode import holds_gpus
from cputally.report.jobs import shown
from cputally.report.output import format_date
from cputally.util.text import printable
from cputally.util.units import format_hms, format_number, format_size

BARS = "▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 48
WIDTH = 88
UNDERUSE = 0.5
OVERUSE = 1.1
SOURCES = {
    "registered": "as registered",
    "cpuset": "from its cpuset",
    "quota": "from its CPU quota",
    "environment": "from its environment",
}
OUTCOMES = {
    "warn": "It was only warned about",
    "throttle": "It was throttled to the CPUs that it asked for",
    "kill": "It was killed",
    "impossible": "It could not be held to its request",
}


def render(job: Job, rows: Sequence[Row], width: int = WIDTH) -> str:
    lines = [f"Job {job.jobid}, run {job.run} on {job.host} ({job.scheduler}): {job.state}", ""]
    lines += [f"  {label:<10} {text}" for label, text in _facts(job, rows) if text]
    paragraphs = (textwrap.fill(printable(sentence), width) for sentence in sentences(job))
    return "\n\n".join(["\n".join(map(printable, lines)), *paragraphs])


def _listed(*parts: tuple[str, str | None]) -> str:
    return ", ".join(template.format(value) for template, value in parts if value)


def _cpus(cpus: float) -> str:
    number = format_number(round(cpus, 2))
    return f"{number} CPU{'s' * (number != '1')}"


def _facts(job: Job, rows: Sequence[Row]) -> Iterator[tuple[str, str | None]]:
    yield "Name", job.name
    yield "Owner", _listed(("{}", job.user), ("account {}", job.account), ("queue {}", job.queue))
    yield (
        "Started",
        (job.start and format_date(job.start) + " (estimated)" * job.start_estimated) or None,
    )
    yield "Ended", (job.end and format_date(job.end) + " (estimated)" * job.end_estimated) or None
    ncpus = job.ncpus and job.ncpus_source and f"{_cpus(job.ncpus)} ({SOURCES[job.ncpus_source]})"
    yield (
        "Asked for",
        _listed(
            ("{}", ncpus or "an unknown number of CPUs"),
            ("{} of memory", shown(job.mem_request_bytes or job.memory_limit_bytes, format_size)),
            ("walltime {}", shown(job.walltime_limit, format_hms)),
            ("cput {}", shown(job.cput_limit, format_hms)),
            ("GPU {}", ",".join(job.gpus)),
        ),
    )
    rows_of_figures = _declared_figures(job)
    rows_of_figures["Time"] += [
        ("walltime {}", shown(job.walltime, SECONDS.in_sentence)),
        ("suspended {}", shown(job.suspended or None, SECONDS.in_sentence)),
    ]
    for label, parts in rows_of_figures.items():
        yield label, _listed(*parts)
    yield "CPU use", sparkline(rows, job.threads or job.ncpus or 1)


def _declared_figures(job: Job) -> dict[str, list[tuple[str, str | None]]]:
    rows = defaultdict(list)
    for figure in FIGURES:
        if (column := figure.column) and column.summary:
            value = getattr(job, figure.name)
            label, words = column.summary
            is_hidden = column.hide_zero and not value
            rows[label].append(
                (words, None if is_hidden else shown(value, column.unit.in_sentence))
            )
    return rows


def sparkline(rows: Sequence[Row], least_scale: float) -> str | None:
    """Each bar is the average over its own stretch of time, however the points are spaced."""
    if len(rows) < 2 or rows[-1].elapsed_seconds <= rows[0].elapsed_seconds:
        return None
    elapsed, cputs = [row.elapsed_seconds for row in rows], [row.cput_seconds for row in rows]
    step = (elapsed[-1] - elapsed[0]) / SPARKLINE_WIDTH
    totals = [cput_at(elapsed, cputs, elapsed[0] + n * step) for n in range(SPARKLINE_WIDTH + 1)]
    usage = [(later - earlier) / step for earlier, later in itertools.pairwise(totals)]
    scale = max(*usage, least_scale)
    bars = "".join(BARS[round(cpus / scale * (len(BARS) - 1))] for cpus in usage)
    return f"{bars}  (top: {_cpus(scale)})"


def sentences(job: Job) -> Iterator[str]:
    yield from map(_violation, job.violations)
    if job.oom_kills:
        limit = f" of {format_size(job.memory_limit_bytes)}" if job.memory_limit_bytes else ""
        yield (
            f"It ran out of memory{limit}, and the kernel killed {job.oom_kills} of its processes."
        )
    if use := " ".join(_use(job)):
        yield use
    if job.closed_by in ("downtime", "reboot"):
        cause = "while the agent was down" if job.closed_by == "downtime" else "before a reboot"
        yield f"It ended {cause}. These figures are from its last checkpoint: a lower bound."
    elif job.exact is False:
        yield "Its cgroup was removed before its last counters were read, so cput is a lower bound."


def _violation(violation: Violation) -> str:
    return (
        f"{OUTCOMES[violation.action]} after {SECONDS.in_sentence(violation.elapsed_seconds)}, "
        f'under the {violation.rule} rule: "{violation.message}". That is: {violation.arithmetic}.'
        + (f" Note: {violation.detail}." if violation.action in ("warn", "impossible") else "")
    )


def _use(job: Job) -> Iterator[str]:
    asked = shown(job.ncpus, format_number)
    if job.cpupercent is not None:
        percent = int(job.cpupercent)
        request = f"; the job asked for {asked}" if asked else ""
        yield f"cpupercent {percent} is {percent / 100:.2f} CPUs{request}."
    if job.average_cpus is None:
        return
    if not job.ncpus:
        yield f"It used {_cpus(job.average_cpus)} on average."
        return
    used = format_number(round(job.average_cpus, 2 if job.average_cpus < 0.95 else 1))
    yield f"It used {used} of {_cpus(job.ncpus)} on average."
    if job.average_cpus > OVERUSE * (job.threads or job.ncpus):
        yield "Ask for more CPUs, or have the program start fewer threads (OMP_NUM_THREADS)."
    elif holds_gpus(job):
        yield "It holds GPUs, and such a job's CPUs often wait for them."
    elif job.ncpus > 1 and max(job.peak_cpus or 0, job.average_cpus) < UNDERUSE * job.ncpus:
        yield "The rest stood idle; asking for fewer would leave them to other jobs."
