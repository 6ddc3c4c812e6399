"""The admins' pages, and the page of any report's table."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from starlette.responses import Response

from cputally.cluster.reports.balance import is_running_out
from cputally.cluster.reports.bill import BadRates, NoRates, WithRates, rates_text
from cputally.cluster.reports.question import REPORTS
from cputally.cluster.web.pages.visit import Visit, link
from cputally.model.table import Json, Table
from cputally.output import reconcile
from cputally.util.errors import NotFound
from cputally.util.units import count

WASTE = "idle_cpu_seconds allocated_cpu_seconds efficiency memory_efficiency idle_gpu_seconds jobs"
MOST_IN_THE_OVERVIEW = 5


def any_report(visit: Visit) -> Response:
    """Show the table of the report that `name` names. The rest of the query is its question."""
    asked = {name: value for name, value in visit.query.items() if name != "page"}
    name = asked.pop("name", "")
    if name not in REPORTS or REPORTS[name].writes:
        raise NotFound("there is no such report")
    if not (answer := visit.reports.ask(name, asked)).get("title"):
        raise NotFound("that report is no table")
    return visit.render("report", table=Table.from_json(answer))


def _waste(visit: Visit, by: str) -> Table:
    sort = "idle_gpu_seconds" if visit.query.get("sort") == "gpus" else "idle_cpu_seconds"
    usage = visit.table("usage", month=visit.months["this"], by=by, sort=sort)
    return usage.only(usage.about["by"][0], *WASTE.split())


def waste(visit: Visit) -> Response:
    visit.viewer.must_be_admin("see this page")
    table = _waste(visit, visit.query.get("by", "user"))
    return visit.render("waste", table=replace(table, total=None), total=table.total)


def capacity(visit: Visit) -> Response:
    by = visit.query.get("by", "queue")
    if by == "month":  # the twelve that end with this one
        this = date.fromisoformat(f"{visit.months['this']}-01")
        year, month = divmod(this.year * 12 + this.month, 12)
        period = {"since": f"{year - 1}-{month + 1:02}", "until": f"{year}-{month + 1:02}"}
    else:
        period = {"month": visit.months["this"] or ""}
    return visit.render("capacity", table=visit.table("capacity", by=by, **period), by=by)


def verdicts(visit: Visit) -> Response:
    visit.viewer.must_be_admin("see this page")
    return visit.render("verdicts", **visit.ask("verdicts", month=visit.months["this"]))


def coverage(visit: Visit) -> Response:
    visit.viewer.must_be_admin("see this page")
    report = visit.ask("reconcile", month=visit.months["this"])
    return visit.render(
        "coverage",
        report=report,
        kinds=reconcile.COUNTS,
        account_table=Table(reconcile.ACCOUNT_COLUMNS, report["accounts"]),
        job_table=Table(reconcile.JOB_COLUMNS, report["jobs"]),
        missing_table=Table(reconcile.MISSING_COLUMNS, report["missing"]),
        host_table=Table(reconcile.HOST_COLUMNS, sorted(report["hosts"], key=_has_no_gap)),
    )


def _has_no_gap(host: Json) -> bool:
    return not host["gaps"]


def overview(visit: Visit) -> Response:
    table = _waste(visit, "user")
    rows = list(table.rows)
    return visit.render(
        "overview",
        machine=visit.table("capacity", month=visit.months["this"]).total,
        total=table.total,
        table=replace(table, rows=rows[:MOST_IN_THE_OVERVIEW], total=None),
        users=len(rows),
        attention=list(_what_needs_attention(visit, table.gaps or [])),
    )


def _what_needs_attention(visit: Visit, gaps: list[Json]) -> Iterator[tuple[str, str]]:
    """Yield each matter in words, with the page that has more."""
    month, before = visit.months["this"], visit.months["before"]
    unread = [gap for gap in gaps if gap["host"] and gap["reason"] in ("unreachable", "not_read")]
    if hosts := {gap["host"] for gap in unread}:
        yield f"{count(len(hosts), 'host')} cannot be read", link("coverage")
    if others := [gap for gap in gaps if gap not in unread and gap["reason"] != "not_ended"]:
        yield f"This month's figures have {count(len(others), 'other gap')}", link("coverage")
    given = visit.ask("verdicts", month=month)["counts"]
    if any(kind.endswith(":kill") for kind in given):
        yield "Jobs have been killed by policy", link("", month=month, verdict=":kill")
    try:
        with visit.reports.context() as context:
            rates_text(context, WithRates())
    except NoRates:
        return
    except BadRates as error:
        yield str(error), link("accounts")
        return
    today = visit.state.database.calendar.day_of(visit.now)
    if ending := [row for row in visit.ask("balance")["rows"] if is_running_out(row, today)]:
        yield f"The grants of {count(len(ending), 'account')} are running out", link("balances")
    is_open = visit.ask("status")["last_closed"] != before
    if is_open and visit.ask("usage", month=before)["rows"]:
        yield f"The bill for {before} has not been closed", link("accounts", month=before)
