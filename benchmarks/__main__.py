"""`make bench`. Needs root. docs/performance.md has the method and the figures."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import jitter, queries, sampling, scale
from tests.support.cgroups import why_no_cgroups

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help="of 128, 1000, scale, queries, jitter (default: all)")
parser.add_argument("--window", type=float, default=60, help="seconds to measure for")
parser.add_argument("--rounds", type=int, default=15, help="of the barrier-synchronised job")
parser.add_argument("--no-netdata", action="store_true")
arguments = parser.parse_args()
if reason := why_no_cgroups():
    parser.error(reason)

window = arguments.window
benchmarks = {
    "128": lambda work: sampling.measure(
        work, 128, 100, (1.3, 1.2), 55, window, not arguments.no_netdata
    ),
    "1000": lambda work: sampling.measure(work, 1000, 10, (1.7, 1.5), 90, window, peer=False),
    "scale": lambda work: scale.measure(work, window / 2),
    "queries": queries.measure,
    "jitter": lambda work: jitter.measure(work, arguments.rounds),
}
for name in arguments.names or benchmarks:
    with tempfile.TemporaryDirectory(prefix="cputally-bench-") as directory:
        benchmarks[name](Path(directory))
