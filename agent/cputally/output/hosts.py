"""A job's share on each of its hosts, and how even those are."""

from collections import defaultdict
from collections.abc import Iterator

from cputally.model.efficiency import CpuUse, ratio
from cputally.model.job import Job
from cputally.model.run import Run
from cputally.model.table import Column, Json, Table, data_columns, shown_column
from cputally.model.units import BYTES, NUMBER, SECONDS, SHARE
from cputally.output import render
from cputally.util.text import printable
from cputally.util.units import count

_FIELDS = """
    host run state data problem ncpus cput walltime start end memory_peak_bytes gpus share
    efficiency outcome oom_kills verdicts
""".split()  # noqa: SIM905
COLUMNS: list[Column] = [
    *data_columns(_FIELDS),
    shown_column("Host", "host"),
    shown_column("State", lambda row: (row["outcome"] or row["state"]).replace("_", " ")),
    shown_column("Run", "run", NUMBER),
    shown_column("ncpus", "ncpus", NUMBER),
    shown_column("cput", "cput", SECONDS),
    shown_column("Share", "share", SHARE),
    shown_column("Walltime", "walltime", SECONDS),
    shown_column("Efficiency", "efficiency", SHARE),
    shown_column("Peak with cache", "memory_peak_bytes", BYTES),
    shown_column("Data", "data"),
]


def _missing_hosts(job: Job) -> int:
    said = max((run.host_count or 0 for run in job.runs), default=0)
    return max(said - len({run.host for run in job.runs}), 0)


def is_complete(job: Job) -> bool:
    return not (job.warnings or _missing_hosts(job) or any(map(job.doubt_about, job.runs)))


def _state(job: Job, run: Run) -> str:
    if not (doubt := job.doubt_about(run)):
        return run.state
    return "unknown" if doubt.kind == "stale" else "finished"


def state_of(job: Job) -> str | None:
    """Return the job's state, which is `unknown` if only silent hosts may still be running it."""
    states = {_state(job, run) for run in job.latest.runs}
    ranked = "running", "suspended", "unknown", "finished"
    return next((state for state in ranked if state in states), job.latest.state)


def imbalance(job: Job) -> Json:
    """Return the busiest host's efficiency over that of all. Without ncpus, hosts count alike."""
    runs = [run for run in job.latest.runs if run.walltime and run.cput is not None]
    is_sized = all(run.ncpus for run in runs)
    on_host = defaultdict(list)
    for run in runs:
        on_host[run.host].append(run)
    in_a_second = {}
    for host, own in on_host.items():
        average = CpuUse.total(CpuUse.of(run.cput, 1, run.walltime) for run in own).efficiency
        in_a_second[host] = CpuUse.of(average, own[-1].ncpus if is_sized else 1, 1)
    if len(on_host) < 2 or not (overall := CpuUse.total(in_a_second.values()).efficiency):
        return {"imbalance": None, "busiest_host": None}
    most, host = max((use.efficiency or 0, host) for host, use in in_a_second.items())
    return {"imbalance": most / overall, "busiest_host": host}


def table(job: Job) -> Table:
    total = job.total()

    def row(run: Run) -> Json:
        doubt = job.doubt_about(run)
        return {name: getattr(run, name, None) for name in _FIELDS} | {
            "state": _state(job, run),
            "data": doubt.kind if doubt else "ok",
            "problem": doubt and doubt.text,
            "share": ratio(run.cput, total["cput"]),
            "efficiency": run.cpu_use.efficiency,
            "verdicts": [f"{each.rule}:{each.action}" for each in run.violations],
        }

    runs = [run for each in job.attempts for run in sorted(each.runs, key=lambda run: run.host)]
    summed = {name: total[name] for name in ("ncpus", "cput", "walltime", "efficiency")}
    data = "ok" if is_complete(job) else "lower bound"
    return Table(COLUMNS, list(map(row, runs)), summed | {"data": data})


def blocks(job: Job) -> tuple[str, str]:
    """Return the table of hosts as text, and the remarks on it."""
    hosts, last = count(len({run.host for run in job.runs}), "host"), job.latest
    owner = f" of {last.user}" if last.user else ""
    title = f"Job {job.runs[0].jobid}{owner} on {hosts} ({last.scheduler}): {state_of(job)}"
    lines = [printable(title), *render.text_lines(table(job))]
    return "\n".join(lines), "\n".join(map(printable, remarks(job)))


def remarks(job: Job) -> Iterator[str]:
    if (uneven := imbalance(job))["imbalance"] is not None:
        yield (
            f"Imbalance {uneven['imbalance']:.2f}: the CPUs on {uneven['busiest_host']} are that "
            "many times as busy as the job's average. 1 is even."
        )
    if missing := _missing_hosts(job):
        yield f"It had {count(missing, 'more host')}, of which this source has no record."
    if (times := len(job.attempts)) > 1:
        yield f"It started {times} times. cput covers all; ncpus and imbalance, the latest."
    for run in job.runs:
        if doubt := job.doubt_about(run):
            yield f"{run.host}, run {run.run}, is {doubt.kind}: {doubt.text}."
    yield from job.warnings
