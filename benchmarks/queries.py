"""Queries, totals, long reports and pruning, on a million records."""

import itertools
import re
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.rig import report
from cputally.config.schema import Ledger
from cputally.daemon.recorder.pruner import Pruner
from cputally.daemon.recorder.store import Batch, Entry, Store
from cputally.model.reading import Reading
from cputally.model.records import RecordFilter
from cputally.model.resources.memory import Memory
from cputally.model.tracked_run import TrackedRun
from cputally.model.wallclock import WallClock
from cputally.sources.ledger import LedgerReader
from cputally.sources.ledger_schema import FILE_NAME
from tests.support.agent import CPUTALLY

RECORDS = 1_000_000
DAYS = 90
DAY = 86400
TARGET = 0.1
GROUP_BY = """
    SELECT user, count(*), sum(json_extract(CAST(record AS TEXT), '$.cput')) FROM runs GROUP BY user
"""


def _fill(path: Path) -> None:
    run = TrackedRun(
        "", "node1", "b" * 36, 1, "/sys/fs/cgroup/job", "slurm", "", WallClock(0), 0, 1
    )
    figures = dict.fromkeys(Memory.model_fields, 1 << 30) | {"oom_kills": 0}
    figures |= {"cput": 55.5, "cput_user": 50.1, "cput_system": 5.4, "throttled": 0.0}
    figures |= {"waiting": 0.1, "usage_cpus": 1.0, "peak_cpus": 1.0}
    reading = Reading(60, figures, read_while_empty=True)
    model = run.job(reading, 60, 0, "removal")
    store = Store(path)
    for first in range(0, RECORDS, 10_000):
        batch = Batch()
        for number in range(first, first + 10_000):
            fields = {
                "key": f"node1:{'b' * 36}:{number}",
                "jobid": str(number),
                "user": f"u{number % 50}",
            }
            job = model.model_copy(update=fields | {"end": number * DAYS * DAY / RECORDS})
            batch.entries[job.key] = Entry.of(job, 0.0, 0.004, None)
        store.write(batch)
    store.close()


def _database_time(state_dir: Path, ask: Callable[[LedgerReader], list]) -> tuple[float, int]:
    """Runs the reader's own statement again on a new connection, without building the models."""
    statements: list[str] = []
    with LedgerReader(state_dir) as reader:
        reader._database.set_trace_callback(statements.append)
        count = len(ask(reader))
    database = sqlite3.connect(state_dir / FILE_NAME)
    began = time.perf_counter()
    assert len(database.execute(statements[-1]).fetchall()) == count > 0
    took = time.perf_counter() - began
    database.close()
    return took, count


def _command(work: Path, *flags: str) -> tuple[float, float]:
    """Its time in seconds, and its peak memory in MiB."""
    began = time.perf_counter()
    command = [*CPUTALLY, "jobs", "--finished", "--state-dir", str(work), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        # rusage would count the memory of this process, from before the exec.
        while process.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1024


def _reports(work: Path) -> None:
    with closing(sqlite3.connect(work / FILE_NAME)) as database:
        began = time.perf_counter()
        database.execute(GROUP_BY).fetchall()
        own = time.perf_counter() - began
    took, memory = _command(work, "--totals=user")
    report("totals: the command, SQLite's GROUP BY", f"{took:.1f}, {own:.1f} s")
    report("totals / GROUP BY", f"{took / own:.2f}", "3", took <= 3 * own)
    report("peak memory of totals", f"{memory:.0f} MiB")
    for days in (1, DAYS):
        took, memory = _command(work, f"--until=@{days * DAY}")
        report(f"the table of {RECORDS * days // DAYS:,} jobs", f"{took:.1f} s, {memory:.0f} MiB")


def _pruning(work: Path) -> None:
    with closing(Store(work / FILE_NAME, check=False)) as store:
        ends = [time.perf_counter()]
        ends += (time.perf_counter() for _ in Pruner().steps(store, Ledger(max_size="128mb")))
    longest = max(later - earlier for earlier, later in itertools.pairwise(ends))
    report(
        "pruning to 128 MiB: in all, the longest step", f"{ends[-1] - ends[0]:.0f}, {longest:.2f} s"
    )


def measure(work: Path) -> None:
    print(f"Queries on {RECORDS:,} records of {DAYS} days")
    _fill(work / FILE_NAME)
    report("the ledger's size", f"{(work / FILE_NAME).stat().st_size / 2**20:.0f} MiB")
    questions = {
        "job": lambda n: lambda reader: reader.runs_of(str(n * 9973)),
        "day": lambda n: (
            lambda reader: list(reader.finished(RecordFilter(since=n * DAY, until=(n + 1) * DAY)))
        ),
    }
    for name, question in questions.items():
        times, counts = zip(
            *(_database_time(work, question(n)) for n in range(5, DAYS, 10)), strict=True
        )
        figures = f"{median(times) * 1e3:.1f}, {max(times) * 1e3:.1f} ms"
        report(
            f"by {name}, {counts[0]} records: median, worst", figures, "100 ms", max(times) < TARGET
        )
    _reports(work)
    _pruning(work)
