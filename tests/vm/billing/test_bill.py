"""The bill against its judge: real Slurm's own accounting."""

import json
import os
import re
import statistics
import subprocess
import time
from collections import Counter, defaultdict

import pytest

from tests.support.agent import cputally
from tests.support.paths import REPOSITORY
from tests.support.slurm import PROGRAM, output_of
from tests.support.wait import wait_for

ACCOUNTS = "physics", "biology"
PAUSED_MIB = 1100
UNITS = {"K": 2**-20, "M": 2**-10, "G": 1}


def wait_until_it_has_run(slurm, jobid, seconds=2):
    def has_run():
        shown = slurm.show(jobid)
        return shown["JobState"] == "RUNNING" and int(shown["RunTime"][-2:]) >= seconds

    wait_for(has_run)


@pytest.fixture(scope="module")
def ran(cluster):
    """Jobs of every kind whose allocation is not what their cgroup shows."""
    slurm, agent = cluster
    slurm.clear()
    output_of("scontrol", "create", "PartitionName=cheap", "Nodes=guest", "MaxTime=INFINITE")

    def submit(script, *options, account="physics"):
        return slurm.submit(script, f"--account={account}", *options)

    def finish(*jobids):
        for jobid in jobids:
            wait_for(lambda jobid=jobid: jobid not in output_of("squeue", "-h", "-o", "%F").split())

    moved = submit("exec sleep 999", "--requeue", "--partition=cheap", "--mem=300M")
    paused = submit("exec sleep 999", "--gres=gpu:1", f"--mem={PAUSED_MIB}M", account="biology")
    wait_until_it_has_run(slurm, paused)
    # Slurm's clock runs during the prolog, when a job may have no cgroup yet.
    agent.job(paused, state="running")
    output_of("scontrol", "suspend", paused)
    never = submit("true", "--hold")
    output_of("scancel", never)
    wait_until_it_has_run(slurm, moved)
    agent.job(moved, state="running")
    output_of("scontrol", "requeuehold", moved)
    slurm.wait_for_state(moved, "PENDING")
    output_of("scontrol", "update", f"job={moved}", "Partition=batch", "Account=biology")
    output_of("scontrol", "release", moved)
    slurm.start_again(moved)
    wait_until_it_has_run(slurm, moved)
    output_of("scontrol", "resume", paused)
    output_of("scancel", moved, paused)
    # On a busy host the emulated agent can miss a job of two seconds, so each waits to be seen.
    is_seen = f'curl -s {agent.url}/metrics | grep -q jobid=\\"$SLURM_JOB_ID\\"'
    brief = f"sleep 2; until {is_seen}; do sleep 1; done"
    array = submit(brief, "--array=1-2", account="biology")
    finish(array, submit(brief, "--exclusive"), submit(brief, "-n2", "--hint=nomultithread"))
    half_seen = submit("exec sleep 999")
    agent.job(half_seen, state="running")
    agent.stop()
    finish(submit("sleep 2", account="biology"))
    output_of("scancel", half_seen)
    slurm.clear()
    agent.start()
    wait_for(lambda: not output_of("sacct", "-anXP", "-s", "R,S,PD", "-o", "JobID"))
    return slurm, agent


def held_by_sacct():
    """Return the CPU, GiB and GPU seconds of each account."""
    held = defaultdict(Counter)
    asked = "-aDXnP", "--noconvert", "-S", "now-1days", "-o", "Account,ElapsedRaw,AllocTRES"
    for line in output_of("sacct", *asked).splitlines():
        account, elapsed, listed = line.split("|")
        if account in ACCOUNTS and listed:
            tres = dict(pair.split("=") for pair in listed.split(","))
            amounts = {
                "allocated_cpu_seconds": int(tres["cpu"]),
                "memory_gib_seconds": float(tres["mem"][:-1]) * UNITS[tres["mem"][-1]],
                "gpu_seconds": int(tres.get("gres/gpu", 0)),
            }
            held[account].update({name: each * int(elapsed) for name, each in amounts.items()})
    return held


def ours(directory, *command):
    database = f"--database=sqlite:///{directory}/cluster.sqlite"
    return json.loads(cputally(*command, database, "--format=json").stdout)


def collect(directory, agent):
    (config := directory / "config.toml").write_text('[cluster]\nhistory = "1d"\n')
    database = f"--database=sqlite:///{directory}/cluster.sqlite"
    cputally(
        "collect", "--once", "--scheduler=slurm", "--node", agent.url, database, "--config", config
    )


def test_what_was_held_is_exactly_what_sacct_says_and_cput_is_the_kernels(ran, tmp_path):
    _, agent = ran
    collect(tmp_path, agent)
    theirs, rows = held_by_sacct(), {row["account"]: row for row in ours(tmp_path, "usage")["rows"]}
    assert theirs["biology"]["gpu_seconds"] > 0
    for account in ACCOUNTS:
        assert {name: rows[account][name] for name in theirs[account]} == theirs[account]
    assert (rows["physics"]["jobs"], rows["biology"]["jobs"]) == (4, 5)
    assert rows["biology"]["unmeasured_jobs"] == 1
    queues = ours(tmp_path, "usage", "--by=queue", "--account=physics")["rows"]
    assert {row["queue"] for row in queues} == {"batch", "cheap"}
    recorded = json.loads(agent.cli("jobs", "--finished", "--format=json").stdout)
    listed = ours(tmp_path, "jobs", "--finished")
    for job in (each for each in listed if each["account"] in ACCOUNTS and each["measured"]):
        runs = [run for run in recorded if run["jobid"] == job["jobid"]]
        assert job["cput"] == round(sum(run["cput"] for run in runs), 6)
    differing = ours(tmp_path, "reconcile")["jobs"]
    assert any("memory" in job["differs_in"] or "ncpus" in job["differs_in"] for job in differing)


def test_the_manuals_three_commands_give_a_first_bill(ran, tmp_path):
    manual = (REPOSITORY / "docs/service.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", manual, re.S)[1]
    assert len(commands.splitlines()) == 3
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(
        ["sh", "-ec", commands], cwd=tmp_path, env=environment, text=True
    )
    assert all(f"Account {account}" in printed for account in ACCOUNTS)


def test_the_readmes_ways_in_for_a_researcher_and_an_admin(ran, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)
    jobid = output_of("sacct", "-anXP", "-S", "now-1days", "-o", "JobIDRaw").split()[0]
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    researcher, admin = (
        subprocess.check_output(["sh", "-ec", block], cwd=tmp_path, env=environment, text=True)
        for block in (blocks[1].replace("4711", jobid), blocks[2])
    )
    assert f"Job {jobid}" in researcher and "learnt from" in researcher
    assert all(account in admin for account in ACCOUNTS)


@pytest.fixture(scope="module")
def rolled_up(ran):
    """The hours in which the jobs ran, added up by slurmdbd.

    sreport knows only whole hours that are over. So the clock moves on, and these tests come last.
    """
    output_of("date", "--set=+1 hour")
    hours = [time.strftime("%FT%H:00:00", time.localtime(time.time() - n)) for n in (3 * 3600, 0)]
    output_of("sacctmgr", "-i", "rollup", *hours)
    return hours


def test_sreport_agrees_to_its_rounding(ran, rolled_up, tmp_path):
    collect(tmp_path, ran[1])
    since, until = rolled_up
    flags = (
        "-nP",
        "-t",
        "seconds",
        "cluster",
        "AccountUtilizationByUser",
        "format=account,login,used",
    )
    printed = output_of("sreport", *flags, f"start={since}", f"end={until}")
    used = {account: int(n) for account, n in re.findall(r"^ *(\w+)\|\|(\d+)$", printed, re.M)}
    rows = {row["account"]: row for row in ours(tmp_path, "usage")["rows"]}
    for account in ACCOUNTS:
        assert rows[account]["allocated_cpu_seconds"] == used[account]


def test_capacity_agrees_with_sreport_and_waits_with_sacct(ran, rolled_up, tmp_path):
    collect(tmp_path, ran[1])
    since, until = rolled_up
    flags = "-nP", "-t", "seconds", "-T", "cpu,mem", "cluster", "utilization"
    columns = "format=allocated,down,planneddown,reported"
    printed = output_of("sreport", *flags, columns, f"start={since}", f"end={until}")
    total = ours(tmp_path, "capacity", "--since", since, "--until", until)["total"]
    # sreport leaves a suspension out of a job's CPU time, but not out of its memory's.
    paused = max(output_of("sacct", "-aXnP", "-S", since, "-o", "Suspended").split())
    minutes, seconds = map(int, paused.split(":")[1:])
    while_paused = PAUSED_MIB * (60 * minutes + seconds)
    of_cpus = ("allocated_cpu_seconds", "available_cpu_seconds", 1, 0)
    of_memory = ("memory_gib_seconds", "available_memory_gib_seconds", 1024, while_paused)
    for line, (held, there, scale, more) in zip(printed.split(), (of_cpus, of_memory), strict=True):
        allocated, down, planned_down, reported = map(int, line.split("|"))
        assert down > 0
        assert total[held] * scale + more == allocated
        assert total[there] * scale == pytest.approx(reported - down - planned_down, abs=0.01)
    asked = "-aDXnP", "-S", since, "-o", "Eligible,Start,NodeList"
    listed = (
        row.split("|")
        for row in output_of("env", "SLURM_TIME_FORMAT=%s", "sacct", *asked).splitlines()
    )
    waits = [int(start) - int(eligible) for eligible, start, hosts in listed if hosts == "guest"]
    assert (total["jobs_started"], total["wait_median_seconds"]) == (
        len(waits),
        statistics.median(waits),
    )
    assert [row["department"] for row in ours(tmp_path, "usage", "--by=department")["rows"]] == [
        "science"
    ]
