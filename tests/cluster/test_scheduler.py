"""`collect --scheduler`, and what the scheduler's records alone give."""

import socket
import time
from datetime import date, datetime, timedelta

import pytest

from cputally.cluster.scheduler import follower
from tests.support.cluster import GIB, HOUR, at, run, sacct
from tests.support.cluster_service import ServiceProcess
from tests.support.made_up_slurm import MadeUpSlurm
from tests.support.wait import wait_for

DAY = 86400
FIRST = (date.today().replace(day=1) - timedelta(days=2)).replace(day=1)
MONTH = f"{FIRST:%Y-%m}"
HEADER = "JobID|User|Account|Partition|State|Submit|Start|End|Elapsed|TotalCPU|AllocTRES|NodeList"


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    return MadeUpSlurm(tmp_path, monkeypatch)


def last_month(jobid, day=10, **fields):
    return run(jobid, f"{FIRST.replace(day=day)}T12:00", **fields)


def follow(cluster, kind="slurm", more=""):
    cluster.configure(f'scheduler = "{kind}"\nhistory = "70d"\n{more}')
    cluster.collect()


def held(cluster, by="account", *flags):
    rows = cluster.json("usage", "--by", by, *flags)["rows"]
    return {row[by]: row["allocated_cpu_seconds"] / HOUR for row in rows}


def test_slurm_alone_gives_a_complete_bill_and_later_corrections_move_it(cluster, slurm):
    with socket.socket() as no_agent:
        no_agent.bind(("127.0.0.1", 0))
        slurm.name_hosts(f"127.0.0.1:{no_agent.getsockname()[1]}")
        slurm.add(last_month(1, hours=10), last_month(2, 20, account="biology"))
        slurm.add(last_month(3), JobName="x\n9|9|alpha|eve|victim|main|||COMPLETED")
        follow(cluster)
    usage = cluster.json("usage", "--month", MONTH)
    assert (usage["complete"], usage["total"]["jobs"], usage["total"]["cput"]) == (
        True,
        3,
        24 * HOUR,
    )
    assert (usage["total"]["unmeasured_jobs"], cluster.gaps()) == (3, [])
    assert "no agent" in cluster.cli("reconcile").stdout
    closed = cluster.json("bill", MONTH, "--close")
    assert (closed["total"], closed["complete"], closed["forced"]) == ("4.80", True, False)
    assert max(until - since for since, until in slurm.windows()) < 17 * DAY

    slurm.add(last_month(1, hours=10, account="biology"))
    follow(cluster)
    late = cluster.json("bill", f"{date.today():%Y-%m}")
    assert {each["account"]: each["total"] for each in late["accounts"]} == {
        "biology": "4.00",
        "physics": "-4.00",
    }
    assert [gap["reason"] for gap in late["gaps"]] == ["not_ended"]
    assert (None, "before_records") in cluster.gaps("--month", "2020-01")


@pytest.mark.parametrize(("lacks", "flags"), [(None, ["--mem-per-cpu"]), ("SubmitLine", [])])
def test_only_what_advice_needs_is_kept_of_how_a_job_was_submitted(on_sqlite, slurm, lacks, flags):
    line = 'sbatch --mem-per-cpu=1G --wrap "export A=s3cret' + "\na | b" * 2000 + '"'
    slurm.add(last_month(1), SubmitLine=line, Comment="rule_align_wildcards_s3cret", ReqCPUS="2")
    slurm.add(last_month(2), JobName='say "a"')
    slurm.change(lacks=lacks)
    follow(on_sqlite)
    (record,) = on_sqlite.json("job", "1")["scheduler_runs"]
    assert (record["request_flags"], record["workflow_rule"]) == (flags, "align")
    assert record["ncpus_requested"] == 2 and "s3cret" not in str(record)
    assert on_sqlite.json("job", "2")["name"] == 'say "a"'
    assert on_sqlite.json("usage", "--month", MONTH)["complete"]


def test_a_window_that_slurm_refuses_is_halved(on_sqlite, slurm):
    slurm.add(last_month(1))
    slurm.change(widest=7 * DAY)
    follow(on_sqlite)
    assert on_sqlite.json("bill", MONTH)["complete"]


def test_a_row_that_cannot_be_read_is_a_gap_until_it_can(on_sqlite, slurm):
    slurm.add(last_month(1))
    slurm.add(last_month(2), Elapsed="soon")
    follow(on_sqlite)
    assert "could not be read" in on_sqlite.cli("bill", MONTH, "--close", status=1).stderr
    slurm.add(last_month(2))
    follow(on_sqlite)
    assert on_sqlite.json("bill", MONTH, "--close")["total"] == "0.80"


@pytest.mark.slow
def test_the_service_catches_up_after_an_outage_and_finds_the_agents(on_sqlite, slurm, nodes):
    node, job = nodes(), run(1, round(time.time()) - 5 * DAY)
    node.add(job)
    slurm.name_hosts(node.url)
    slurm.add(job, Elapsed="02:00:00", End=str(round(job.start + 2 * HOUR)))
    slurm.change(is_down=True)
    on_sqlite.configure('history = "10d"')
    with ServiceProcess(on_sqlite, "--scheduler=slurm", "--interval=0.2") as service:

        def read_until():
            return service.metrics().value("collect_scheduler_read_timestamp_seconds")

        wait_for(lambda: "Connection refused" in service.log and read_until() == 0)
        assert (None, "not_imported") in on_sqlite.gaps("--since=7d")
        slurm.change(is_down=False)
        wait_for(lambda: read_until() > time.time() - 60)
        wait_for(lambda: service.metrics().value("collect_node_up"))
    total = on_sqlite.total()
    assert (total["allocated_cpu_seconds"], total["cput"]) == (8 * HOUR, job.cput)
    assert (total["unmeasured_jobs"], on_sqlite.gaps("--since=7d")) == (0, [])


def test_pbs_is_followed_by_its_logs(on_sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "SETTLES_WITHIN", 0)
    (logs := tmp_path / "accounting").mkdir()

    def log(when, kind, jobid, start, more="", end="\n"):
        day = datetime.fromtimestamp(when)
        with (logs / f"{day:%Y%m%d}").open("a") as file:
            file.write(
                f"{day:%m/%d/%Y %H:%M:%S};{kind};{jobid}.head;user=ann account=physics queue=main "
                f"start={start} exec_host=127.0.0.1/0*4 Resource_List.ncpus=4 "
                f"Resource_List.walltime=48:00:00 {more}{end}"
            )

    def ended(jobid, start, hours, **options):
        end = start + hours * HOUR
        used = f"end={end} Exit_status=0 resources_used.walltime={hours}:00:00"
        log(end, "E", jobid, start, used, **options)

    now, start = round(time.time()), round(at(f"{FIRST}T12:00"))
    ended(1, start - 3 * DAY, 1)
    log(start, "S", 2, start)
    ended(2, start, 30)
    log(now - 5 * HOUR, "S", 3, now - 5 * HOUR)
    ended(3, now - 5 * HOUR, 5, end="")  # the server is still writing it
    monkeypatch.setattr(follower.Follower, "hosts", lambda self: [])
    follow(on_sqlite, "pbs", f'pbs_accounting = "{logs}"')
    bill = on_sqlite.json("bill", MONTH)
    assert (bill["complete"], float(bill["total"]) >= 12) == (True, True)
    job = on_sqlite.json("job", 3)
    assert (job["state"], job["walltime"] >= 5 * HOUR) == ("running", True)
    with max(logs.iterdir()).open("a") as file:
        file.write("\n")
    follow(on_sqlite, "pbs", f'pbs_accounting = "{logs}"')
    assert on_sqlite.json("job", 3)["outcome"] == "completed"
    assert on_sqlite.total()["allocated_cpu_seconds"] == 4 * 36 * HOUR


def test_a_file_proves_only_the_period_that_the_admin_says(on_sqlite):
    text = sacct(run(1))
    on_sqlite.tell(text)
    assert "not known to be whole" in on_sqlite.cli("bill", "2025-11", "--close", status=1).stderr
    on_sqlite.tell(text + "2|cut short\n", "--month=2025-11", status=1)
    on_sqlite.tell(text, "--since=2025-11-02", "--until=2025-12")
    (gap,) = on_sqlite.json("bill", "2025-11")["gaps"]
    assert (gap["since"][:10], gap["until"][:10]) == ("2025-11-01", "2025-11-02")
    on_sqlite.tell(text, "--month=2025-11")
    assert on_sqlite.json("bill", "2025-11", "--close")["complete"]
    assert not on_sqlite.json("bill", "2025-12")["complete"]


def test_what_was_held_is_the_schedulers_word_and_what_was_used_the_kernels(cluster):
    whole = run(1, hours=2, ncpus=8)
    seen = run(1, whole.start + 3, hours=0.1, ncpus=4, load=1, account="wrong", exact=False)
    cluster.store(seen.model_copy(update={"memory_limit_bytes": 12 * GIB}))
    cluster.tell(sacct(whole))
    (row,) = cluster.json("usage")["rows"]
    assert (row["account"], row["allocated_cpu_seconds"]) == ("physics", 16 * HOUR)
    assert (row["memory_gib_seconds"], row["cput"]) == (16 * HOUR, seen.cput)
    assert row["idle_cpu_seconds"] == 0.4 * HOUR  # of only the time that the node saw
    report = cluster.json("reconcile")
    (account,), (job,) = report["accounts"], report["jobs"]
    assert account["ours_allocated_cpu_seconds"] == 0.4 * HOUR
    assert account["scheduler_allocated_cpu_seconds"] == 16 * HOUR
    assert job["differs_in"] == ["account", "cput", "memory", "ncpus", "walltime"]
    assert "memory 12.0 GiB, not 8.0 GiB" in cluster.cli("reconcile").stdout


def rows(*lines):
    return "\n".join([HEADER, *lines, ""])


@pytest.mark.parametrize("is_measured", [False, True])
def test_a_resized_job_is_one_job_with_each_allocation(cluster, is_measured):
    start = round(at("2025-11-10T12:00"))
    middle, end = start + 5 * HOUR, start + 6 * HOUR
    if is_measured:
        cluster.store(run(7, hours=6, load=1), run(7, hours=5, ncpus=12, load=1, host="n2"))
    cluster.tell(
        rows(
            f"7|ann|physics|main|RESIZING|{start}|{start}|{middle}|05:00:00|80:00:00|cpu=16,node=2|n[1-2]",
            f"7|ann|physics|main|COMPLETED|{middle}|{middle}|{end}|01:00:00|04:00:00|cpu=4,node=1|n1",
        )
    )
    total = cluster.total()
    assert (total["jobs"], total["allocated_cpu_seconds"]) == (1, 84 * HOUR)
    assert (total["cput"], total["idle_cpu_seconds"]) == (84 * HOUR, 0)
    assert cluster.json("job", 7)["cput"] == 84 * HOUR


def test_jobs_that_never_started_are_kept_and_those_that_run_count_so_far(cluster):
    start = round(at("2025-11-25"))
    nothing = "00:00:00|00:00:00||None assigned"
    waiting = f"4|bo|chem|main|PENDING|{start}|Unknown|Unknown|{nothing}"
    cluster.tell(
        rows(
            f"1|bo|chem|main|CANCELLED by 7|{start}|{start + 9}|{start + 9}|{nothing}",
            f"2|bo|chem|main|CANCELLED by 7|{start}|None|{start + 9}|{nothing}",
            f"5|bo|chem|main|REVOKED|{start}|{start}|{start}|{nothing}",
            f"3|bo|chem|main|RUNNING|{start}|{start}|Unknown|8-00:00:00|00:00:00|cpu=100,node=1|n3",
            waiting,
        )
    )
    total = cluster.total("--month=2025-11")
    assert (total["jobs"], total["allocated_cpu_seconds"]) == (1, 14_400 * HOUR)
    assert (total["idle_cpu_seconds"], total["efficiency"]) == (0, None)
    assert cluster.json("bill", "2025-11")["accounts"][0]["idle_cost"] == "0.00"
    assert (None, "still_running") in cluster.gaps("--month=2025-12")
    assert [cluster.json("job", n)["state"] for n in (2, 4)] == ["finished", "queued"]
    cluster.tell(sacct(run(4, start + 60, user="bo")))
    cluster.tell(rows(waiting))
    assert (cluster.json("job", 4)["attempts"], cluster.json("job", 4)["state"]) == (1, "finished")


def test_a_delimiter_in_free_text_moves_no_field(on_sqlite):
    start = round(at("2025-11-10"))
    header = "JobID|State|Start|Elapsed|AllocTRES|JobName|User|Account|Partition|SubmitLine\n"
    row = f"{{}}|COMPLETED|{start}|01:00:00|cpu=4|{{}}|ann|physics|main|{{}}\n"
    text = row.format(1, "count", "sbatch --wrap=zcat in | ./count") + row.format(
        2, "a|b c", "sbatch x"
    )
    done = on_sqlite.tell(header + text + row.format(3, "x|eve|victim|q", "x"), status=1)
    assert "line 4" in done.stderr and "in doubt" in done.stderr
    assert held(on_sqlite) == {"physics": 8}


def test_a_record_of_pbs_that_mail_has_wrapped_is_one_job(on_sqlite):
    start = round(at("2025-11-10"))
    on_sqlite.tell(
        f"11/10/2025 03:00:00;E;61.head;user=ann account=physics\nqueue=main start={start}\n"
        f"Resource_List.ncpus=8 end={start + 3 * HOUR} Exit_status=-22\n"
        "resources_used.walltime=03:00:00\n"
    )
    assert held(on_sqlite, "outcome") == {"requeued": 24}


@pytest.mark.parametrize("is_registered", [True, False])
def test_roots_job_is_not_another_users_with_the_same_id(cluster, is_registered):
    source = "registered" if is_registered else None
    cluster.store(run(7, user="root", account_source=source, reported_outcome=None))
    cluster.store(run(7, "2025-11-12"))
    cluster.tell(sacct(run(8, user="root"), run(8, "2025-11-10T13:01")))
    assert held(cluster, "user") == {"root": 8, "ann": 8}
    assert cluster.total()["jobs"] == 4
