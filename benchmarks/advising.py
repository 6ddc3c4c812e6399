"""What `cputally advise` costs on 100,000 jobs of saved sacct text, beside only reading them."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.cluster.importing import write_rows
from benchmarks.rig import report

JOBS = 100_000
TARGET = 1.5
# It imports what the command does, so that only the work on the jobs differs.
ONLY_READ = (
    "import sys, cputally.cli.advise as advise; text = advise.SavedText(sys.exit); "
    "text.read(sys.argv[1:]); sum(1 for job in text.jobs())"
)


def _cost(*arguments: object) -> tuple[float, float]:
    """Return the CPU seconds that Python took with these arguments, and its peak MiB."""
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(work: Path) -> None:
    print(f"Advice on {JOBS:,} jobs of sacct's")
    write_rows(path := work / "sacct.txt", 3 * JOBS)
    reading, memory = _cost("-c", ONLY_READ, path)
    report("reading them", f"{reading:.1f} s, {memory:.0f} MiB")
    advising, memory = _cost("-m", "cputally", "advise", path)
    report("advise", f"{advising:.1f} s, {memory:.0f} MiB")
    report(
        "  times as long", f"{advising / reading:.2f}", str(TARGET), advising <= TARGET * reading
    )
