"""The list of jobs, one job, and the advice for each kind of job."""

from dataclasses import replace
from typing import get_args

from starlette.responses import RedirectResponse, Response

from cputally.cluster.accounting.measures import FILTERS, NONE
from cputally.cluster.reports import advice as kinds
from cputally.cluster.reports import jobs as reports
from cputally.cluster.reports.catalog import as_usage_errors
from cputally.cluster.reports.listed import SORTS
from cputally.cluster.reports.timeline import JobTimeline, View
from cputally.cluster.web.pages import admin
from cputally.cluster.web.pages.job_chart import chart_of
from cputally.cluster.web.pages.visit import Visit, link
from cputally.model.job_id import id_of_component, number_of
from cputally.model.outcome import Outcome
from cputally.model.table import Table
from cputally.output import answer, inside, job_summary
from cputally.output import hosts as shares
from cputally.output.advice import figures_of_kind
from cputally.output.job import answer_for, latest_as_run
from cputally.policy.advice.history import MOST_SEARCHED
from cputally.policy.job_policy import cpu_limits_of_record
from cputally.util.errors import NotFound

PERIODS = {
    "any": "Any time",
    "1d": "Since yesterday",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "365d": "Last year",
}
_OWN_BOXES = "search", "outcome"
CHIPS = (
    *(name for name in FILTERS if name not in _OWN_BOXES),
    *("measured", "array", "month", "until", "verdict", "problem"),
)
KINDS_ON_A_PAGE = 10
NO_JOB = "there is no job with that id that you may see. A new job takes a minute to show"


def job_list(visit: Visit) -> Response:
    viewer, asked = visit.viewer, visit.given(*_OWN_BOXES, *CHIPS, "sort", "reverse", "page")
    if viewer.is_admin and not visit.query:
        return admin.overview(visit)
    sees_others = viewer.is_admin or bool(viewer.accounts)
    is_narrowed = bool(asked.keys() & set(CHIPS))
    whose = visit.query.get("whose", "all" if is_narrowed else "mine") if sees_others else "mine"

    def browse(whose: str) -> tuple[str, Table]:
        # Everybody's jobs of all time can be millions.
        usual = "30d" if whose == "all" and not asked.keys() & {"array", "month"} else "any"
        since = "any" if "month" in asked else visit.query.get("since", usual)
        own = {"user": viewer.name} if whose == "mine" else {}
        unset = {name: "" for name in FILTERS if asked.get(name) == NONE}
        return since, visit.table(
            "browse", **own | asked | unset, since=None if since == "any" else since
        )

    since, found = browse(whose)
    if sees_others and not visit.query and not found.rows:  # they run no jobs of their own
        since, found = browse(whose := "all")
    return visit.render(
        "jobs",
        table=replace(found, total=None),
        total=found.total,
        sorts=_sorts(visit, whose),
        chips=CHIPS,
        whose=whose,
        since=since,
        sees_others=sees_others,
        is_filtered=bool(asked.keys() - {"sort", "reverse"}) or since != "any",
        periods={since: f"Since {since}"} | PERIODS if since not in PERIODS else PERIODS,
        outcomes=get_args(Outcome),
    )


def _sorts(visit: Visit, whose: str) -> dict[str, tuple[str, str | None]]:
    """Return, by column, the link that sorts by it, and the direction if the list is sorted so."""
    is_reversed, sorts = "reverse" in visit.query, {}
    for name, (_, _, is_ascending) in SORTS.items():
        is_chosen = visit.query.get("sort", "end") == name
        way = "ascending" if is_ascending != is_reversed else "descending"
        reverse = 1 if is_chosen and not is_reversed else None
        sorts[name] = (
            visit.here(whose=whose, sort=name, reverse=reverse),
            way if is_chosen else None,
        )
    return sorts


def one_job(visit: Visit) -> Response:
    with as_usage_errors():
        asked = reports.JobQuestion.model_validate(visit.given("jobid", "id", "cluster"))
        view = View.model_validate(visit.given(*View.model_fields))
    asked.jobid = id_of_component(asked.jobid) or asked.jobid
    with visit.reports.context() as context:
        if asked.id is None and reports.is_array(context, asked.jobid):
            return RedirectResponse(link("", array=number_of(asked.jobid)), 303)
        rows, earlier = reports.find_rows(context, asked)
        if not rows:
            raise NotFound(NO_JOB)
        (job,) = reports.load_jobs(context, rows[-1:])
        like_jobs = reports.like_jobs(context, rows[-1], job)
        timeline = JobTimeline.read(context, job, view)
    run, chart = latest_as_run(job), None
    if timeline.of("cpus"):
        limits = cpu_limits_of_record(list(timeline.runs.values())[-1], visit.state.config)
        chart = chart_of(timeline, limits)
    return visit.render(
        "job",
        job=job,
        total=job.total(),
        facts=job.latest,
        answer=answer_for(job, visit.state.config.advice, like_jobs),
        figures=job_summary.figures(run, [], visit.date) if run else answer.figure_rows(job.latest),
        runs=shares.table(job),
        remarks=list(shares.remarks(job)),
        chart=chart,
        timeline=timeline,
        view=view,
        inside=inside.tables(job.latest),
        earlier=earlier,
    )


def advice(visit: Visit) -> Response:
    user = visit.query.get("user", visit.viewer.name)
    with visit.reports.context() as context:
        latest = kinds.latest_by_kind(context, user).values()
        by_waste = sorted(latest, key=lambda rows: -sum(row.idle_cpu_seconds for row in rows))
        page = visit.page_of(by_waste, size=KINDS_ON_A_PAGE)
        found = [each for rows in page.items for each in kinds.advice_from(context, rows)]
    return visit.render(
        "advice",
        user=user,
        page=page,
        kinds=[(each, figures_of_kind(each)) for each in found],
        most=MOST_SEARCHED if sum(map(len, latest)) == MOST_SEARCHED else None,
    )
