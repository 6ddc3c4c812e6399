"""Fills a database as months of collecting, importing and billing would have."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import Connection

from cputally import __version__
from cputally.cluster.accounting.availability import Stretch
from cputally.cluster.accounting.calendar import (
    DAY,
    HOUR,
    SECOND,
    Period,
    month_before,
    month_name,
    month_of,
)
from cputally.cluster.accounting.coverage import Gap, Node
from cputally.cluster.accounting.record import Record
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.cluster.store import database as db
from cputally.cluster.store import imports, rows, tables
from cputally.cluster.store.ingest import ingest
from cputally.cluster.store.machine import HostState, store_events, store_hosts
from cputally.config.schema import Config
from cputally.model.attempt import Attempt
from cputally.model.join import one_job
from demo.jobs import HOSTS, STEP_NAMES, USERS, Generator, MadeUp

RATES = """currency = "EUR"
[[rates]]
cpu_hour = 0.02
memory_gib_hour = 0.002
gpu_hour = 0.5
"""


DEPARTMENTS = {"life-sciences": ["genomics"], "physical-sciences": ["materials", "climate"]}
GRANTS = {"genomics": 1500, "materials": 9000, "physical-sciences": 40000}
WAITING = {"researcher": "Priority", "student2": "AssocGrpCpuLimit", "postdoc2": "Resources"}


def _measured(run: MadeUp) -> Record:
    return replace(Record.of_run(run.job, "", HOSTS.index(run.job.host) + 1), trace=run.trace)


def _by_the_scheduler(runs: Sequence[MadeUp]) -> Record:
    attempt = one_job([run.job for run in runs]).latest
    named = {"raw_id": runs[0].job.jobid, "host_names": [run.job.host for run in runs]}
    wait = round(random.Random(attempt.start).expovariate(1 / 60) * attempt.ncpus)
    named |= dict.fromkeys(("submitted", "eligible"), attempt.start - wait)
    steps = [
        replace(step, name=STEP_NAMES.get(step.id, step.id), tasks=()) for step in attempt.steps
    ]
    own = replace(attempt, runs=(), breaches=[], qos="normal", steps=tuple(steps), **named)
    return Record.of_attempt(own, "")


def _waiting(now: int) -> Iterator[Record]:
    for number, (user, reason) in enumerate(WAITING.items()):
        asked = {"ncpus": 64, "memory_limit": 128 << 30, "walltime_limit": 86400}
        whose = {"user": user, "account": USERS[user][0], "queue": "main", "name": "scale-up"}
        attempt = Attempt(str(90000 + number), scheduler="slurm", state="queued", **asked | whose)
        attempt.submitted, attempt.wait_reason = round(now / SECOND) - 600 * number, reason
        yield Record.of_attempt(attempt, "")


def _store_machine(connection: Connection, since: int, now: int) -> None:
    """Every host is in every queue, and one was down for two days."""
    hosts = [HostState(host, 20, 64 << 30, 1, ["main", "short", "gpu"], False) for host in HOSTS]
    store_hosts(connection, "", hosts, since, as_whole=True)
    outage = Stretch(now - 5 * DAY, now - 3 * DAY, "", HOSTS[2], 20, 64 << 30, 1, is_down=True)
    store_events(connection, "", [outage], since)


def _nodes_and_gaps(now: int) -> tuple[list[Node], list[Gap]]:
    # Nothing polls these, and the long interval keeps them from ever being overdue.
    fresh = {"interval": 1000 * DAY, "version": __version__, "contacted": now, "read_until": now}
    nodes = [Node(n, f"http://{host}:19306", "", host, **fresh) for n, host in enumerate(HOSTS, 1)]
    down = dict.fromkeys(("contacted", "read_until"), now - HOUR)
    nodes.append(
        Node(17, "http://n17:19306", "", "n17", **fresh | down, problem="connection refused")
    )
    return nodes, [
        Gap(7, "agent_down", 0, now - 9 * HOUR, now - 8 * HOUR),
        Gap(7, "agent_down", 1, now - 20 * HOUR, now - 19 * HOUR),
        Gap(7, "unattributed", 0, now - 9 * HOUR, now - 8 * HOUR, 11 * HOUR),
    ]


def fill(database: db.Database, config: Config, days: int) -> None:
    now, calendar = db.now(), database.calendar
    starts = list(Generator(now / SECOND).history(days))
    # The nodes missed one job, and the records of another come after its month is closed.
    missed, late = starts[-40], starts[len(starts) * 3 // 5]
    arrivals = [_by_the_scheduler(runs) for runs in starts if runs is not late]
    arrivals += (_measured(run) for runs in starts if runs not in (missed, late) for run in runs)
    with database.writing() as connection:
        for table, own in zip((tables.nodes, tables.gaps), _nodes_and_gaps(now), strict=True):
            rows.insert(connection, table, [each._asdict() for each in own])
        ingest(connection, [*arrivals, *_waiting(now)])
        _store_machine(connection, now - (days + 31) * DAY, now)
        imports.add(connection, "", Period(now - (days + 31) * DAY, now + 1000 * DAY))
    month, first = month_of(calendar.day_of(now)), month_of(calendar.day_of(now - days * DAY))
    ended = []
    while (month := month_before(month)) >= first:
        ended.append(month_name(month))
    admin = Reports(database, config, Viewer("admin", is_admin=True))
    for name in reversed(ended):
        admin.ask("close", {"month": name, "force": True})
    admin.ask("credit", {"account": "genomics", "amount": 25, "reason": "the file system was down"})
    today = calendar.local(now).date()
    year = {"since": today - timedelta(days), "until": today + timedelta(365 - days)}
    for account, amount in GRANTS.items():
        admin.ask("grant", year | {"account": account, "amount": amount})
    with database.writing() as connection:
        ingest(connection, [_by_the_scheduler(late), *map(_measured, late)])
