"""Makes all that is derived again from the stored records.

It is one transaction, so readers see the old figures until it ends, and an interruption loses
nothing.
"""

from collections.abc import Callable
from dataclasses import replace

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.accounting.record import Record
from cputally.cluster.store import rows
from cputally.cluster.store.billing import Books
from cputally.cluster.store.ingest import derive
from cputally.cluster.store.records import load_records
from cputally.cluster.store.tables import (
    attempts,
    closed_months,
    jobs,
    profiles,
    runs,
    slices,
    totals,
    waits,
)
from cputally.model.profile import Trace

BATCH = 2000
Progress = Callable[[int, int], None]  # is given how many records are done, of how many


def rebuild(connection: Connection, progress: Progress) -> int:
    """Return how many records there are. The caller holds the write lock."""
    calendar = rows.calendar_of(connection)
    settled = list(
        connection.scalars(sql.select(closed_months.c.month).where(~closed_months.c.changed))
    )
    connection.execute(jobs.delete())
    connection.execute(slices.delete())
    connection.execute(totals.delete().where(totals.c.day >= calendar.first_kept_day))
    connection.execute(waits.delete().where(waits.c.month >= calendar.first_kept_day))
    Books(connection, calendar).add_up_days_again()
    count = sql.select(sql.func.count())
    whole = sum(connection.scalar(count.select_from(table)) or 0 for table in (runs, attempts))
    done, last = 0, ""
    while keys := _next_job_keys(connection, last):
        records = load_records(connection, "job_key", keys)
        derive(connection, calendar, records, _with_new_midnights(connection, calendar, records))
        done, last = done + len(records), keys[-1]
        progress(done, whole)
    # No record has changed, so no closed month has.
    still_settled = closed_months.update().where(closed_months.c.month.in_(settled))
    connection.execute(still_settled.values(changed=False))
    return done


def _next_job_keys(connection: Connection, last: str) -> list[str]:
    parts = (
        sql.select(key).where(key > last).distinct().order_by(key).limit(BATCH).subquery().select()
        for key in (runs.c.job_key, attempts.c.job_key)
    )
    return list(connection.scalars(sql.union(*parts).order_by("job_key").limit(BATCH)))


def _with_new_midnights(
    connection: Connection, calendar: Calendar, records: dict[str, Record]
) -> dict[str, Record]:
    """Return the records whose waypoints are of another time zone, with those of this one."""
    moved = {
        key: timeline
        for key, each in records.items()
        if (timeline := each.timeline()).midnights(calendar)
        != [point["moment"] for point in each.waypoints]
    }
    query = profiles.select().where(rows.among(connection, profiles.c.key, moved))
    traces = {row["key"]: Trace.model_validate(row) for row in rows.read(connection, query)}
    return {
        key: replace(records[key], waypoints=own.new_waypoints(calendar, own, traces.get(key)))
        for key, own in moved.items()
    }
