"""Each page over HTTP, against the reports that it shows, on the large store."""

import re

from benchmarks.cluster.made_up import FIRST
from benchmarks.rig import report, timed
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.config.load import load
from tests.support.agent import fetch
from tests.support.cluster import GIB, Cluster, run
from tests.support.cluster_service import ServiceProcess, token_of, with_tokens

MONTH, WIDE_JOB = {"month": "2025-11"}, "999999999"
OF_A_JOB = "job", "timeline"
ACCOUNT = MONTH | {"account": "a7"}
# The page, who asks, and its reports.
PAGES = [
    ("", "u7", [("browse", {"user": "u7"})]),
    (
        "?whose=all&month=2025-11&sort=idle_cpu_seconds",
        "admin",
        [("browse", MONTH | {"sort": "idle_cpu_seconds"})],
    ),
    ("job?jobid=4711", "admin", [(name, {"jobid": "4711"}) for name in OF_A_JOB]),
    (f"job?jobid={WIDE_JOB}", "admin", [(name, {"jobid": WIDE_JOB}) for name in OF_A_JOB]),
    ("accounts?month=2025-11", "admin", [("bill", MONTH)]),
    (
        "account?name=a7&month=2025-11",
        "admin",
        [("bill", ACCOUNT), ("bill", ACCOUNT | {"month": "2025-10"}), ("usage", ACCOUNT)],
    ),
    ("statement?name=a7&month=2025-11", "admin", [("bill", ACCOUNT), ("usage", ACCOUNT)]),
    ("waste?month=2025-11", "admin", [("usage", MONTH | {"by": "user"})]),
    ("verdicts?month=2025-11", "admin", [("verdicts", MONTH)]),
    ("coverage?month=2025-11", "admin", [("reconcile", MONTH)]),
    ("capacity?month=2025-11", "admin", [("capacity", MONTH | {"by": "queue"})]),
    ("balances", "admin", [("balance", {})]),
    ("explain", "u7", []),
]


def measure(cluster: Cluster) -> None:
    print("Each page, and its reports, as medians of 7")
    memory = {"mem_request_bytes": 64 * GIB, "memory_peak_bytes": 40 * GIB}
    week = [run(WIDE_JOB, FIRST, 7 * 24, 64, host=f"n{n:03}", **memory) for n in range(100)]
    cluster.store(*week, shares=[1 + n % 7 for n in range(7 * 24 * 120)])  # a point every 30 s
    cluster.configure(with_tokens(cluster.directory, "admin", "u7") + 'admins = ["admin"]')
    config = load(cluster.config_file).config
    with ServiceProcess(cluster) as service, cluster.open() as database:

        def get(path: str, user: str = "admin") -> bytes:
            with fetch(
                f"{service.url}/{path}", {"Authorization": f"Bearer {token_of(user)}"}
            ) as got:
                return got.read()

        for path, user, questions in PAGES:
            reports = Reports(database, config, Viewer(user, user == "admin"))
            own = timed(lambda _, r=reports, q=questions: [r.ask(*each) for each in q], 7)
            page = timed(lambda _, asked=(path, user): get(*asked), 7)
            figures, most = f"{page * 1e3:.0f}, {own * 1e3:.0f} ms", 1.5 * own + 0.05
            report(f"/{path}", figures, f"{most * 1e3:.0f} ms", page <= most)
        wide = get(f"job?jobid={WIDE_JOB}")
        files = re.findall(r'<(?:img|script|link)[^>]* (?:src|href)="\./([^"]*)"', wide.decode())
        size = len(wide) + sum(len(get(name.replace("&amp;", "&"))) for name in set(files))
        report("a week on 100 hosts, with all that it loads", f"{size:,} bytes", "1 MB", size < 1e6)
