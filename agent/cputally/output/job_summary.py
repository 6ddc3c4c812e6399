"""The summary of one run, in words that its owner understands."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cputally.model.attempt import Attempt
from cputally.model.device_use import JobGpu
from cputally.model.profile import Row, cput_at
from cputally.model.run import FIGURES, Run
from cputally.model.units import DATE, SECONDS, SHARE
from cputally.output import answer as text
from cputally.output.answer import listed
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


def why_a_lower_bound(run: Run) -> str | None:
    if run.closed_by in ("downtime", "reboot"):
        cause = "while the agent was down" if run.closed_by == "downtime" else "before a reboot"
        return f"It ended {cause}. These figures are from its last checkpoint: a lower bound."
    if run.exact is False:
        return (
            "Its cgroup was removed before its last counters were read, so cput is a lower bound."
        )
    return None


def _cpus(cpus: float) -> str:
    return count(round(cpus, 2), "CPU")


def figures(
    run: Run, rows: Sequence[Row], date: Callable[[float], str] = DATE.show
) -> Iterator[tuple[str, str | None]]:
    yield "Job", f"{run.jobid}, run {run.run} on {run.host} ({run.scheduler}): {run.state}"
    yield "Name", run.name
    yield "Owner", listed(("{}", run.user), ("account {}", run.account), ("queue {}", run.queue))
    for label, moment, is_estimated in (
        ("Started", run.start, run.start_estimated),
        ("Ended", run.end, run.end_estimated),
    ):
        if moment:
            yield label, f"{date(moment)} (estimated)" if is_estimated else date(moment)
    ncpus = run.ncpus and run.ncpus_source and f"{_cpus(run.ncpus)} ({SOURCES[run.ncpus_source]})"
    yield (
        "Asked for",
        listed(
            ("{}", ncpus or "an unknown number of CPUs"),
            ("{} of memory", shown(run.memory_asked_for, format_size)),
            ("walltime {}", shown(run.walltime_limit, format_hms)),
            ("cput {}", shown(run.cput_limit, format_hms)),
            ("{}", count(len(run.gpus), "GPU") if run.gpus else None),
        ),
    )
    rows_of_figures = _declared_figures(run)
    rows_of_figures["Time"] += [
        ("walltime {}", shown(run.walltime, SECONDS.in_sentence)),
        ("suspended {}", shown(run.suspended or None, SECONDS.in_sentence)),
    ]
    rows_of_figures["Memory"].insert(
        0, ("{}", text.memory_peaks(Attempt.from_run_fields(vars(run))))
    )
    for label, parts in rows_of_figures.items():
        yield label, listed(*parts)
        if label == "GPUs":
            yield from (("", _one_gpu(gpu)) for gpu in run.gpu_devices)
    yield "CPU use", sparkline(rows, run.threads or run.ncpus or 1)


def _one_gpu(gpu: JobGpu) -> str:
    name = listed(("{}", gpu.model), ("({})", gpu.uuid[:12])).replace(", (", " (")
    figures = listed(
        ("busy {}", shown(gpu.utilization, SHARE.in_sentence) or "for an unknown time"),
        ("{}", shown(gpu.memory_peak_bytes, format_size)),
        ("{}", shown(gpu.energy_joules, format_energy)),
        ("{}", gpu.shared and "shared"),
    )
    return f"{name}: {figures}"


def _declared_figures(run: Run) -> dict[str, list[tuple[str, str | None]]]:
    rows = defaultdict(list)
    for figure in FIGURES:
        if (column := figure.display) and column.summary:
            value = getattr(run, figure.name)
            label, words = column.summary
            is_hidden = column.hide_zero and not value
            rows[label].append(
                (words, None if is_hidden else shown(value, column.unit.in_sentence))
            )
    return rows


def sparkline(rows: Sequence[Row], least_scale: float) -> str | None:
    """Return bars of CPU use, each the average over an equal stretch of time."""
    if len(rows) < 2 or rows[-1].elapsed_seconds <= rows[0].elapsed_seconds:
        return None
    elapsed, cputs = [row.elapsed_seconds for row in rows], [row.cput_seconds for row in rows]
    step = (elapsed[-1] - elapsed[0]) / SPARKLINE_WIDTH
    totals = [cput_at(elapsed, cputs, elapsed[0] + n * step) for n in range(SPARKLINE_WIDTH + 1)]
    usage = [(later - earlier) / step for earlier, later in itertools.pairwise(totals)]
    scale = max(*usage, least_scale)
    bars = "".join(BARS[round(cpus / scale * (len(BARS) - 1))] for cpus in usage)
    return f"{bars}  (top: {_cpus(scale)})"
