"""Migrations, retention, and backups."""

import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cputally.cluster.store import tables
from cputally.cluster.store.database import Database
from cputally.cluster.store.migrations import VERSION_TABLE
from cputally.util.errors import CputallyError
from tests.support.cluster import HOUR, run

DAY = 86400


def test_the_migrations_make_the_tables_that_the_code_expects(cluster):
    with cluster.open() as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_a_newer_format_and_another_time_zone_are_refused(cluster):
    cluster.store(run(1))
    with pytest.raises(CputallyError, match="`cputally database rebuild` changes it"):
        Database.open(cluster.url, "UTC", create=True)
    with cluster.open() as database, database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(CputallyError, match="format 9999, from a newer cputally"):
        cluster.open()


def test_only_its_owner_can_read_an_sqlite_database(on_sqlite):
    assert "`cputally collect` makes it" in on_sqlite.cli("usage", status=1).stderr
    on_sqlite.store(run(1))
    assert (on_sqlite.directory / "cluster.sqlite").stat().st_mode & 0o777 == 0o600


def test_retention_keeps_the_totals_and_never_counts_a_job_again(cluster, nodes):
    node, now = nodes(), time.time()
    old = run(1, now - 200 * DAY)
    node.add(old, run(2, now - 20 * DAY), run(3, now - DAY))
    cluster.configure('keep_runs = "100d"', keep_profiles="10d")
    cluster.collect(node)
    assert cluster.jobids() == ["2", "3"]
    assert "no profile" in cluster.cli("profile", 2, "--database", cluster.url, status=1).stderr
    assert cluster.json("profile", 3)
    assert cluster.store(old).expired
    assert (cluster.total()["cput"], cluster.gaps()) == (6 * HOUR, [])
    assert cluster.gaps("--by", "host,user") == [(None, "expired")]
