"""The database's time for a query by job and by day, on a million records."""

import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.rig import report
from cputally.daemon.recorder.store import Batch, Entry, Store
from cputally.model.reading import Reading
from cputally.model.records import RecordFilter
from cputally.model.resources.memory import Memory
from cputally.model.run import Run
from cputally.model.wallclock import WallClock
from cputally.records.ledger import LedgerReader
from cputally.records.ledger_schema import FILE_NAME

RECORDS = 1_000_000
DAYS = 90
DAY = 86400
TARGET = 0.1


def _fill(path: Path) -> None:
    run = Run("", "node1", "b" * 36, 1, "/sys/fs/cgroup/job", "slurm", "", WallClock(0), 0, 1)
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
