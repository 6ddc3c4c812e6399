"""Judges the advice by public traces, and fails if it misses a target on the workflows' tasks.

usage: python -m benchmarks.backtest TRACE...

A trace is Nextflow's, as CSV with raw numbers, or a log in the Standard Workload Format (*.swf).
Each becomes sacct's rows, so the advice sees what it would see of a real site.
"""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from cputally.config.schema import Advice
from cputally.formats.saved.reader import SavedText
from cputally.model.job import Job
from cputally.policy.advice.backtest import Backtest, Score
from cputally.util.units import format_hms

HEADER = "JobID|User|JobName|State|Submit|End|Elapsed|Timelimit|ReqMem|MaxRSS"
SWF_EPOCH = 1_000_000_000  # its dates count from the log's start
WAYS = {
    "in order of submission": {"only_ended": False},
    "only from ended jobs": {"only_ended": True},
    "from a single run": {"only_ended": False, "most_jobs": 1},
}


class Task(NamedTuple):
    """Times are seconds, and 0 is unknown."""

    submitted: float
    ended: float
    user: str
    name: str
    state: str
    walltime: float
    time_limit: float
    memory: float = 0
    memory_limit: float = 0


def nextflow_tasks(text: str) -> Iterator[Task]:
    for row in csv.DictReader(io.StringIO(text)):
        if row["status"] == "COMPLETED" and row["peak_rss"] != "-":
            names = "submit", "complete", "realtime", "time", "peak_rss", "memory"
            numbers = [float(row[name].strip("-") or 0) for name in names]
            submitted, ended, walltime, limit = (each / 1000 for each in numbers[:4])
            name = "nf-" + row["name"].replace(":", "_").replace(" ", "_")
            yield Task(submitted, ended, "user", name, "COMPLETED", walltime, limit, *numbers[4:])


def swf_tasks(text: str) -> Iterator[Task]:
    for fields in map(str.split, text.splitlines()):
        if len(fields) == 18 and not fields[0].startswith(";") and float(fields[3]) > 0:
            submitted, wait, walltime, limit = (max(float(fields[n]), 0) for n in (1, 2, 3, 8))
            state = "COMPLETED" if fields[10] == "1" else "FAILED"
            state = "TIMEOUT" if 0 < limit <= walltime else state
            # The program's number is spelt in letters, or it would be taken for a counter.
            name = fields[13].strip("-").translate(str.maketrans("0123456789", "ghijklmnop"))
            name = "" if fields[13] == "-1" else name
            submitted += SWF_EPOCH
            yield Task(
                submitted, submitted + wait + walltime, fields[11], name, state, walltime, limit
            )


def jobs_in(path: Path) -> list[Job]:
    read = swf_tasks if path.suffix == ".swf" else nextflow_tasks
    rows = [HEADER]
    tasks = sorted(read(path.read_text(errors="replace")), key=lambda task: task.submitted)
    for number, task in enumerate(tasks, 1):
        user, limit = f"{path.stem}.{task.user}", task.time_limit and format_hms(task.time_limit)
        ran = f"{task.state}|{task.submitted:.0f}|{task.ended:.0f}|{format_hms(task.walltime)}"
        rows.append(f"{number}|{user}|{task.name}|{ran}|{limit or ''}|{task.memory_limit:.0f}|")
        rows.append(f"{number}.batch||batch|{ran}|||{task.memory:.0f}")
    with closing(SavedText(sys.exit)) as text:
        text.read_text(path.name, io.StringIO("\n".join(rows)))
        return list(text.jobs())


def shares(score: Score) -> tuple[float, float]:
    """Return the share of the advised jobs that it killed, and of the advice that was used."""
    return score.killed / (score.advised or 1), score.used / (score.given or 1)


def report(name: str, jobs: list[Job]) -> dict[str, Backtest]:
    results = {way: Backtest(jobs, Advice(), **how) for way, how in WAYS.items()}  # type: ignore[arg-type]
    print(f"\n{name}: {len(jobs):,} jobs")
    for way, result in results.items():
        parts = [
            f"{resource} {score.advised / len(jobs):4.0%} advised, "
            "{:5.2%} killed, {:3.0%} used".format(*shares(score))
            for resource, score in (("memory", result.memory), ("time", result.time))
        ]
        print(f"  {way:<23} {result.advised / len(jobs):4.0%} advised", *parts, sep=" | ")
    return results


def main(paths: list[Path]) -> int:
    if not paths:
        sys.exit("give the traces, as in: make backtest TRACES='sizey/data/trace_*.csv'")
    tasks = []
    for path in paths:
        report(path.name, jobs := jobs_in(path))
        tasks += [] if path.suffix == ".swf" else jobs
    if not tasks:
        return 0
    in_order, _, single = report("All workflows", tasks).values()
    targets = {
        "at most 0.5% are killed for memory": shares(in_order.memory)[0] <= 0.005,
        "at most 1% are killed for time": shares(in_order.time)[0] <= 0.01,
        "at least 50% of the advised memory is used": shares(in_order.memory)[1] >= 0.5,
        "at least 90% get advice": in_order.advised >= 0.9 * len(tasks),
        "a single run kills at most 1% for memory": shares(single.memory)[0] <= 0.01,
        "a single run kills at most 1% for time": shares(single.time)[0] <= 0.01,
    }
    print("", *(f"{'met' if met else 'MISSED'}: {what}" for what, met in targets.items()), sep="\n")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main(list(map(Path, sys.argv[1:]))))
