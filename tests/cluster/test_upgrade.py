"""What a release stored opens whole, and all that is derived can be made again.

The databases in tests/golden/stored were written by 1ced86a, with its answers beside them. They
have closed months by summed and by largest terms, adjustments that were billed and others that are
due, a running job, and days whose jobs were dropped.
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from cputally.cluster.store import rebuild, tables
from cputally.cluster.store.database import Database
from tests.golden.test_released import breaks
from tests.support.cluster import HOUR, ZONE, Cluster, run, running, sacct

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "golden/stored/cluster-0001"
RATES = """currency = "EUR"
[[rates]]
cpu_hour = 0.137
memory_gib_hour = 0.0041
[[rates]]
queue = "gpu"
cpu_hour = 0.02
gpu_hour = 0.61
"""


def restore_sqlite(directory, name):
    with closing(sqlite3.connect(directory / "cluster.sqlite")) as connection:
        connection.executescript((STORED / name).read_text())
    return Cluster(f"sqlite:///{directory}/cluster.sqlite", directory)


@pytest.fixture(params=["sqlite", "postgresql"])
def released(request, tmp_path):
    if request.param == "sqlite":
        cluster = restore_sqlite(tmp_path, "sqlite.sql")
    else:
        cluster = Cluster(request.getfixturevalue("postgres").new_database(), tmp_path)
        with psycopg.connect(cluster.url) as connection:
            connection.execute((STORED / "postgresql.sql").read_text())
    cluster.rates_file.write_text(RATES)
    return cluster, json.loads((STORED / f"{request.param}.json").read_text())


ADVICE = "findings", "suggestion", "request_lines"


def check_answers(cluster, answers):
    for question, answer in answers.items():
        now = cluster.json(*question.split())
        if isinstance(answer, dict):
            # What is missing depends on today's date, and on how long the nodes have been silent.
            for name in ("findings", "headline") if question == "job 24" else ():
                del answer[name]
            # Advice now learns from the array's other tasks.
            for name in ADVICE if question == "job 16_1" else ():
                del answer[name]
            if answer.get("status") != "closed":
                answer = {name: v for name, v in answer.items() if name not in ("gaps", "complete")}
            else:
                answer = answer | {"gaps": now["gaps"], "complete": now["complete"]}
        assert list(breaks(answer, now)) == [], question


def test_a_database_of_format_0001_gives_the_answers_that_it_gave(released):
    cluster, answers = released
    assert "older format 0001" in cluster.cli("usage", status=1).stderr
    cluster.store()
    assert [answers[f"bill 2025-{month}"]["total"] for month in ("08", "09", "10", "11")] == [
        "16.26",
        "13.30",
        "22.53",
        "16.55",
    ]
    check_answers(cluster, answers)
    assert cluster.json("bill", "2025-10", "--close", "--force")["status"] == "closed"


def test_a_month_closed_by_the_release_changes_only_by_what_arrives_later(released):
    cluster, _ = released
    cluster.store()
    assert cluster.json("bill", "2025-11", "--close", "--force")["total"] == "16.55"
    cluster.cli("database", "rebuild")
    cluster.tell(sacct(run(90, "2025-09-02")))  # which the defaults of that day did not charge
    assert cluster.json("bill", "2025-12")["accounts"] == []
    cluster.store(run(91, "2025-09-02", hours=25))
    assert cluster.json("bill", "2025-12")["total"] == "13.70"


def test_a_killed_migration_loses_nothing(released):
    cluster, answers = released
    killed_half_way = f"""
import os
from cputally.cluster.store import database, rebuild
rebuild.BATCH = 3
database.progress_teller = lambda *_: lambda *_: os.kill(os.getpid(), 9)
database.Database.open({cluster.url!r}, create=True)
"""
    done = subprocess.run([sys.executable, "-c", killed_half_way], env=os.environ)
    assert done.returncode == -signal.SIGKILL
    assert "older format 0001" in cluster.cli("usage", status=1).stderr
    cluster.cli("database", "rebuild")
    check_answers(cluster, answers)


def test_the_first_services_small_database_opens_whole(tmp_path):
    cluster = restore_sqlite(tmp_path, "small.sql")
    cluster.store()
    job = cluster.json("job", 1)
    assert (job["cput"], job["outcome"]) == (8 * HOUR, "timeout")
    assert job["scheduler_runs"][0]["ncpus"] == 4
    assert cluster.json("profile", 1)[1]["cput_seconds"] == 6 * HOUR
    assert cluster.total("--month", "2025-11")["cput"] == 2 * HOUR
    assert ("n1", "unattributed") in cluster.gaps()
    closed, after = (cluster.json("bill", month) for month in ("2025-10", "2025-11"))
    assert (closed["status"], closed["total"]) == ("closed", "0.80")
    assert (after["accounts"][0]["adjusted_by"], after["total"]) == ("0.40", "1.20")


def fill(cluster):
    first = run(1, "2025-10-31T20:00", hours=12)
    cluster.store(first, run(2, host="n2"), running(3, "2025-11-20", hours=60), shares=(5, 1, 0))
    cluster.tell(sacct(first, run(4, "2025-11-30T22:00", hours=3), QOS="high"))


def test_a_rebuild_mends_what_is_derived_and_an_interrupted_one_changes_nothing(
    cluster, monkeypatch
):
    def answers():
        questions = ["usage", "--by", "day,qos"], ["usage", "--by", "host"], ["jobs", "--finished"]
        return [cluster.json(*each) for each in (*questions, ["bill", "2025-11"])]

    def interrupt(done, whole):
        assert 0 < done < whole == 5
        raise KeyboardInterrupt

    fill(cluster)
    before = answers()
    monkeypatch.setattr(rebuild, "BATCH", 1)
    with Database(cluster.url) as database, pytest.raises(KeyboardInterrupt):
        database.rebuild("Asia/Tokyo", interrupt)
    assert answers() == before
    with cluster.open() as database, database.writing() as connection:
        connection.execute(tables.totals.update().values(cput=1))
        connection.execute(tables.jobs.delete())
    assert "Rebuilt from 5 records" in cluster.cli("database", "rebuild").stdout
    assert answers() == before


def test_the_time_zone_can_change_and_closed_months_stay(cluster, new_url, tmp_path):
    def move(each):
        each.config_file.write_text(each.config_file.read_text().replace(ZONE, "America/Chicago"))

    def owed():
        return sum(Decimal(cluster.json("bill", f"2025-{n}")["total"]) for n in (10, 11, 12))

    fill(cluster)
    closed, before = cluster.json("bill", "2025-10", "--close", "--force"), owed()
    move(cluster)
    assert "database rebuild" in cluster.cli("usage", status=2).stderr
    cluster.cli("database", "rebuild")
    after = cluster.json("bill", "2025-10")
    assert (after["accounts"], after["status"]) == (closed["accounts"], "closed")
    assert owed() == before
    assert cluster.json("bill", "2025-11")["accounts"][0]["adjustments"] == []

    (place := tmp_path / "other").mkdir()
    other = Cluster(new_url(), place, zone="America/Chicago")
    fill(other)
    assert cluster.json("usage", "--by", "day") == other.json("usage", "--by", "day")
