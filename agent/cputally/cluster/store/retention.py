"""Drops old profiles and, if the site asks for it, old jobs. Totals and bills are never dropped."""

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import Calendar, microseconds, month_of
from cputally.cluster.store import rows
from cputally.cluster.store.database import Database
from cputally.cluster.store.tables import (
    attempts,
    jobs,
    nodes,
    profiles,
    runs,
    sign_ins,
    slices,
    totals,
)
from cputally.cluster.store.totals import DETAILED
from cputally.config.cluster import Cluster

STEP = 2000


def prune_some(database: Database, config: Cluster, now: int) -> int:
    """Drop a few rows, so that polls never wait for long, and return how many."""
    with database.writing() as connection:
        connection.execute(sign_ins.delete().where(sign_ins.c.expires < now))
        # Age counts from the last time that a node agreed with this host's date.
        agreed = connection.scalar(sql.select(sql.func.max(nodes.c.read_until)))
        agreed = agreed or connection.scalar(sql.select(sql.func.max(jobs.c.end)))  # with no agents
        now, dropped = min(now, agreed or 0), 0
        if agreed and config.keep_profiles:
            is_old = profiles.c.end < now - microseconds(config.keep_profiles)
            some = sql.select(profiles.c.key).where(is_old).limit(STEP)
            dropped += connection.execute(
                profiles.delete().where(profiles.c.key.in_(some))
            ).rowcount
        if agreed and config.keep_runs:
            calendar = rows.calendar_of(connection)
            month = month_of(calendar.day_of(now - microseconds(config.keep_runs)))
            dropped += _drop_jobs(connection, calendar, max(month, calendar.first_kept_day))
        if not dropped:  # rows that every job has left
            connection.execute(totals.delete().where(totals.c.jobs == 0))
        return dropped


def _drop_jobs(connection: sql.Connection, calendar: Calendar, first_kept_day: int) -> int:
    """Drop jobs that ended before the day. The totals of the days before it are then final."""
    cutoff = calendar.start_of(first_kept_day)
    is_open = sql.exists().where(runs.c.job_key == jobs.c.job_key, runs.c.is_open)
    old = connection.execute(
        sql.select(jobs.c.id, jobs.c.job_key).where(jobs.c.end <= cutoff, ~is_open).limit(STEP)
    ).all()
    if not old:
        return 0
    ids, job_keys = [job.id for job in old], {job.job_key for job in old}
    for table in runs, attempts:
        theirs = rows.among(connection, table.c.job_key, job_keys)
        theirs &= rows.among(connection, table.c.job_id, ids)
        keys = sql.select(table.c.key).where(theirs)
        connection.execute(profiles.delete().where(profiles.c.key.in_(keys)))
        connection.execute(table.delete().where(theirs))
    rows.delete(connection, jobs.c.id, ids)
    rows.delete(connection, slices.c.job_id, ids)
    # These can be nearly as many as the jobs.
    connection.execute(
        totals.delete().where(totals.c.rollup == DETAILED, totals.c.day < first_kept_day)
    )
    rows.set_setting(connection, "first_kept_day", first_kept_day)
    rows.set_setting(connection, "kept_since", cutoff)
    return len(old)
