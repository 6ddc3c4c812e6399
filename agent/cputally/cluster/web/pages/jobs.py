"""The list of jobs, and one job."""

from dataclasses import replace
from typing import get_args

from starlette.responses import RedirectResponse, Response

from cputally.cluster.reports import jobs as reports
from cputally.cluster.reports.browse import SORTS
from cputally.cluster.reports.catalog import as_usage_errors
from cputally.cluster.reports.context import Context
from cputally.cluster.web.pages.visit import Visit, link
from cputally.model.job import Job
from cputally.model.job_id import is_array_of, number_of
from cputally.model.outcome import Outcome
from cputally.model.table import Table, shown_column
from cputally.model.units import DATE
from cputally.output import answer, device_series, job_summary
from cputally.output import hosts as shares
from cputally.output.job import answer_for, latest_as_run
from cputally.policy.job_policy import cpu_limits_of_record
from cputally.util.errors import NotFound

PERIODS = {"1d": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "365d": "Last year"}
CHIPS = "user", "account", "queue", "qos", "reservation", "array", "month"
FILTERS = "search", "outcome", *CHIPS
MOST_CHARTS = 4  # more hosts than this share one
NO_JOB = "there is no job with that id that you may see. A new job takes a minute to show"


def job_list(visit: Visit) -> Response:
    viewer, asked = visit.reports.viewer, visit.given(*FILTERS, "sort", "reverse", "page")
    sees_others = viewer.is_admin or bool(viewer.accounts)
    is_narrowed = bool(asked.keys() & {"user", "account", "array"})
    whose = visit.query.get("whose", "all" if is_narrowed else "mine") if sees_others else "mine"

    def browse(whose: str) -> tuple[str, Table]:
        # Everybody's jobs of all time can be millions.
        usual = "30d" if whose == "all" and not asked.keys() & {"array", "month"} else "any"
        since = visit.query.get("since", usual)
        own = {"user": viewer.name} if whose == "mine" else {}
        return since, visit.table("browse", **own | asked, since=None if since == "any" else since)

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
        is_filtered=bool(asked.keys() & {*FILTERS, "page"}) or since != "any",
        periods={"any": "Any time"} | PERIODS,
        outcomes=get_args(Outcome),
    )


def _sorts(visit: Visit, whose: str) -> dict[str, tuple[str, str | None]]:
    """Return, by column, the link that sorts by it, and the direction if the list is sorted so."""
    is_reversed, sorts = "reverse" in visit.query, {}
    for sort, column in SORTS.items():
        is_chosen = visit.query.get("sort", "end") == sort
        way = "ascending" if (sort in ("name", "efficiency")) != is_reversed else "descending"
        target = visit.here(
            whose=whose, sort=sort, reverse=1 if is_chosen and not is_reversed else None
        )
        sorts[column] = target, way if is_chosen else None
    return sorts


def _find(visit: Visit, context: Context) -> tuple[Job | None, reports.JobRow, int]:
    """Return the job, or None for an array, its row, and how many earlier jobs had the same id."""
    with as_usage_errors():
        asked = reports.JobQuestion.model_validate(visit.given("jobid", "id", "cluster"))
    rows, earlier = reports.find_rows(context, asked)
    if not rows:
        raise NotFound(NO_JOB)
    if asked.id is None and any(is_array_of(asked.jobid, r.jobid, r.array_id) for r in rows):
        return None, None, 0
    return reports.load_jobs(context, rows[-1:])[0], rows[-1], earlier


def one_job(visit: Visit) -> Response:
    with visit.reports.context() as context:
        job, row, earlier = _find(visit, context)
        if not job:
            array = number_of(visit.query["jobid"])
            return RedirectResponse(link("", array=array), 303)
        like_jobs = reports.like_jobs(context, row, job)
        profiled = reports.with_profiles(context, [run.key for run in job.runs])
    hosts = sorted({run.host for run in job.runs if run.key in profiled})
    chosen, run = visit.query.get("host"), latest_as_run(job)
    charted: list[str | None] = [*hosts] if len(hosts) <= MOST_CHARTS else [None]
    figures = job_summary.figures(run, [], visit.date) if run else answer.figure_rows(job.latest)
    by_host = shares.table(job).only(
        "host", "state", "ncpus", "cput", "efficiency", "memory_peak_bytes"
    )
    by_host.columns = [*by_host.columns, shown_column("Started", "start", DATE)]
    return visit.render(
        "job",
        job=job,
        total=job.total(),
        facts=job.latest,
        answer=answer_for(job, visit.state.config.advice, like_jobs),
        figures=figures,
        by_host=replace(by_host, total=None),
        remarks=list(shares.remarks(job)),
        hosts=hosts,
        charted=[chosen] if chosen in hosts else charted,
        has_memory=_has_memory(job),
        panels=_panel_count(job),
        earlier=earlier,
    )


def _has_memory(job: Job) -> bool:
    return any(run.memory_peak_bytes or run.memory_sampled_peak_bytes for run in job.runs)


def _panel_count(job: Job) -> int:
    return 1 + _has_memory(job) + len(device_series.panels_of(job.runs))


def chart(visit: Visit) -> Response:
    # matplotlib takes a second and 40 MiB to import, which a service with no visitors can spare.
    from cputally.cluster.web.pages import job_chart
    from cputally.cluster.web.pages.canvas import Canvas

    with visit.reports.context() as context:
        job, *_ = _find(visit, context)
        if not job or not (timeline := job_chart.Timeline(job.runs, visit.query.get("host"))).runs:
            raise NotFound(NO_JOB)
        for key, trace in reports.traces(context, list(timeline.runs)):
            timeline.add(key, trace)
    limits = cpu_limits_of_record(list(timeline.runs.values())[-1], visit.state.config)
    with Canvas(visit.query, _panel_count(job)) as canvas:
        job_chart.draw(canvas, timeline, limits)
        return canvas.response()
