"""One job by its owner's id, lists of jobs, and profiles. Somebody else's job is no job."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting.calendar import DAY, seconds
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.gaps import overdue_after
from cputally.cluster.reports.question import InPeriod, Owned, Question, Text, report
from cputally.cluster.store import clusters
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.records import load_records
from cputally.cluster.store.rows import among
from cputally.cluster.store.tables import jobs, nodes, profiles, runs
from cputally.model.attempt import Attempt
from cputally.model.job import Doubt, Job
from cputally.model.job_id import id_of_component, is_array_of, is_named, number_of, task_ids
from cputally.model.join import one_job
from cputally.model.profile import Trace
from cputally.model.run import Run
from cputally.model.table import Json
from cputally.output.job import job_json
from cputally.policy.advice.by_kind import has_run
from cputally.policy.advice.history import MOST_JOBS, MOST_SEARCHED
from cputally.policy.advice.kinds import kind_of, may_be_alike
from cputally.policy.advice.use import Use, use_of
from cputally.util.errors import NotFound, UsageError
from cputally.util.units import format_span

MAX_RUNS = 20_000  # in the answer about one id
RUNS_IN_A_PAGE = 2000
PROFILE_BYTES_IN_A_PAGE = 16 << 20
RUNS_AND_JOBS = runs.join(jobs, jobs.c.id == runs.c.job_id)
JobRow = Any  # a row of the table `jobs`


class JobQuestion(Question):
    jobid: Text
    scheduler: Text | None = None
    cluster: Text | None = None
    host: Text | None = None
    before: Text | None = None
    id: int | None = Field(default=None, ge=0, lt=1 << 62)  # in the database


class PagedQuestion(InPeriod, Owned):
    jobid: Text | None = None
    scheduler: Text | None = None
    limit: int = Field(default=500, ge=1, le=1000)


class JobsQuestion(PagedQuestion):
    finished: bool = False
    with_records: bool = False
    after: str = Field(default="", pattern=r"^(-?[0-9]{1,18}:[0-9]{1,18})?$")


class RunsQuestion(PagedQuestion):
    profiles: bool = False
    after: str = Field(default="", max_length=720, pattern=r"^(-?[0-9]{1,18}:[^\x00]+)?$")


class ProfileQuestion(Question):
    key: Text


def load_jobs(context: Context, rows: Sequence[JobRow]) -> list[Job]:
    """Return the whole jobs of rows that have passed the viewer's filter."""
    connection = context.connection
    records = load_records(connection, "job_key", {row.job_key for row in rows})
    contents = defaultdict(list)
    for record in records.values():
        contents[record.job_id].append(record.content)
    node_ids = {record.node_id for record in records.values() if record.is_open} - {None}
    by_id = {n.id: n for n in load_nodes(connection, among(connection, nodes.c.id, node_ids))}
    unnamed, found = clusters.name_of_unnamed(connection), []
    for row in rows:
        own = contents[row.id]
        job = one_job(
            [each for each in own if isinstance(each, Run)],
            [each for each in own if isinstance(each, Attempt)],
        )
        job.id, job.cluster = row.id, row.cluster or unnamed
        for run in job.runs:
            if run.state != "finished" and (kept := records.get(run.key)):
                node = by_id.get(kept.node_id or 0)
                age = context.now - ((node and node.read_until) or kept.span[1])
                if age > overdue_after(node.interval if node else 0):
                    why = f"its node was last heard from {format_span(seconds(age))} ago"
                    job.doubts[run.key] = Doubt("stale", why)
        found.append(job)
    return found


def named(jobid: str) -> sql.ColumnElement[bool]:
    """Return the rows that an owner's id may name, without the rest of an array."""
    jobid = id_of_component(jobid) or jobid
    number = number_of(jobid) or jobid
    if not (tasks := task_ids(jobid)):
        return (jobs.c.number == number) | (jobs.c.array_number == number)
    own = (jobs.c.array_id == tasks[0], jobs.c.array_id.startswith(tasks[1], autoescape=True))
    is_pbs_task = (jobs.c.number == number) & jobs.c.jobid.startswith(tasks[1], autoescape=True)
    return ((jobs.c.array_number == number) & sql.or_(*own)) | is_pbs_task


def is_array(context: Context, jobid: str) -> bool:
    """Return whether the latest job that the id names is a whole array."""
    query = jobs.select().where(named(jobid), context.viewer.sees(jobs))
    row = context.connection.execute(query.order_by(jobs.c.start.desc()).limit(1)).first()
    return bool(row and is_array_of(jobid, row.jobid, row.array_id))


def find_rows(context: Context, asked: JobQuestion) -> tuple[list[JobRow], int]:
    """Return the latest job of each id that fits, and how many earlier ones had the same id."""
    query = jobs.select().where(named(asked.jobid), context.viewer.sees(jobs))
    if asked.id is not None:
        query = query.where(jobs.c.id == asked.id)
    if asked.scheduler:
        query = query.where(jobs.c.scheduler == asked.scheduler)
    if asked.cluster is not None:
        query = query.where(
            jobs.c.cluster == clusters.stored_name(context.connection, asked.cluster)
        )
    if asked.before:
        query = query.where(jobs.c.start < context.period(InPeriod(until=asked.before)).until)
    if asked.host:
        theirs = (runs.c.job_key == jobs.c.job_key) & (runs.c.job_id == jobs.c.id)
        query = query.where(sql.exists().where(theirs, runs.c.host == asked.host))
    rows = [
        row
        for row in context.connection.execute(query)
        if is_named(asked.jobid, row.jobid, row.array_id)
    ]
    if len(names := sorted({row.cluster for row in rows})) > 1:
        shown = (repr(name or clusters.name_of_unnamed(context.connection) or "") for name in names)
        raise UsageError(
            f"the clusters {' and '.join(shown)} each have a job {asked.jobid}; "
            "choose with --cluster"
        )
    rows.sort(key=lambda row: (row.start, row.id))
    latest = list({(row.scheduler, row.jobid): row for row in rows}.values())
    if latest and len({row.scheduler for row in rows}) == 1:
        # An id that is used again may have been an array before, or may be one now.
        newest = rows[-1].user, rows[-1].array_number
        latest = [row for row in latest if (row.user, row.array_number) == newest or not row.user]
    return latest, len(rows) - len(latest)


def like_jobs(context: Context, row: JobRow, job: Job) -> list[Use]:
    """Return what the latest jobs of this one's kind needed, as far as the viewer may see them."""
    if not (row.user and (kind := kind_of(job.latest))):
        return []
    columns = (jobs.c[name] for name in "id job_key cluster name jobid array_id state".split())  # noqa: SIM905
    query = sql.select(*columns).where(jobs.c.user == row.user, context.viewer.sees(jobs))
    rows = [
        other
        for other in context.connection.execute(
            query.order_by(jobs.c.end.desc()).limit(MOST_SEARCHED)
        )
        if (other.cluster, other.state) == (row.cluster, "finished")
        and other.id != row.id
        and may_be_alike(job.latest, other.name, other.array_id or other.jobid)
    ]
    return [
        use_of(other.attempts, context.config.advice)
        for other in load_jobs(context, rows[:MOST_JOBS])
        if has_run(other) and kind_of(other.latest) == kind
    ]


@report("job")
def job(context: Context, asked: JobQuestion) -> Json:
    rows, earlier = find_rows(context, asked)
    if sum(row.record_count for row in rows) > MAX_RUNS:
        raise UsageError(f"{asked.jobid} has more than {MAX_RUNS} runs; ask for one of its tasks")
    found = load_jobs(context, rows)
    # The tasks of an array are listed without advice.
    alone = [
        (row, each)
        for row, each in zip(rows, found, strict=True)
        if len(rows) == 1 or row.jobid == asked.jobid
    ]
    return {
        "jobs": list(map(job_json, found)),
        "like_jobs": {
            str(row.id): [use.as_json() for use in like_jobs(context, row, each)]
            for row, each in alone
        },
        "earlier": earlier,
        "advice": context.config.advice.model_dump(mode="json"),
    }


def _chosen(context: Context, asked: PagedQuestion) -> sql.ColumnElement[bool]:
    given = asked.model_dump(include={"jobid", "scheduler"}, exclude_none=True)
    return sql.and_(context.chosen(jobs, asked), *(jobs.c[n] == v for n, v in given.items()))


@report("jobs")
def list_jobs(context: Context, asked: JobsQuestion) -> Json:
    """Return a page of jobs by their ends. Without `finished`, those of the last 24 hours."""
    period = context.period(asked)
    since = period.since if asked.finished else context.now - DAY
    query = jobs.select().where(_chosen(context, asked), jobs.c.state != "queued")
    if asked.finished:
        query = query.where(jobs.c.state == "finished")
    if asked.after:
        end, last_id = map(int, asked.after.split(":"))
        query = query.where((jobs.c.end > end) | (jobs.c.id > last_id))
        since = max(since, end)
    query = query.where(jobs.c.end >= since, jobs.c.end < period.until)
    query = query.order_by(jobs.c.end, jobs.c.id).limit(asked.limit + 1)
    rows = context.connection.execute(query).all()
    sizes = itertools.accumulate(row.record_count for row in rows)
    page = rows[: min(asked.limit, max(sum(size <= RUNS_IN_A_PAGE for size in sizes), 1))]
    return {
        "jobs": list(map(job_json if asked.with_records else Job.total, load_jobs(context, page))),
        "next": f"{page[-1].end}:{page[-1].id}" if len(page) < len(rows) else None,
    }


@report("runs")
def list_runs(context: Context, asked: RunsQuestion) -> Json:
    """Return a page of the runs that have finished, in the order of their ends."""
    since, until = context.period(asked)
    query = sql.select(
        runs.c.end, runs.c.key, jobs.c.id, jobs.c.job_key, jobs.c.cluster
    ).select_from(RUNS_AND_JOBS)
    query = query.where(_chosen(context, asked))
    if asked.after:
        end, last_key = asked.after.split(":", 1)
        query = query.where((runs.c.end > int(end)) | (runs.c.key > last_key))
        since = max(since, int(end))
    query = query.where(runs.c.end >= since, runs.c.end < until).order_by(runs.c.end, runs.c.key)
    rows = context.connection.execute(query.limit(asked.limit + 1)).all()
    page = rows[: asked.limit]
    theirs = load_jobs(context, list({row.id: row for row in page}.values()))
    by_key = {run.key: run for each in theirs for run in each.runs if run.state == "finished"}
    keys = [row.key for row in page if row.key in by_key]
    return {
        "runs": [by_key[key].model_dump(mode="json") for key in keys],
        "profiles": _some_profiles(context, keys) if asked.profiles else {},
        "next": f"{page[-1].end}:{page[-1].key}" if len(page) < len(rows) else None,
    }


def traces(context: Context, keys: list[str]) -> Iterable[tuple[str, Trace]]:
    query = (
        sql.select(profiles.c.key, *(profiles.c[name] for name in Trace.model_fields))
        .select_from(RUNS_AND_JOBS.join(profiles, profiles.c.key == runs.c.key))
        .where(among(context.connection, runs.c.key, keys), context.viewer.sees(jobs))
    )
    with context.connection.execute(query.execution_options(yield_per=20)) as rows:
        for key, *fields in rows:
            yield key, Trace(**dict(zip(Trace.model_fields, fields, strict=True)))


def _some_profiles(context: Context, keys: list[str]) -> Json:
    """Return as many profiles as fit. The client asks for each of the rest."""
    found, size = {}, 0
    for key, trace in traces(context, keys):
        if (size := size + len(trace.points) + len(trace.figure_points)) <= PROFILE_BYTES_IN_A_PAGE:
            found[key] = trace.model_dump(mode="json")
    return found


@report("profile")
def profile(context: Context, asked: ProfileQuestion) -> Json:
    if not (found := dict(traces(context, [asked.key]))):
        raise NotFound("there is no profile with that key")
    return found[asked.key].model_dump(mode="json")
