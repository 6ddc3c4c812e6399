"""What was available, allocated and used, and how long jobs waited."""

import math
import os
import random
import statistics

import pytest

from cputally.cluster.store import database, waits
from tests.support.cluster import HOUR, at, run, sacct
from tests.support.made_up_slurm import MadeUpSlurm

DAY = 24 * HOUR
NOVEMBER = round(at("2025-11-01"))


def waited(jobid, wait, start="2025-11-10T12:00", **fields):
    job = run(jobid, start, **fields)
    return sacct(job, Eligible=round(job.start - wait), Submit=round(job.start - wait - DAY))


def collect_on(cluster, monkeypatch, day):
    monkeypatch.setattr(database, "now", lambda: round(at(day) * 1e6))
    cluster.collect()


def test_available_time_has_the_history_of_sizes_and_outages(cluster, monkeypatch):
    slurm = MadeUpSlurm(cluster.directory, monkeypatch)
    cluster.configure('scheduler = "slurm"\nhistory = "60d"')
    slurm.add(run(1, "2025-10-20"), run(2, hours=100, ncpus=8, load=0.25))
    slurm.lists(
        "event",
        ("", NOVEMBER - 40 * DAY, NOVEMBER + 10 * DAY, "", "cpu=8,mem=16G,node=2"),
        ("", NOVEMBER + 10 * DAY, "Unknown", "", "cpu=16,mem=32768M,node=3,gres/gpu=2"),
        ("", NOVEMBER + DAY, NOVEMBER + 2 * DAY, 1, "cpu=8,mem=16G"),  # the controller was away
        ("n2", NOVEMBER - DAY, NOVEMBER + 2 * DAY, 514, "cpu=4,mem=8G"),
        ("n2", NOVEMBER + DAY, NOVEMBER + 3 * DAY, 1, "cpu=4,mem=8G"),
    )
    hosts = [("n1", "main", 4, 8192, "idle", "(null)"), ("n2", "main", 4, 8192, "idle", "(null)")]
    slurm.lists("sizes", *hosts, ("n1", "short", 4, 8192, "idle", "(null)"))
    collect_on(cluster, monkeypatch, "2025-11-01")
    slurm.lists("sizes", *hosts, ("g1", "gpu", 8, 16384, "idle", "gpu:a100:2(S:0-1)"))
    collect_on(cluster, monkeypatch, "2025-11-11")
    slurm.lists("sizes", *hosts, ("g1", "gpu", 8, 16384, "maint", "gpu:a100:2(S:0-1)"))
    collect_on(cluster, monkeypatch, "2025-11-30")
    collect_on(cluster, monkeypatch, "2025-12-02")
    report = cluster.json("capacity", "--month=2025-11", "--by=queue")
    days = {row["queue"]: row["available_cpu_seconds"] / DAY for row in report["rows"]}
    assert days == {"gpu": 19 * 8, "main": 30 * 8 - 3 * 4, "short": 10 * 4}
    total = report["total"]
    assert total["available_cpu_seconds"] / DAY == 10 * 8 + 20 * 16 - 3 * 4 - 8
    assert total["available_gpu_seconds"] / DAY == 19 * 2
    assert (total["allocated_cpu_seconds"], total["cput"]) == (800 * HOUR, 200 * HOUR)
    assert report["complete"]
    assert "CPUs: 9% allocated, 2% used." in cluster.cli("capacity", "--month=2025-11").stdout
    october = cluster.json("capacity", "--month=2025-10", "--by=queue")
    assert october["total"]["available_cpu_seconds"] > 0
    assert [row["available_cpu_seconds"] for row in october["rows"]] == [None]
    assert "unknown_size" in [gap["reason"] for gap in october["gaps"]]


def test_pbs_hosts_count_from_when_they_are_first_seen(on_sqlite, monkeypatch):
    (logs := on_sqlite.directory / "logs").mkdir()
    (logs / "20251031").touch()
    on_sqlite.configure(f'scheduler = "pbs"\npbs_accounting = "{logs}"')
    monkeypatch.setenv("PATH", f"{logs}:{os.environ['PATH']}")
    for day, state in ("2025-11-01", "free"), ("2025-11-21", "down"), ("2025-12-01", "free"):
        sizes = "     resources_available.ncpus = 4\n     resources_available.mem = 8gb\n"
        listed = f"n1\n     state = free\n{sizes}\nn2\n     state = {state}\n{sizes}"
        (logs / "pbsnodes").write_text(f"#!/bin/sh\necho '{listed}'\n")
        (logs / "pbsnodes").chmod(0o755)
        collect_on(on_sqlite, monkeypatch, day)
    total = on_sqlite.json("capacity", "--month=2025-11")["total"]
    assert total["available_cpu_seconds"] / DAY == 30 * 8 - 10 * 4
    assert total["available_memory_gib_seconds"] == 2 * total["available_cpu_seconds"]


def test_waits_count_from_eligibility_by_queue_and_size_and_unknown_sizes_are_said(cluster):
    jobs = [waited(n, wait) for n, wait in enumerate([0, 10, 12345, 7201], 1)]
    jobs += [waited(5, 99, ncpus=64, queue="big"), sacct(run(6)), waited(7, 5, "2025-12-01")]
    for _ in range(2):
        cluster.tell("".join(jobs))
    report = cluster.json("capacity", "--month=2025-11", "--by=queue")
    names = "jobs_started", "wait_median_seconds", "wait_p90_seconds", "available_cpu_seconds"
    assert [[row[name] for name in ("queue", *names)] for row in report["rows"]] == [
        ["big", 1, 99, 99, None],
        ["main", 5, 3605.5, 12345, None],
    ]
    assert "Waits leave out 1 job with no Eligible time" in report["notes"][-1]
    assert "the machine's size is not known" in report["gaps"][-1]["text"]
    sizes = cluster.json("capacity", "--by=size")["rows"]
    assert [(row["size"], row["jobs_started"]) for row in sizes] == [("2-4", 6), ("17-64", 1)]


def test_of_very_many_jobs_the_waits_are_within_two_percent(cluster, monkeypatch):
    monkeypatch.setattr(waits, "EXACT_UP_TO", 0)
    chance = random.Random(1)
    jobs = [
        (NOVEMBER + chance.randrange(90 * DAY), round(chance.lognormvariate(7, 2)))
        for _ in range(300)
    ]
    cluster.tell("".join(waited(n, 1, start) for n, (start, _) in enumerate(jobs, 1)))
    cluster.tell("".join(waited(n, wait, start) for n, (start, wait) in enumerate(jobs, 1)))
    since, until = NOVEMBER + 20 * DAY + HOUR, NOVEMBER + 80 * DAY
    own = sorted(wait for start, wait in jobs if since <= start < until)
    for _ in range(2):
        total = cluster.json("capacity", f"--since=@{since}", f"--until=@{until}")["total"]
        assert total["jobs_started"] == len(own)
        assert total["wait_median_seconds"] == pytest.approx(statistics.median(own), rel=0.02)
        p90 = own[math.ceil(len(own) * 0.9) - 1]
        assert total["wait_p90_seconds"] == pytest.approx(p90, rel=0.02)
        cluster.cli("database", "rebuild")
