"""`make bench`. docs/performance.md has the method and the figures.

The agent's benchmarks need root, and the cluster's need PostgreSQL."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import advising, gpus, inside, jitter, queries, sampling, scale
from benchmarks.cluster import importing, ingest, large_store, pages, polling
from tests.support.cgroups import why_no_cgroups
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres, find_programs

POSTGRES = {"shared_buffers": "1GB", "max_wal_size": "4GB", "maintenance_work_mem": "1GB"}


def store_and_pages(server: Postgres, work: Path) -> None:
    cluster = Cluster(server.new_database(), work)
    large_store.measure(cluster, arguments.runs)
    pages.measure(cluster)


def sample(work: Path, jobs: int, hz: int, target: float, mib: int, peer: bool) -> None:
    config = "program_interval = 0" if arguments.no_programs else ""
    sampling.measure(work, jobs, hz, target, mib, arguments.window, peer, config)


OF_AGENT = {
    "128": lambda work: sample(work, 128, 100, 1.15, 55, peer=not arguments.no_netdata),
    "1000": lambda work: sample(work, 1000, 10, 1.2, 58, peer=False),
    "inside": lambda work: inside.measure(work, arguments.window),
    "gpus": lambda work: gpus.measure(work, arguments.window),
    "scale": lambda work: scale.measure(work, arguments.window / 2),
    "queries": queries.measure,
    "jitter": lambda work: jitter.measure(work, arguments.rounds),
}
OF_CLUSTER = {
    "ingest": lambda server, work: ingest.measure(server),
    "import": lambda server, work: importing.measure(work, arguments.earlier),
    "nodes": polling.measure,
    "store": store_and_pages,
}

OF_COMMANDS = {"advise": advising.measure}

every_name = [*OF_AGENT, *OF_COMMANDS, *OF_CLUSTER]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"of {', '.join(every_name)} (default: all)")
parser.add_argument("--window", type=float, default=60, help="seconds to measure for")
parser.add_argument("--rounds", type=int, default=15, help="of the barrier-synchronised job")
parser.add_argument("--runs", type=int, default=10_000_000, help="in `store`; each takes 2 KB")
parser.add_argument("--earlier", metavar="CPUTALLY", help="in `import`: a release to compare with")
parser.add_argument("--no-netdata", action="store_true")
parser.add_argument("--no-programs", action="store_true", help="in `128` and `1000`: leave /proc")
arguments = parser.parse_args()
names = arguments.names or every_name
if unknown := set(names) - set(every_name):
    parser.error(f"there is no benchmark {min(unknown)}")
if OF_AGENT.keys() & names and (reason := why_no_cgroups()):
    parser.error(reason)
if OF_CLUSTER.keys() & names and not find_programs():
    parser.error("the cluster's benchmarks need PostgreSQL's initdb")

for name in names:
    with tempfile.TemporaryDirectory(prefix="cputally-bench-") as directory:
        if name not in OF_CLUSTER:
            (OF_AGENT | OF_COMMANDS)[name](Path(directory))
            continue
        with Postgres(**POSTGRES, wal_level="minimal", max_wal_senders=0) as server:
            OF_CLUSTER[name](server, Path(directory))
