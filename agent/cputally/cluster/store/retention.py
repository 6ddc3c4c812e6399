"""Drops old profiles and, if the site asks for it, old jobs. Totals and bills are never dropped."""

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import microseconds, month_of
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import jobs, nodes, profiles, runs, sign_ins, totals
from cputally.config.cluster import Cluster

STEP = 2000


def prune_some(database: db.Database, config: Cluster, now: int) -> int:
    """One short step, so that polls never wait for long. Returns how many rows it dropped."""
    with database.writing() as connection:
        connection.execute(sign_ins.delete().where(sign_ins.c.expires < now))
        # Age counts from the last time that a node agreed with this host's date.
        agreed = connection.scalar(sql.select(sql.func.max(nodes.c.read_until)))
        now, dropped = min(now, agreed or 0), 0
        if agreed and config.keep_profiles:
            is_old = profiles.c.end < now - microseconds(config.keep_profiles)
            some = sql.select(profiles.c.key).where(is_old).limit(STEP)
            dropped += connection.execute(
                profiles.delete().where(profiles.c.key.in_(some))
            ).rowcount
        if agreed and config.keep_runs:
            calendar = database.calendar
            month = month_of(calendar.day_of(now - microseconds(config.keep_runs)))
            dropped += _drop_jobs(connection, calendar.start_of(month))
        if not dropped:  # rows that every job has left
            connection.execute(totals.delete().where(totals.c.jobs == 0))
        return dropped


def _drop_jobs(connection: sql.Connection, cutoff: int) -> int:
    # A run that goes on would come back, and be added to the totals a second time.
    is_open = sql.exists().where(runs.c.lineage == jobs.c.lineage, runs.c.is_open)
    old = connection.execute(
        sql.select(jobs.c.id, jobs.c.lineage).where(jobs.c.end <= cutoff, ~is_open).limit(STEP)
    ).all()
    if not old:
        return 0
    ids = [job.id for job in old]
    theirs = db.among(connection, runs.c.lineage, {job.lineage for job in old})
    theirs &= db.among(connection, runs.c.job_id, ids)
    keys = sql.select(runs.c.key).where(theirs)
    connection.execute(profiles.delete().where(profiles.c.key.in_(keys)))
    connection.execute(runs.delete().where(theirs))
    connection.execute(jobs.delete().where(db.among(connection, jobs.c.id, ids)))
    earlier = int(db.setting(connection, "kept_since") or cutoff)
    db.set_setting(connection, "kept_since", max(cutoff, earlier))
    return len(old)
