"""A job is its runs. What was measured and the scheduler's record stay apart."""

import csv
import io

import pytest

from tests.support import saved_output
from tests.support.cluster import GIB, HOUR, run, sacct


def test_runs_on_several_hosts_and_through_a_requeue_are_one_job(cluster):
    first = [run(7, host=host, reported_outcome="requeued") for host in ("n1", "n2")]
    again = [run(7, "2025-11-12T08:00", hours=2, host=host, run=2) for host in ("n2", "n3")]
    for each in again + first:
        cluster.store(each, shares=(1, 1))
    job = cluster.json("job", 7)
    assert (job["cput"], job["walltime"], job["ncpus"]) == (12 * HOUR, 3 * HOUR, 8)
    assert (job["outcome"], job["attempts"], len(job["runs"])) == ("completed", 2, 4)
    assert cluster.jobids() == ["7"]
    by_host = cluster.json("usage", "--by", "host", "--sort", "host")
    assert [(r["host"], r["jobs"], r["cput"] / HOUR) for r in by_host["rows"]] == [
        ("n1", 1, 2),
        ("n2", 1, 6),
        ("n3", 1, 4),
    ]
    assert by_host["total"]["jobs"] == 1
    direct = "--database", cluster.url
    assert cluster.cli("job", 7, *direct).stdout.startswith("Job 7 completed")
    assert "as in --host n1" in cluster.cli("profile", 7, *direct, status=2).stderr
    assert cluster.json("profile", 7, "--host", "n3")[-1]["cput_seconds"] == 4 * HOUR


def test_a_reused_id_and_another_clusters_id_are_other_jobs(cluster):
    cluster.store(run(7), run(7, "2026-02-01", hours=2), run(7, "2026-02-01T01:00", user="bob"))
    assert cluster.jobids() == ["7"] * 3
    assert cluster.json("job", 7)["user"] == "bob"
    assert cluster.json("job", 7, "--before", "2026-01")["cput"] == 2 * HOUR
    cluster.store(run(7, hours=5, host="m1"), cluster="other")
    assert cluster.total()["jobs"] == 4
    assert "--cluster" in cluster.cli("job", 7, "--database", cluster.url, status=2).stderr
    assert cluster.json("job", 7, "--cluster", "other")["cput"] == 10 * HOUR


@pytest.mark.parametrize("raw_ids", [True, False])
def test_an_arrays_tasks_appear_once_each(cluster, raw_ids):
    tasks = [run(18 - n, array_id=f"16_{n}", load=n / 4) for n in range(3)]
    cluster.store(*tasks[:2])
    cluster.tell(sacct(*tasks, **{} if raw_ids else {"JobIDRaw": ""}))
    cluster.store(tasks[2])
    assert (cluster.total()["jobs"], cluster.total()["unmeasured_jobs"]) == (3, 0)
    assert cluster.json("job", "16_1")["cput"] == HOUR
    shown = cluster.cli("job", 16, "--database", cluster.url).stdout
    assert all(f"16_{n}" in shown for n in range(3))


@pytest.mark.parametrize("told_first", [True, False])
def test_the_scheduler_adds_the_outcome_and_the_request_but_no_counter(cluster, told_first):
    full = run(1)
    unknown = (
        "account account_source queue queue_source ncpus ncpus_source outcome reported_outcome"
    )
    bare = full.model_copy(update=dict.fromkeys(unknown.split()))
    text = sacct(full, State="TIMEOUT", TotalCPU="00:10:00")
    steps = [lambda: cluster.tell(text), lambda: cluster.store(bare)]
    for step in steps if told_first else steps[::-1]:
        step()
    job = cluster.json("job", 1)
    assert (job["cput"], job["outcome"], job["submitted"]) == (2 * HOUR, "timeout", full.start - 60)
    assert (job["account"], job["ncpus"], job["mem_request_bytes"]) == ("physics", 4, 8 * GIB)
    assert job["scheduler_runs"][0]["cput"] == 600
    before = cluster.json("usage", "--by", "account,queue")
    assert [(r["account"], r["queue"], r["cput"]) for r in before["rows"]] == [
        ("physics", "main", 2 * HOUR)
    ]
    assert cluster.tell(text).stdout == "Runs: 1 already known.\n"
    assert cluster.json("usage", "--by", "account,queue") == before


def test_a_job_that_only_the_scheduler_knows_is_kept_and_marked(cluster):
    cluster.tell(sacct(run(1)))
    assert cluster.json("job", 1)["measured"] is False
    assert "scheduler's own figures" in cluster.cli("job", 1, "--database", cluster.url).stdout
    total = cluster.total()
    assert (total["cput"], total["jobs"], total["unmeasured_cpu_seconds"]) == (
        2 * HOUR,
        1,
        4 * HOUR,
    )
    assert (None, "no_record") in cluster.gaps()


def test_one_run_of_a_job_that_only_the_scheduler_knows_can_be_chosen(cluster):
    cluster.tell(sacct(run(1), State="NODE_FAIL"))
    cluster.tell(sacct(run(1, "2025-11-12T08:00", hours=2)))
    chosen = cluster.json("job", 1, "--run", 1)
    assert [each["outcome"] for each in chosen["scheduler_runs"]] == ["node_failure"]
    assert "completed" not in chosen["headline"]


@pytest.mark.parametrize(
    "gpus", ["gres/gpu:a100=3,gres/gpu:v100=1", "gres/gpu:a100=4,gres/gpu=4", "gres/gpu=4"]
)
def test_an_import_counts_gpus_of_every_type_once(cluster, gpus):
    cluster.tell(sacct(run(1), AllocTRES=f"cpu=4,{gpus},node=1"))
    assert cluster.json("job", 1)["scheduler_runs"][0]["gpu_count"] == 4


def test_a_cluster_name_that_is_not_allowed_is_never_stored(cluster):
    assert "not a cluster's name" in cluster.tell(sacct(run(1)), "--cluster=a b", status=2).stderr
    cluster.tell(sacct(run(1)), "--cluster=good")
    assert cluster.json("job", 1)["cluster"] == "good"


def test_a_pbs_log_joins_the_records_by_a_short_or_long_server_name(cluster):
    cluster.store(run("4711.head.example.org", 1775574120, ncpus=20, scheduler="pbs", account=None))
    assert cluster.tell(saved_output.FORMATS["accounting"]).stdout == "Runs: 2 new.\n"
    job = cluster.json("job", 4711)
    assert (job["account"], len(job["scheduler_runs"])) == ("my lab", 2)
    assert job["cput"] == 10 * HOUR + job["scheduler_runs"][0]["cput"]  # which no node recorded


def test_a_bad_line_of_an_import_is_named_and_the_rest_goes_in(cluster):
    text = sacct(run(1)) + "no|such\n" + sacct(run(2), Start="", End="").split("\n")[1] + "\n"
    done = cluster.tell(text + sacct(run(3)).split("\n")[1], status=1)
    assert "line 3" in done.stderr and "job 2: " in done.stderr
    assert cluster.jobids() == ["1", "3"]
    assert "sacct -P -o JobID" in cluster.tell(saved_output.SACCT, status=2).stderr


def test_reconcile_names_each_job_that_differs(cluster):
    jobs = [run(n) for n in range(6)]
    cluster.store(*jobs[:5])
    assert "has been imported" in cluster.cli("reconcile").stdout
    cluster.tell(sacct(jobs[0], jobs[5]))
    cluster.tell(sacct(jobs[1], TotalCPU="00:01:00"))
    cluster.tell(sacct(jobs[2], AllocTRES="cpu=8,node=2", NodeList="n[1-2]"))
    cluster.tell(sacct(jobs[3], Account="other"))
    report = cluster.json("reconcile", "--month", "2025-11")
    assert report["counts"] == {"agree": 1, "differ": 3, "no_record": 1, "not_in_scheduler": 1}
    assert {job["jobid"]: job["differs_in"] or job["problem"] for job in report["jobs"]} == {
        "1": ["cput"],
        "2": ["hosts"],
        "3": ["account"],
        "4": "not_in_scheduler",
        "5": "no_record",
    }
    assert {"lacking_hosts", "no_record"} <= {gap["reason"] for gap in report["gaps"]}
    assert "differs in cput" in cluster.cli("reconcile").stdout
    assert len(cluster.cli("reconcile", "--format", "csv").stdout.splitlines()) == 7


def test_usage_names_who_wastes_most(cluster):
    memory = {"mem_request_bytes": 8 * GIB, "memory_peak_bytes": 2 * GIB}
    cluster.store(
        run(1, ncpus=64, load=0.25, user="=cmd|' /c calc'!A0", **memory),
        run(2, ncpus=16, load=0.5, user="bob"),
        run(3, ncpus=16, load=1.5, user="bob"),  # which makes up for no idle time
        run(4, ncpus=128, load=1, user="cy"),
    )
    flags = "--by", "user", "--sort", "idle_cpu_seconds", "--top", "2"
    report = cluster.json("usage", *flags)
    assert [row["idle_cpu_seconds"] / HOUR for row in report["rows"]] == [48, 8]
    worst = report["rows"][0]
    assert (worst["efficiency"], worst["memory_efficiency"]) == (0.25, 0.25)
    assert (worst["memory_gib_seconds"], report["total"]["jobs"]) == (8 * HOUR, 4)
    rows = list(csv.DictReader(io.StringIO(cluster.cli("usage", *flags, "--format=csv").stdout)))
    assert [row["user"][:2] for row in rows] == ["'=", "bo"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--by colour", "'colour' is not one of account, user"),
        ("--sort waste", "idle_cpu_seconds"),
        ("--month 2025-13", "as in 2026-11"),
        ("--month 2025-11 --since 1d", "either --month"),
        ("--since 2025-12 --until 2025-11", "later than --until"),
        ("--top 0", "top"),
        ("--database mysql://ann:s3cret@db/x", "is not a database"),
    ],
)
def test_a_bad_question_is_named(on_sqlite, flags, words):
    on_sqlite.store()
    said = on_sqlite.cli("usage", *flags.split(), status=2).stderr
    assert words in said and "s3cret" not in said


def test_a_policy_is_tried_on_the_whole_history(cluster):
    cluster.store(run(1, load=3), run(2, host="n2"), run(3, load=4, host="n3"), shares=(1, 1))
    assert {row["jobid"] for row in cluster.json("policy", "replay")} == {"1", "3"}


def test_usage_goes_by_each_attempts_own_dimensions_and_counts_a_job_once(cluster):
    first = run(1, "2025-10-31T23:00", hours=2, reported_outcome="requeued")
    again = run(1, "2025-11-02", run=2)
    cluster.store(first, again)
    cluster.tell(sacct(first, State="REQUEUED", QOS="low", Reservation="course", Eligible=1))
    cluster.tell(sacct(again, QOS="high"))

    def rows(by, *flags):
        report = cluster.json("usage", "--by", by, "--sort", by, *flags)
        assert report["total"]["jobs"] == 1
        return [(r[by], r["jobs"], r["allocated_cpu_seconds"] / HOUR) for r in report["rows"]]

    assert rows("account") == [("physics", 1, 12)]
    assert rows("qos") == [("high", 1, 4), ("low", 1, 8)]
    assert rows("reservation") == [("course", 1, 8), (None, 1, 4)]
    assert rows("outcome") == [("completed", 1, 4), ("requeued", 1, 8)]
    assert rows("month") == [("2025-10", 1, 4), ("2025-11", 1, 8)]
    assert rows("day", "--qos=low") == [("2025-10-31", 1, 4), ("2025-11-01", 1, 4)]
    assert rows("user", "--since=2025-10-31T23:30", "--until=2025-11-02T00:30") == [("ann", 1, 8)]
    job = cluster.json("job", 1)
    assert (job["qos"], job["submitted"], job["eligible"]) == ("high", first.start - 60, 1)
