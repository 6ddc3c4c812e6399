"""The admins' pages of waste, verdicts and coverage, and the page of any report's table."""

from dataclasses import replace

from starlette.responses import Response

from cputally.cluster.reports.question import REPORTS
from cputally.cluster.web.pages.visit import Visit
from cputally.model.table import Column, Table, shown_column
from cputally.model.units import DATE
from cputally.output.reconcile import ACCOUNT_COLUMNS, HOST_COLUMNS, JOB_COLUMNS
from cputally.util.errors import NotFound

MOST_ROWS = 50
WASTE = "idle_cpu_seconds allocated_cpu_seconds efficiency memory_efficiency idle_gpu_seconds jobs"
VERDICT_COLUMNS = (
    Column("name", "Job"),
    Column("verdicts", "Verdict"),
    Column("user", "User"),
    Column("account", "Account"),
    Column("outcome", "Outcome"),
    shown_column("Ended", lambda job: job["end"] if job["state"] == "finished" else None, DATE),
)


def any_report(visit: Visit) -> Response:
    """Show the table of the report that `name` names. The rest of the query is its question."""
    asked = dict(visit.query)
    name = asked.pop("name", "")
    if name not in REPORTS or REPORTS[name].writes:
        raise NotFound("there is no such report")
    if not (answer := visit.reports.ask(name, asked)).get("title"):
        raise NotFound("that report is no table")
    return visit.render("report", table=Table.from_json(answer))


def waste(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    by, month = visit.query.get("by", "user"), visit.months["this"]
    sort = "idle_gpu_seconds" if visit.query.get("sort") == "gpus" else "idle_cpu_seconds"
    usage = visit.table("usage", month=month, by=by, sort=sort, top=MOST_ROWS)
    by = usage.about["by"][0]
    table = replace(usage.only(by, *WASTE.split()), total=None)
    return visit.render("waste", table=table, total=usage.total, by=by)


def verdicts(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    found = visit.ask("verdicts", month=visit.months["this"])
    return visit.render("verdicts", found=found, table=Table(VERDICT_COLUMNS, found["jobs"]))


def coverage(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    report = visit.ask("reconcile", month=visit.months["this"])
    hosts = sorted(report["hosts"], key=lambda host: not host["gaps"])
    most = None if "all" in visit.query else MOST_ROWS
    return visit.render(
        "coverage",
        report=report,
        account_table=Table(ACCOUNT_COLUMNS, report["accounts"]),
        job_table=Table(JOB_COLUMNS, report["jobs"][:most]),
        host_table=Table(HOST_COLUMNS, hosts[:most]),
        most=most,
    )
