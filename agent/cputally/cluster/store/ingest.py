"""Stores records, and keeps their jobs, slices and totals in step with them.

Each batch joins again every job that it touches, and applies the difference. So it does not matter
how often a record arrives, or whether the scheduler's comes before the node's or after.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.accounting.job_row import job_row
from cputally.cluster.accounting.record import Record
from cputally.cluster.accounting.slices import Slice, slices_of
from cputally.cluster.store import rows
from cputally.cluster.store.forgetting import without_the_forgotten
from cputally.cluster.store.records import load_records, save_records
from cputally.cluster.store.tables import closed_months, jobs, profiles, slices
from cputally.cluster.store.totals import add_slices
from cputally.cluster.store.waits import note_starts
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.model.job_id import number_of
from cputally.model.join import FURTHEST_MATCH, job_key, join, may_be_one, overlap
from cputally.model.run import Run
from cputally.util.garbage import without_garbage_collection

_DAYS = 1 << 20  # more than any day's number, so that a job and a day make one number


@dataclass
class Stored:
    new: int = 0
    changed: int = 0
    expired: list[Record] = field(default_factory=list)  # began before the days that are kept


@without_garbage_collection()
def ingest(
    connection: Connection, arrivals: Sequence[Record], lost: Collection[str] = ()
) -> Stored:
    """Store the records, and close the `lost` runs. The caller holds the write lock."""
    calendar = rows.calendar_of(connection)
    kept_since = calendar.start_of(calendar.first_kept_day)
    known = load_records(connection, "key", {*(each.key for each in arrivals), *lost})
    stored = Stored()
    updates: dict[str, Record] = {}
    for arrival in without_the_forgotten(connection, arrivals, known):
        old = updates.get(arrival.key) or known.get(arrival.key)
        if not (record := old.successor(arrival) if old else arrival):
            continue
        start, end = record.span
        if not old and start < kept_since:  # the totals of those days are final
            stored.expired.append(arrival)
            if end <= kept_since:
                continue
        waypoints = []
        if end > calendar.start_of(calendar.day_of(start) + 1):  # it goes past a midnight
            earlier = old.timeline() if old else None
            waypoints = record.timeline().new_waypoints(calendar, earlier, record.trace)
        record.waypoints, record.job_id = waypoints, old.job_id if old else 0
        updates[record.key] = record
    updates |= {key: known[key].as_lost() for key in lost if key not in updates}
    replaced = updates.keys() & known.keys()
    stored.changed, stored.new = len(replaced), len(updates) - len(replaced)
    if updates:
        keys = _job_keys(connection, [*updates.values(), *(known[key] for key in replaced)])
        derive(connection, calendar, load_records(connection, "job_key", keys), updates)
        traced = [
            {"key": key, "end": each.span[1], **vars(each.trace)}
            for key, each in updates.items()
            if each.trace
        ]
        rows.delete(connection, profiles.c.key, replaced.intersection(row["key"] for row in traced))
        rows.insert(connection, profiles, traced)
    return stored


def _task_key(record: Record) -> str | None:
    """Return the job key that a Slurm array's task has by its owner's id, such as 16_1."""
    is_task = record.content.scheduler == "slurm" and record.array_id
    return job_key(record.cluster, "slurm", record.array_id or "") if is_task else None


def _job_keys(connection: Connection, touched: Sequence[Record]) -> set[str]:
    """Return the records' job keys, with those that array tasks have under their other id."""
    tasks = {each.key: key for each in touched if (key := _task_key(each))}
    keys = {*(each.job_key for each in touched), *tasks.values()}
    if names := {each.array_id or "" for each in touched if tasks.get(each.key) == each.job_key}:
        query = sql.select(jobs.c.job_key).where(
            jobs.c.array_number.is_not(None),
            rows.among(connection, jobs.c.array_number, set(map(number_of, names))),
            rows.among(connection, jobs.c.array_id, names),
        )
        keys.update(connection.scalars(query))
    return keys


def _by_job_key(records: Collection[Record]) -> Iterable[list[Record]]:
    """Group records. Without JobIDRaw, sacct names a task 16_1, while its run has both ids."""
    tasks = defaultdict(list)
    for record in records:
        if isinstance(record.content, Run) and (key := _task_key(record)):
            tasks[key].append(record)
    groups = defaultdict(list)
    for record in records:
        for task in tasks.get(record.job_key, ()) if isinstance(record.content, Attempt) else ():
            both = record.content, task.content
            if overlap(*both) > -FURTHEST_MATCH and may_be_one(*both):
                record = replace(record, job_key=task.job_key)
        groups[record.job_key].append(record)
    return groups.values()


def jobs_of(records: Sequence[Record]) -> list[tuple[Job, list[Record]]]:
    """Return the jobs that records of one job key make, each with its records."""
    contents = [each.content for each in records]
    found = join(
        [each for each in contents if isinstance(each, Run)],
        [each for each in contents if isinstance(each, Attempt)],
    )
    if len(found) == 1:
        return [(found[0], list(records))]
    place: dict[object, int] = {}
    for number, job in enumerate(found):
        place |= dict.fromkeys([*(run.key for run in job.runs), *map(id, job.records)], number)
    own: list[list[Record]] = [[] for _ in found]
    for record, content in zip(records, contents, strict=True):
        # A record of a wait that has ended is in no attempt.
        own[place.get(content.key if isinstance(content, Run) else id(content), -1)].append(record)
    return list(zip(found, own, strict=True))


def _numbered(
    connection: Connection, records: Collection[Record]
) -> Iterator[tuple[Job, list[Record]]]:
    """Yield each job with its id. It keeps the id that its records had, and no id is used twice."""
    free = {each.job_id for each in records} - {0}
    new_ids = itertools.count(int(rows.setting(connection, "next_job_id") or 1))
    for group in _by_job_key(records):
        for job, own in jobs_of(group):
            job.id = min(free.intersection(each.job_id for each in own), default=0) or next(new_ids)
            free.discard(job.id)
            yield job, own
    rows.set_setting(connection, "next_job_id", next(new_ids))


@without_garbage_collection()
def derive(
    connection: Connection, calendar: Calendar, old: dict[str, Record], updates: dict[str, Record]
) -> None:
    """Write the updates, and all that follows from them. `old` has every record of their jobs."""
    old_ids = {each.job_id for each in old.values()}
    numbered = list(_numbered(connection, (old | updates).values()))
    new_slices: list[Slice] = []

    def job_rows() -> Iterator[rows.Row]:
        """Yield them one by one, so that PostgreSQL stores each while the next are worked out."""
        for job, own in numbered:
            new_slices.extend(parts := slices_of(job, own, calendar))
            yield job_row(job, own, parts, calendar)

    rows.delete(connection, jobs.c.id, old_ids)
    rows.insert(connection, jobs, job_rows())
    written = []
    for job, own in numbered:
        for record in own:
            if record.job_id != job.id or record is not old.get(record.key):
                record.job_id = job.id or 0
                written.append(record)
    save_records(connection, written, old)
    _replace_slices(connection, calendar, old_ids, new_slices)


def _by_job_and_day(parts: Iterable[Slice]) -> dict[int, list[Slice]]:
    grouped = defaultdict(list)
    for each in parts:
        grouped[each["job_id"] * _DAYS + each["day"]].append(each)
    return grouped


def _replace_slices(
    connection: Connection, calendar: Calendar, old_ids: set[int], parts: list[Slice]
) -> None:
    """Write only the days that differ, since most of a long job's stay as they are."""

    def in_order(day: Iterable[Slice]) -> list[Slice]:
        return sorted(day, key=lambda each: (each["attempt"], each["host"], each["start"]))

    def chosen(days: Collection[int]) -> sql.ColumnElement[bool]:
        of_jobs = rows.among(connection, slices.c.job_id, {day // _DAYS for day in days})
        if not old:
            return of_jobs
        return of_jobs & rows.among(connection, slices.c.job_id * _DAYS + slices.c.day, days)

    query = slices.select().where(rows.among(connection, slices.c.job_id, old_ids))
    old, new = _by_job_and_day(rows.read(connection, query)), _by_job_and_day(parts)
    same = {day for day in old if in_order(old[day]) == in_order(new.get(day, ()))}
    if removed := old.keys() - same:
        add_slices(connection, calendar, chosen(removed), sign=-1)
        connection.execute(slices.delete().where(chosen(removed)))
    if added := new.keys() - same:
        rows.insert(connection, slices, [each for day in new if day in added for each in new[day]])
        add_slices(connection, calendar, chosen(added))
    note_starts(connection, calendar, itertools.chain(*old.values()), parts)
    days = {each % _DAYS for each in removed | added}
    months = [
        closed.month
        for closed in connection.execute(
            sql.select(*closed_months.c["month", "since", "until"]).where(~closed_months.c.changed)
        )
        if any(
            closed.since < calendar.start_of(day + 1) and calendar.start_of(day) < closed.until
            for day in days
        )
    ]
    if months:
        touched = closed_months.update().where(closed_months.c.month.in_(months))
        connection.execute(touched.values(changed=True))
