"""The admins' pages: who wastes most, which verdicts were given, and what the records lack."""

from starlette.responses import Response

from cputally.cluster.server.pages.visit import Visit
from cputally.report.reconcile import problem_in_words

MOST_ROWS = 50


def waste(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    by, month = visit.query.get("by", "user"), visit.months["this"]
    sort = "idle_gpu_seconds" if visit.query.get("sort") == "gpus" else "idle_cpu_seconds"
    usage = visit.ask("usage", month=month, by=by, sort=sort, top=MOST_ROWS)
    return visit.render("waste", usage=usage, by=usage["by"][0])


def verdicts(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    return visit.render("verdicts", found=visit.ask("verdicts", month=visit.months["this"]))


def coverage(visit: Visit) -> Response:
    visit.reports.viewer.must_be_admin("see this page")
    report = visit.ask("reconcile", month=visit.months["this"])
    return visit.render(
        "coverage",
        report=report,
        hosts=sorted(report["hosts"], key=lambda host: not host["gaps"]),
        most=None if "all" in visit.query else MOST_ROWS,
        problem_in_words=problem_in_words,
    )
