"""The peak memory of `cputally explain`, on accounting logs of up to 1 GB. It needs 3 GB of disk:

.venv/bin/python -m benchmarks.explain_memory
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import report
from tests.support.saved_output import ACCOUNTING

MEGABYTES = 1, 50, 1000
# VmHWM starts afresh at exec, whereas ru_maxrss would include this process's own memory.
PEAK = (
    "import sys; from cputally.cli.main import main; status = main(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr); "
    "sys.exit(status)"
)


def write_log(path: Path, size: int) -> int:
    """Returns the number of jobs."""
    jobs = 0
    with path.open("w") as log:
        while size > 0:
            jobs += 1
            size -= log.write(ACCOUNTING.replace("4711", str(jobs)))
    return jobs


def peak_mib(log: Path, jobs: int) -> float:
    command = sys.executable, "-c", PEAK, "explain", str(log), "--format=csv"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as explain:
        assert explain.stdout and explain.stderr
        rows, errors = sum(1 for _ in explain.stdout), explain.stderr.read()
    assert (explain.returncode, rows) == (0, jobs + 1), errors
    return int(errors) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        log = Path(work, "accounting")
        for megabytes in MEGABYTES:
            jobs = write_log(log, megabytes * 10**6)
            report(f"{megabytes:,} MB, {jobs:,} jobs", f"{peak_mib(log, jobs):.1f} MiB")


if __name__ == "__main__":
    main()
