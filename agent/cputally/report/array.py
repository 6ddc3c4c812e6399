"""An array: one line for each task, and a total."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cputally.model.facts import JobFacts
from cputally.report import output
from cputally.report.answer import total_of
from cputally.util.text import printable, shown
from cputally.util.units import count, format_hms, format_number, format_share, format_size

Task = Sequence[JobFacts]  # each of its starts


def summary(task: Task) -> dict[str, Any]:
    """A job over all of its starts, under the names of a Job's fields."""
    last = task[-1]
    return {
        "jobid": last.jobid,
        "state": last.state,
        "outcome": last.outcome,
        "exit_status": last.exit_status,
        "ncpus": last.ncpus,
        **total(task),
    }


def total(runs: Sequence[JobFacts]) -> dict[str, Any]:
    sized = [run for run in runs if run.ncpus and run.walltime and run.cput is not None]
    allocated = sum((run.ncpus or 0) * (run.walltime or 0) for run in sized)
    peaks = [run.memory_peak for run in runs if run.memory_peak is not None]
    return {
        "cput": total_of(runs, "cput"),
        "walltime": total_of(runs, "walltime"),
        "efficiency": (total_of(sized, "cput") or 0) / allocated if allocated else None,
        "memory_peak_bytes": max(peaks, default=None),
    }


def as_json(tasks: Sequence[Task]) -> dict[str, Any]:
    every_run = [run for task in tasks for run in task]
    return {"tasks": list(map(summary, tasks)), "total": total(every_run)}


def write_table(array: str, tasks: Sequence[Task], where: str) -> None:
    ways = Counter(_ending(summary(task)) for task in tasks)
    told = ", ".join(f"{number} {way}" for way, number in ways.most_common())
    print(printable(f"Array {array} has {count(len(tasks), 'task')} {where}: {told}."), end="\n\n")
    whole = as_json(tasks)
    rows = [
        [
            each.get("jobid", "total"),
            _ending(each) if "state" in each else "",
            shown(each.get("ncpus"), format_number) if "state" in each else "",
            shown(each["cput"], format_hms),
            shown(each["walltime"], format_hms),
            shown(each["efficiency"], format_share),
            shown(each["memory_peak_bytes"], format_size),
        ]
        for each in [*whole["tasks"], whole["total"]]
    ]
    headers = ["TASK", "OUTCOME", "NCPUS", "CPUT", "WALLTIME", "EFFICIENCY", "PEAK WITH CACHE"]
    output.write_table(headers, rows, left=2)
    print(printable(f"\nFor advice, ask for one task, as in: cputally job '{tasks[0][-1].jobid}'"))


def _ending(task: dict[str, Any]) -> str:
    return str(task["outcome"] or task["state"]).replace("_", " ")
