"""Reports on 10,000,000 runs of one year.

100,000 go in the usual way. SQL then adds 99 copies of each, under new ids, and scales the totals.
"""

import itertools

import sqlalchemy as sql

from benchmarks.cluster.made_up import ACCOUNTS, FIRST, HOSTS, QUEUES, YEAR, made_up_run
from benchmarks.rig import report, timed
from cputally.cluster.accounting.calendar import microseconds, parse_month
from cputally.cluster.accounting.measures import GROUPINGS, MEASURES, STORED_DIMENSIONS
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.cluster.store import database as db
from cputally.cluster.store import imports, machine, rows, tables
from cputally.cluster.store.ingest import ingest
from cputally.config.load import load
from tests.support.cluster import Cluster, arrival

SEED, MONTH = 100_000, "2025-11"
GROUP_BY = """
    SELECT {0}, count(*), sum(cput), sum(allocated_cpu_seconds) FROM slices
    WHERE day >= :first AND day < :last GROUP BY {0}
"""
WAITS = """
    INSERT INTO waits SELECT month, queue, size, wait / step * step + step / 2 AS rounded, count(*)
    FROM (
        SELECT *, 1 << greatest(floor(log(2, greatest(wait, 1)))::int - 5, 0) AS step
        FROM slices WHERE wait IS NOT NULL
    ) AS starts GROUP BY month, queue, size, rounded
"""
PERIODS = {
    "a month": {"month": MONTH},
    "30 days from noon": {"since": "2025-11-01T12:00", "until": "2025-12-01T12:00"},
}


def _seed(database: db.Database) -> None:
    for first in range(0, SEED, 5000):
        jobs = (made_up_run(n, FIRST + YEAR * n / SEED) for n in range(first, first + 5000))
        with database.writing() as connection:
            ingest(connection, list(map(arrival, jobs)))
    with database.writing() as connection:
        connection.exec_driver_sql("ANALYZE")


def _multiply(database: db.Database, times: int) -> None:
    jobid = f"(jobid::bigint + copy * {SEED})::text"
    changed = {"jobid": jobid, "number": jobid, "job_key": "job_key || '-' || copy"}
    changed |= {"id": f"id + copy * {SEED}", "job_id": f"job_id + copy * {SEED}"}
    changed |= {"key": "key || '-' || copy"}
    # The seed has no scheduler's records, so its waits are made up here: from 1 s to two days.
    changed |= {"wait": "CASE WHEN wait IS NOT NULL THEN exp(random() * 12)::bigint END"}
    with database.writing() as connection:
        for table in tables.runs, tables.jobs, tables.slices:
            for index in table.indexes:
                index.drop(connection)
            columns = ", ".join(changed.get(each.name, f'"{each.name}"') for each in table.c)
            names = ", ".join(f'"{each.name}"' for each in table.c)
            connection.exec_driver_sql(  # in the order of their ends, as real runs arrive
                f"INSERT INTO {table.name} ({names}) SELECT {columns} FROM "
                f"(SELECT *, generate_series(1, {times - 1}) AS copy FROM "
                f'(SELECT * FROM {table.name} ORDER BY "end") AS seed) AS copies'
            )
            for index in table.indexes:
                index.create(connection)
        connection.execute(
            tables.totals.update().values(
                {n: tables.totals.c[n] * times for n in ("jobs", *MEASURES)}
            )
        )
        connection.execute(tables.waits.delete())
        connection.exec_driver_sql(WAITS)
        rows.set_setting(connection, "next_job_id", SEED * times + 1)
        connection.exec_driver_sql("ANALYZE")


def _measure_the_centre(reports: Reports) -> None:
    """Every account has a grant, and all months of the year but the last are closed."""
    hosts = [machine.HostState(f"n{n:03}", 64, 1 << 38, 0, QUEUES, False) for n in range(HOSTS)]
    with reports.database.writing() as connection:
        imports.add(connection, "")
        machine.store_hosts(connection, "", hosts, microseconds(FIRST), as_whole=True)
    year = {"since": "2025-01-01", "until": "2026-01-01"}
    for number in range(ACCOUNTS):
        reports.ask("grant", year | {"account": f"a{number}", "amount": 10**6})
    for month in range(1, 12):
        reports.ask("close", {"month": f"2025-{month:02}", "force": True})
    usage = timed(lambda _: reports.ask("usage", year), 5)
    report("a year's usage", f"{usage:.2f} s")
    for name, asked in ("capacity", year | {"by": "queue,month"}), ("balance", {}):
        took = timed(lambda _, name=name, asked=asked: reports.ask(name, asked), 5)
        report(f"{name}, and / usage", f"{took:.2f} s, {took / usage:.1f}", "3", took <= 3 * usage)


def measure(cluster: Cluster, runs: int) -> None:
    print(f"Reports on {runs:,} runs of one year")
    with cluster.open() as database:
        reports = Reports(database, load(cluster.config_file).config, Viewer("root", True))

        def one_job(size: int) -> float:
            def ask(number: int) -> None:
                assert reports.ask("job", {"jobid": str(number * 104729 % size)})["jobs"]

            return timed(ask, 301)

        def group_by(*names: str) -> float:
            query = sql.text(GROUP_BY.format(", ".join(f'"{name}"' for name in names)))

            def ask(_: int) -> None:
                with database.reading() as connection:
                    first = parse_month(MONTH)
                    assert connection.execute(query, {"first": first, "last": first + 30}).all()

            return timed(ask, 3)

        _seed(database)
        small = one_job(SEED)
        _multiply(database, runs // SEED)
        with database.reading() as connection:
            size = connection.scalar(sql.text("SELECT pg_database_size(current_database())"))
        report("the database, without profiles", f"{size / runs:,.0f} bytes a run")
        floor = group_by("account")
        usage = timed(lambda _: reports.ask("usage", {"month": MONTH}), 5)
        large = one_job(runs)
        report("a month's usage, a plain GROUP BY", f"{usage * 1e3:.0f}, {floor * 1e3:.0f} ms")
        report("GROUP BY / usage", f"{floor / usage:.0f}", "10 or more", floor >= 10 * usage)
        report(f"one job: at {SEED:,} runs, and now", f"{small * 1e3:.1f}, {large * 1e3:.1f} ms")
        report("now / then", f"{large / small:.2f}", "2", large <= 2 * small)
        for name in "bill", "reconcile":
            took = timed(lambda _, name=name: reports.ask(name, {"month": MONTH}), 3)
            report(f"a month's {name}", f"{took:.2f} s")
        stored = [name for name in GROUPINGS if name in STORED_DIMENSIONS]
        floors = {pair: group_by(*pair) for pair in itertools.combinations(stored, 2)}
        for words, period in PERIODS.items():
            questions = {pair: period | {"by": ",".join(pair)} for pair in floors}
            times = {
                pair: timed(lambda _, asked=asked: reports.ask("usage", asked), 3)
                for pair, asked in questions.items()
            }
            slowest = max(times, key=times.get)
            worst = max(times, key=lambda pair: times[pair] / floors[pair])
            took, ratio = times[slowest], times[worst] / floors[worst]
            report(f"usage of {words}, at worst by {slowest}", f"{took:.2f} s", "1 s", took < 1)
            report(f"  / GROUP BY, at worst by {worst}", f"{ratio:.2f}", "1", ratio <= 1)
        for sort in "end", "idle_cpu_seconds", "efficiency":
            took = timed(lambda _, s=sort: reports.ask("browse", {"month": MONTH, "sort": s}), 3)
            figures = f"{took:.2f} s, {took / floor:.2f}"
            report(f"a month's jobs by {sort}, and / GROUP BY", figures, "1", took <= floor)
        _measure_the_centre(reports)
