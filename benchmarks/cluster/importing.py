"""`cputally import` of sacct's rows, beside an earlier release's if its command is given."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cluster.made_up import ACCOUNTS, FIRST, HOSTS, QUEUES, USERS
from benchmarks.rig import report
from cputally.util.units import format_hms

HEADER = (
    "JobID|JobIDRaw|Cluster|User|Account|Partition|State|ExitCode|Submit|Start|End|Elapsed|"
    "Timelimit|TotalCPU|AllocTRES|NTasks|MaxRSS|NodeList|JobName"
)


def write_rows(path: Path, rows: int) -> None:
    """Write each job as Slurm does by default: its own row, and its batch and extern steps'."""
    chance = random.Random(1)
    with path.open("w") as file:
        print(HEADER, file=file)
        for number in range(1, rows // 3 + 1):
            user, ncpus = chance.randrange(USERS), chance.choice([1, 4, 32])
            start, host = round(FIRST + 3 * number), f"n{chance.randrange(HOSTS):03}"
            took = round(min(chance.lognormvariate(-1.8, 2.1), 14 * 24) * 3600)
            times = f"COMPLETED|0:0|{start - 60}|{start}|{start + took}|{format_hms(took)}"
            used, tres = format_hms(took * ncpus * chance.random()), f"cpu={ncpus},mem=8G,node=1"
            owner = f"u{user}|a{user % ACCOUNTS}|{chance.choice(QUEUES)}"
            step = f"c||a{user % ACCOUNTS}||{times}|"
            print(
                f"{number}|{number}|c|{owner}|{times}|14-00:00:00|{used}|billing={ncpus},{tres}|||"
                f"{host}|sweep-{number % 97}",
                f"{number}.batch|{number}.batch|{step}|{used}|{tres}|1|{number}K|{host}|batch",
                f"{number}.extern|{number}.extern|{step}|00:00.001|{tres}|1|0|{host}|extern",
                sep="\n",
                file=file,
            )


def _import(command: list[str], rows: Path, database: Path) -> tuple[float, float]:
    """Return the seconds that it took, and its peak memory in MiB."""
    began = time.perf_counter()
    words = [*command, "import", str(rows), "--database", f"sqlite:///{database}"]
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    database.unlink()
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def measure(work: Path, earlier: str | None) -> None:
    print("Import of sacct's rows into SQLite")
    for rows in 100_000, 1_000_000:
        write_rows(path := work / "sacct.txt", rows)
        took, memory = _import([sys.executable, "-m", "cputally"], path, work / "new.sqlite")
        report(f"{rows:,} rows", f"{rows / took:,.0f} a second, {memory:.0f} MiB")
        if earlier:
            before, memory = _import([earlier], path, work / "old.sqlite")
            report("  by the earlier release", f"{rows / before:,.0f} a second, {memory:.0f} MiB")
            report("  times as fast", f"{before / took:.1f}", "5", before >= 5 * took)
