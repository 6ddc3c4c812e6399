"""Stores runs, and keeps their jobs and the totals in step with them.

Each batch regroups every lineage that it touches, and applies the difference. So it does not matter
how often a record arrives, or whether the scheduler's word comes before it or after.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from cputally.cluster.accounting.amounts import with_midnights
from cputally.cluster.accounting.calendar import MINUTE, Calendar, month_of
from cputally.cluster.accounting.grouping import JobRow, adopt_tasks, jobs_of
from cputally.cluster.accounting.rollup import SUMS, Changes, View
from cputally.cluster.accounting.run import HOST_LOCAL, Run, lineage_of
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import (
    RUN_COLUMNS,
    closed_months,
    jobs,
    profiles,
    runs,
    totals,
)
from cputally.model.job_id import number_of
from cputally.model.profile import Trace

# A record closed from a checkpoint is seconds behind. One that is further behind than this comes
# from a restored ledger.
FAR_BEHIND = 5 * MINUTE
_BILLED = [SUMS.index(name) for name in ("jobs", "allocated", "memory_held", "gpus_held")]


class Arrival(NamedTuple):
    run: Run
    record: bytes
    trace: Trace | None = None


@dataclass
class Stored:
    new: int = 0
    changed: int = 0
    expired: list[Run] = field(default_factory=list)  # older than the database keeps


def load_runs(connection: Connection, condition: sql.ColumnElement[bool]) -> dict[str, Run]:
    rows = connection.execute(sql.select(*RUN_COLUMNS).where(condition))
    return {row[0]: Run._make(row) for row in rows}


def as_lost(run: Run) -> Run:
    """Closed as it was last seen. Its final record still replaces it, should that come."""
    return run._replace(is_open=False, own_state="finished", is_lower_bound=True, digest=0)


def _successor(old: Run, arrival: Arrival, calendar: Calendar) -> Run | None:
    """None if the arrival adds nothing."""
    new = arrival.run.shifted_by(old.shift)
    if new.digest == old.digest and not (old.is_open and arrival.trace):
        return None if new.node_id == old.node_id else old._replace(node_id=new.node_id)
    if old.measured:
        is_final = not old.is_open and old.digest != 0
        if is_final and (new.is_open or new.cput < old.cput or (old.reported and not new.reported)):
            return None
        if new.cput < old.cput and (new.is_open or new.end < old.end - FAR_BEHIND):
            return None if new.is_open else as_lost(old)
        if new.cluster != old.cluster and new.scheduler not in HOST_LOCAL:
            lineage = lineage_of(old.cluster, new.scheduler, new.jobid)
            new = new._replace(cluster=old.cluster, lineage=lineage)
    return with_midnights(new, old, arrival.trace, calendar)._replace(job_id=old.job_id)


def ingest(
    connection: Connection,
    calendar: Calendar,
    arrivals: Sequence[Arrival],
    lost: Iterable[Run] = (),
) -> Stored:
    """The caller holds the write lock. `lost` are open runs that their node no longer has."""
    keys = {each.run.key for each in arrivals}
    known = load_runs(connection, db.among(connection, runs.c.key, keys))
    kept_since = int(db.setting(connection, "kept_since") or calendar.all_time.since)
    stored = Stored()
    updates: dict[str, Run] = {}
    records: dict[str, bytes] = {}
    traces = {}
    for arrival in arrivals:
        key, trace = arrival.run.key, arrival.trace
        if old := updates.get(key) or known.get(key):
            run = _successor(old, arrival, calendar)
        elif arrival.run.end <= kept_since:  # the totals may have it already
            stored.expired.append(arrival.run)
            continue
        else:
            run = with_midnights(arrival.run, None, trace, calendar)
        if run:
            updates[key] = run
            if run.digest == arrival.run.digest:
                records[key] = arrival.record
                if trace:
                    traces[key] = (
                        key,
                        run.end,
                        trace.started,
                        trace.tick,
                        trace.points,
                        trace.figure_points,
                    )
    for run in lost:
        known[run.key] = run
        updates.setdefault(run.key, as_lost(run))
    stored.changed = len(updates.keys() & known.keys())
    stored.new = len(updates) - stored.changed
    if updates:
        touched = [*updates.values(), *(known[key] for key in updates if key in known)]
        _regroup(connection, calendar, _lineages(connection, touched), updates, records)
        _write_profiles(connection, traces, known)
    return stored


def _write_profiles(
    connection: Connection,
    rows: dict[str, tuple[str, int, float, float, bytes, bytes]],
    known: dict[str, Run],
) -> None:
    if replaced := rows.keys() & known.keys():
        connection.execute(profiles.delete().where(db.among(connection, profiles.c.key, replaced)))
    db.insert_rows(connection, profiles, list(rows.values()))


def _lineages(connection: Connection, touched: Sequence[Run]) -> set[str]:
    """With those of array tasks under their other id; see grouping.adopt_tasks."""
    lineages = {run.lineage for run in touched}
    tasks = [run for run in touched if run.array_id and run.scheduler == "slurm"]
    lineages |= {lineage_of(run.cluster, "slurm", run.array_id or "") for run in tasks}
    if names := {run.jobid for run in tasks if run.jobid == run.array_id}:
        lineages.update(
            connection.scalars(
                sql.select(jobs.c.lineage).where(
                    jobs.c.array_number.is_not(None),
                    db.among(connection, jobs.c.array_number, set(map(number_of, names))),
                    db.among(connection, jobs.c.array_id, names),
                )
            )
        )
    return lineages


def _regroup(
    connection: Connection,
    calendar: Calendar,
    lineages: set[str],
    updates: dict[str, Run],
    records: dict[str, bytes],
) -> None:
    old_runs = load_runs(connection, db.among(connection, runs.c.lineage, lineages))
    runs_of_job: dict[int, list[Run]] = defaultdict(list)
    for run in old_runs.values():
        runs_of_job[run.job_id].append(run)
    old_jobs = {
        row.id: JobRow._make(row)
        for row in connection.execute(
            jobs.select().where(db.among(connection, jobs.c.id, runs_of_job))
        )
    }
    changes = Changes(calendar)
    new_jobs, changed_jobs, written = [], [], []
    for job, members in _numbered(connection, list((old_runs | updates).values()), set(old_jobs)):
        old = old_jobs.pop(job.id, None)
        different = [run for run in members if run != old_runs.get(run.key)]
        if job == old and not different:
            continue
        if old:
            changes.add(old, runs_of_job[job.id], -1)
            changed_jobs.append(job._asdict())
        else:
            new_jobs.append(job)
        changes.add(job, members)
        written += different
    for merged in old_jobs.values():
        changes.add(merged, runs_of_job[merged.id], -1)
    if old_jobs:
        connection.execute(jobs.delete().where(db.among(connection, jobs.c.id, old_jobs)))
    db.insert_rows(connection, jobs, new_jobs)
    db.update_rows(connection, jobs, changed_jobs)
    _write_runs(connection, written, old_runs, records)
    _write_totals(connection, changes)


def _numbered(
    connection: Connection, every_run: list[Run], free: set[int]
) -> Iterator[tuple[JobRow, list[Run]]]:
    """A job keeps the id that its runs had, and an id is never given to another."""
    by_lineage = defaultdict(list)
    for run in adopt_tasks(every_run):
        by_lineage[run.lineage].append(run)
    new_ids = itertools.count(int(db.setting(connection, "next_job_id") or 1))
    for group in by_lineage.values():
        for job, members in jobs_of(group):
            job_id = min(free.intersection(run.job_id for run in members), default=0)
            free.discard(job_id)
            job_id = job_id or next(new_ids)
            yield job._replace(id=job_id), [run._replace(job_id=job_id) for run in members]
    db.set_setting(connection, "next_job_id", next(new_ids))


def _write_runs(
    connection: Connection, written: list[Run], old: dict[str, Run], records: dict[str, bytes]
) -> None:
    whole = [run for run in written if run.key in records]
    if replaced := [run.key for run in whole if run.key in old]:
        connection.execute(runs.delete().where(db.among(connection, runs.c.key, replaced)))
    db.insert_rows(connection, runs, [(*run, records[run.key]) for run in whole])
    db.update_rows(connection, runs, [run._asdict() for run in written if run.key not in records])


def _write_totals(connection: Connection, changes: Changes) -> None:
    rows = list(changes.rows())
    db.upsert_rows(
        connection,
        totals,
        [(*key, *numbers) for key, numbers in rows],
        lambda new: {name: totals.c[name] + new[name] for name in SUMS},
    )
    months = {
        month_of(key.bucket)
        for key, numbers in rows
        if key.view == View.OWNER_BY_DAY and any(numbers[index] for index in _BILLED)
    }
    is_touched = db.among(connection, closed_months.c.month, months)
    connection.execute(closed_months.update().where(is_touched).values(changed=True))
