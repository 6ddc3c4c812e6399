"""Backups, copies, and forgetting a user."""

import re
import sqlite3
import time
from contextlib import closing

import pytest

from cputally.cluster.store import tables
from tests.cluster.test_upgrade import restore_sqlite
from tests.support.cluster import HOUR, Cluster, run, running, sacct

pytestmark = pytest.mark.slow

QUESTIONS = (
    "usage --by account,host",
    "jobs --finished",
    "profile 1",
    "bill 2025-11",
    "bill 2025-12",
)


def answers(cluster):
    return [cluster.json(*question.split()) for question in QUESTIONS]


def test_a_backup_is_private_and_a_copy_of_it_catches_up(cluster, new_url, nodes, tmp_path):
    node = nodes()
    node.add(run(1), run(2, account="biology"))
    cluster.collect(node)
    cluster.json("bill", "2025-11", "--close", "--force")
    cluster.cli("credit", "--job=2", "--reason=sorry")
    cluster.cli("database", "backup", backup := tmp_path / "backup")
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "never overwrites" in cluster.cli("database", "backup", backup, status=1).stderr
    source = "--database", f"sqlite:///{backup}"
    assert "not empty" in cluster.cli("database", "copy", cluster.url, *source, status=1).stderr
    (place := tmp_path / "restored").mkdir()
    restored = Cluster(new_url(), place)
    cluster.cli("database", "copy", restored.url, *source)
    node.add(run(3, time.time() - HOUR))
    for each in cluster, restored:
        each.collect(node)
    assert answers(restored) == answers(cluster)
    assert restored.jobids() == ["1", "2", "3"]


def test_a_database_can_be_backed_up_before_its_upgrade(tmp_path):
    old = restore_sqlite(tmp_path, "small.sql")
    old.cli("database", "backup", tmp_path / "backup")
    copy = Cluster(f"sqlite:///{tmp_path}/backup", tmp_path)
    assert "older format 0001" in copy.cli("usage", status=1).stderr
    copy.store()
    assert copy.json("bill", "2025-10")["total"] == "0.80"


def test_a_forgotten_user_leaves_no_name_and_every_amount(cluster, tmp_path):
    verdict = {"rule": "mem", "message": "over", "limit": 1, "measured": 2, "arithmetic": "2 > 1"}
    secret = {
        "user": "zelda",
        "name": "hushed",
        "group": "zelda",
        "cgroup": "/zelda",
        "new": "zelda",
        "steps": [{"id": "0", "name": "hushed"}],
        "programs": [{"name": "hushed"}],
        "violations": [verdict | {"action": "warn", "elapsed_seconds": 1, "program": "hushed"}],
    }
    hers = [run(2, **secret), running(3, time.time() - HOUR, **secret)]
    cluster.store(run(1), *hers, shares=(1, 1))
    step = sacct(run(4, **secret), JobID="4.0", JobIDRaw="4.0").partition("\n")[2]
    cluster.tell(text := sacct(run(2, **secret), run(4, **secret)) + step)
    cluster.json("bill", "2025-11", "--close", "--force")
    cluster.cli("credit", "--job=2", "--reason=zelda asked.")
    before = cluster.total(), [cluster.json("bill", f"2025-{n}")["total"] for n in (11, 12)]
    assert "in 3 jobs" in cluster.cli("database", "forget", "zelda").stdout
    cluster.store(*hers)
    cluster.tell(text)
    cluster.cli("database", "rebuild")
    assert (
        cluster.total(),
        [cluster.json("bill", f"2025-{n}")["total"] for n in (11, 12)],
    ) == before
    cluster.cli("database", "backup", backup := tmp_path / "backup")
    with closing(sqlite3.connect(backup)) as connection:
        assert connection.execute(f"SELECT count(*) FROM {tables.runs.name}").fetchone() == (3,)
    files = [backup, *(tmp_path.parent.glob("database*/*") if "sqlite" in cluster.url else ())]
    assert not any(re.search(b"zelda|hushed", path.read_bytes()) for path in files)
    cluster.store(run(5, time.time() + 5, user="zelda"))  # somebody new has the name
    assert cluster.json("job", 5)["user"] == "zelda"
