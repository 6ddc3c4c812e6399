"""Reads whole jobs: each run's own record, with what the job's other sources add to it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from cputally.cluster.accounting.grouping import JobRow
from cputally.cluster.accounting.run import MILLI, Run
from cputally.cluster.reports.context import Context, seconds
from cputally.cluster.reports.gaps import overdue_after
from cputally.cluster.store import clusters
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import RUN_COLUMNS, nodes, runs
from cputally.model.cluster_job import TOLD_RUN, ClusterJob, ToldRun
from cputally.model.job import Job
from cputally.util.units import whole_if_possible


def load_jobs(context: Context, rows: Sequence[JobRow]) -> list[ClusterJob]:
    """`rows` have passed the viewer's filter."""
    connection = context.connection
    query = (
        sql.select(*RUN_COLUMNS, runs.c.record, nodes.c.read_until, nodes.c.interval)
        .select_from(runs.outerjoin(nodes, nodes.c.id == runs.c.node_id))
        .where(
            db.among(connection, runs.c.lineage, {row.lineage for row in rows}),
            db.among(connection, runs.c.job_id, [row.id for row in rows]),
        )
    )
    of_job = defaultdict(list)
    stale: dict[int, dict[str, float]] = defaultdict(dict)
    for *columns, record, read_until, interval in connection.execute(query):
        run = Run._make(columns)
        of_job[run.job_id].append((run, record))
        age = context.now - (read_until or run.end)
        if run.state != "finished" and run.measured and age > overdue_after(interval or 0):
            stale[run.job_id][run.key] = seconds(age)
    unnamed = clusters.name_of_unnamed(connection)
    found = []
    for job in rows:
        own = sorted(of_job[job.id], key=lambda each: (each[0].start, each[0].key))
        told = {run.key: TOLD_RUN.validate_json(record) for run, record in own if not run.measured}
        if job.measured:
            shown = [
                _measured(Job.model_validate_json(record), run, job, told.get(run.told_key or ""))
                for run, record in own
                if run.measured
            ]
        else:
            shown = [_told(told[run.key], run, n) for n, (run, _) in enumerate(own, 1)]
        found.append(
            ClusterJob(
                id=job.id,
                cluster=job.cluster or unnamed,
                runs=shown,
                told=list(told.values()),
                measured=job.measured,
                stale=stale[job.id],
            )
        )
    return found


def _measured(record: Job, run: Run, job: JobRow, told: ToldRun | None) -> Job:
    changes: dict[str, Any] = {"user": job.user, "state": run.state, "outcome": run.outcome}
    for name in "account", "queue":
        if trusted := getattr(job, name):
            changes |= {name: trusted, f"{name}_source": "registered"}
    if run.shift:
        changes |= {"start": seconds(run.start), "end": record.end and seconds(run.end)}
    if run.state != record.state:  # it ended unseen
        changes |= {"end": seconds(run.end), "end_estimated": True, "exact": False}
    if run.held_cpus and run.held_cpus not in (run.cpus, run.claimed_cpus):
        ncpus, average = whole_if_possible(run.held_cpus / MILLI), record.average_cpus
        changes |= {"ncpus": ncpus, "ncpus_source": "registered", "threads": None}
        changes["efficiency"] = None if average is None else average / ncpus
    unless_known: dict[str, Any] = {"array_id": job.array_id, "name": job.name}
    if told:
        facts = told.facts
        unless_known |= {
            "reported_outcome": facts.outcome,
            "exit_status": facts.exit_status,
            "mem_request_bytes": None if run.memory else run.held_memory or None,
            **{name: getattr(facts, name) for name in ("walltime_limit", "cput_limit", "select")},
            **{name: getattr(facts, name) for name in ("host_count", "task_count")},
        }
    changes |= {name: v for name, v in unless_known.items() if getattr(record, name) is None}
    return record.model_copy(update=changes)


def _told(told: ToldRun, run: Run, number: int) -> Job:
    facts, is_finished = told.facts, run.state == "finished"
    shared = "user account queue name ncpus walltime cput cpupercent exit_status outcome select"
    shared += " host_count task_count walltime_limit cput_limit"
    average = facts.average_cpus
    return Job.model_validate(
        {name: getattr(facts, name) for name in shared.split()}
        | {name: getattr(run, name) for name in ("key", "jobid", "array_id", "scheduler", "state")}
        | {
            f"{name}_source": "registered"
            for name in ("account", "queue", "ncpus")
            if getattr(facts, name)
        }
        | {
            "run": number,
            "host": ",".join(told.hosts)[:64] or "?",
            "start": seconds(run.start),
            "end": seconds(run.end) if is_finished else None,
            "mem_request_bytes": facts.memory_limit,
            "memory_sampled_peak_bytes": facts.memory_seen,
            "average_cpus": average,
            "efficiency": average / facts.ncpus if facts.ncpus and average is not None else None,
            "final": is_finished,
        }
    )
