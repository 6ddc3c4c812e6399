"""The summary of one job, in words that its owner understands."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cputally.config.schema import Advice
from cputally.model.device_use import JobGpu
from cputally.model.facts import JobFacts
from cputally.model.job import FIGURES, Job
from cputally.model.profile import Row, cput_at
from cputally.model.resources.declaration import SECONDS, SHARE
from cputally.policy.advice.answer import answer
from cputally.policy.advice.finding import Answer
from cputally.report import answer as text
from cputally.report.answer import WIDTH, labelled, listed
from cputally.report.output import format_date
from cputally.util.text import shown
from cputally.util.units import count, format_energy, format_hms, format_size

BARS = "▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 48
SOURCES = {
    "registered": "as registered",
    "cpuset": "from its cpuset",
    "quota": "from its CPU quota",
    "environment": "from its environment",
}


def facts_of(job: Job) -> JobFacts:
    return JobFacts.of_records([job.model_dump()], job.run)


def answer_for(job: Job, limits: Advice) -> Answer:
    given = answer(facts_of(job), limits)
    if job.closed_by in ("downtime", "reboot"):
        cause = "while the agent was down" if job.closed_by == "downtime" else "before a reboot"
        given.add_detail(
            "lower_bound",
            f"It ended {cause}. These figures are from its last checkpoint: a lower bound.",
        )
    elif job.exact is False:
        given.add_detail(
            "lower_bound",
            "Its cgroup was removed before its last counters were read, so cput is a lower bound.",
        )
    return given


def render(
    job: Job, rows: Sequence[Row], limits: Advice, runs: Sequence[Job] = (), width: int = WIDTH
) -> str:
    return text.render(answer_for(job, limits), *blocks(job, rows, runs), width=width)


def blocks(job: Job, rows: Sequence[Row], runs: Sequence[Job]) -> tuple[str, str]:
    """`runs` are all of the job's on this host."""
    numbered = [(run.run, facts_of(run)) for run in runs]
    return labelled(figures(job, rows)), text.every_run(numbered)


def _cpus(cpus: float) -> str:
    return count(round(cpus, 2), "CPU")


def figures(
    job: Job, rows: Sequence[Row], date: Callable[[float], str] = format_date
) -> Iterator[tuple[str, str | None]]:
    yield "Job", f"{job.jobid}, run {job.run} on {job.host} ({job.scheduler}): {job.state}"
    yield "Name", job.name
    yield "Owner", listed(("{}", job.user), ("account {}", job.account), ("queue {}", job.queue))
    yield (
        "Started",
        (job.start and date(job.start) + " (estimated)" * job.start_estimated) or None,
    )
    yield "Ended", (job.end and date(job.end) + " (estimated)" * job.end_estimated) or None
    ncpus = job.ncpus and job.ncpus_source and f"{_cpus(job.ncpus)} ({SOURCES[job.ncpus_source]})"
    yield (
        "Asked for",
        listed(
            ("{}", ncpus or "an unknown number of CPUs"),
            ("{} of memory", shown(job.memory_asked_for, format_size)),
            ("walltime {}", shown(job.walltime_limit, format_hms)),
            ("cput {}", shown(job.cput_limit, format_hms)),
            ("{}", count(len(job.gpus), "GPU") if job.gpus else None),
        ),
    )
    rows_of_figures = _declared_figures(job)
    rows_of_figures["Time"] += [
        ("walltime {}", shown(job.walltime, SECONDS.in_sentence)),
        ("suspended {}", shown(job.suspended or None, SECONDS.in_sentence)),
    ]
    rows_of_figures["Memory"].insert(0, ("{}", text.memory_peaks(facts_of(job))))
    for label, parts in rows_of_figures.items():
        yield label, listed(*parts)
        if label == "GPUs":
            yield from (("", _one_gpu(gpu)) for gpu in job.gpu_devices)
    yield "CPU use", sparkline(rows, job.threads or job.ncpus or 1)


def _one_gpu(gpu: JobGpu) -> str:
    name = listed(("{}", gpu.model), ("({})", gpu.uuid[:12])).replace(", (", " (")
    figures = listed(
        ("busy {}", shown(gpu.utilization, SHARE.in_sentence) or "for an unknown time"),
        ("{}", shown(gpu.memory_peak_bytes, format_size)),
        ("{}", shown(gpu.energy_joules, format_energy)),
        ("{}", gpu.shared and "shared"),
    )
    return f"{name}: {figures}"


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
