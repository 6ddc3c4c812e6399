"""Storing records, against COPY of the very rows that they became."""

import json
import time
from statistics import median

import psycopg

from benchmarks.cluster.made_up import FIRST, YEAR, made_up_run
from benchmarks.rig import report
from cputally.cluster.accounting.coverage import Node
from cputally.cluster.collect.agent_reader import PAGE
from cputally.cluster.collect.observations import Observer
from cputally.cluster.collect.writer import RECORDS_AT_ONCE
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import ingest
from cputally.model.agent_status import AgentStatus
from cputally.model.profile import Trace
from tests.support.cluster import ZONE, points_of
from tests.support.postgres import Postgres

RECORDS, ROUNDS = 50_000, 3
TABLES = ("runs", "jobs", "slices", "profiles", "totals")


def _ingest(url: str, pages: list[bytes], traces: dict[str, Trace]) -> float:
    """From each page's JSON to its commit."""
    fine = {"ready": True, "ledger_up": True, "untracked": 0, "dropped_records": 0}
    status = AgentStatus(
        now=time.time(), version="0", host="n", boot_id="b", unattributed=0, **fine
    )
    with db.Database.open(url, ZONE, create=True) as database:
        observer = Observer(Node(1, "", "", "n"), status, db.now(), database.calendar)
        began, together = time.perf_counter(), RECORDS_AT_ONCE // PAGE
        for first in range(0, len(pages), together):
            raw = (each for page in pages[first : first + together] for each in json.loads(page))
            batch = list(map(observer.arrival, raw))
            for record in batch:
                record.trace = traces[record.key]
            with database.writing() as connection:
                assert ingest(connection, batch).new == len(batch)
        return time.perf_counter() - began


def _copy(source: str, target: str) -> float:
    db.Database.open(target, ZONE, create=True).close()
    rows = {}
    with psycopg.connect(source) as connection:
        for table in TABLES:
            with connection.cursor().copy(f"COPY {table} TO STDOUT") as copy:
                rows[table] = b"".join(copy)
    with psycopg.connect(target) as connection:
        began = time.perf_counter()
        for table in TABLES:
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                copy.write(rows[table])
        connection.commit()
        return time.perf_counter() - began


def measure(server: Postgres) -> None:
    print(f"Ingest of {RECORDS:,} records with their profiles, the median of {ROUNDS} rounds")
    jobs = [made_up_run(n, FIRST + YEAR / 1e7 * n) for n in range(RECORDS)]
    traces = {job.key: Trace(started=0, tick=0, points=points_of(job, [1] * 9)) for job in jobs}
    pages = [
        json.dumps([job.model_dump(mode="json") for job in jobs[first : first + PAGE]]).encode()
        for first in range(0, RECORDS, PAGE)
    ]
    del jobs
    rounds = []
    for _ in range(ROUNDS):
        url = server.new_schema()
        rounds.append((_ingest(url, pages, traces), _copy(url, server.new_schema())))
    ours, floor = map(median, zip(*rounds, strict=True))
    ratio = median(took / copy for took, copy in rounds)
    report("ingest, COPY", f"{ours:.1f}, {floor:.1f} s")
    report("ingest / COPY", f"{ratio:.1f}", "10", ratio <= 10)
    report("records a second", f"{RECORDS / ours:,.0f}", "5,000 (an aim)", RECORDS / ours >= 5000)
