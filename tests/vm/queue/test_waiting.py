"""Real Slurm holds a job for each reason. What its owner is told must be true, and must work.

With in-vm's --out, what Slurm printed is saved there, as for tests/support/pastes/real.
"""

import io
import json
import multiprocessing
import os
import pwd
import re
import shlex
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import pytest

from cputally.cli.main import main
from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Suggestion
from cputally.policy.advice.request_lines import request_lines
from tests.support.slurm import PROGRAM, output_of
from tests.support.wait import wait_for

MIB = 1 << 20
AS_ALICE = "runuser", "-u", "alice", "--", PROGRAM
FOREVER = "exec sleep 10000"


@pytest.fixture(autouse=True)
def every_partition_is_cleared(slurm):
    yield
    output_of("scancel", "--user=alice")


def save(name, *commands):
    if folder := os.environ.get("IN_VM_OUT"):
        texts = (output_of(*command.split(), user="alice") for command in commands)
        Path(folder, f"{name.replace(',', '')}.txt").write_text("\n\n".join(texts) + "\n")


@cache
def alices_process():
    """One for every question, since each start of Python costs the guest seconds."""
    alice = pwd.getpwnam("alice")

    def become_alice():
        os.setgroups([])
        os.setgid(alice.pw_gid)
        os.setuid(alice.pw_uid)
        os.environ["HOME"] = alice.pw_dir
        os.chdir(alice.pw_dir)

    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), become_alice)


def printed_by(*arguments):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as printed:
        assert main(list(arguments)) == 0
    return printed.buffer.getvalue()


def ask(jobid):
    return json.loads(alices_process().submit(printed_by, "job", jobid, "--format=json").result())


def told(slurm, jobid, reason, clears, *shown):
    """Waits for Slurm to give the reason, and returns the owner's answer, and its words."""
    wait_for(lambda: slurm.show(jobid)["Reason"].startswith(reason))
    around = (f"scontrol show {what}" for what in shown)
    save(reason, f"scontrol show job {jobid}", "squeue", *around)
    answer = ask(jobid)
    assert answer["state"] == "queued"
    assert answer["wait"]["reason"].replace(" ", "_").startswith(reason)
    assert answer["wait"]["clears"] == clears
    return answer, " ".join(finding["text"] for finding in answer["findings"])


def running(slurm, *flags):
    jobid = slurm.submit(FOREVER, *flags)
    slurm.wait_for_state(jobid, "RUNNING")
    return jobid


def do_as_told(slurm, jobid, words):
    (command,) = re.findall(r"`(scontrol (?:update|release) [^`]*)`", words)
    output_of(*shlex.split(command), user="alice")
    slurm.wait_for_state(jobid, "RUNNING")


@pytest.mark.parametrize(
    ("flags", "reason", "clears", "exactly", "shown"),
    [
        ("--hold", "JobHeldUser", "by_you", "held it", ()),
        ("--begin=now+1hour", "BeginTime", "by_itself", "expects it to start at", ()),
        ("-p short -t 60", "PartitionTimeLimit", "by_you", "allows 5 minutes", ["partition"]),
        ("-q brief -t 60", "QOSMaxWall", "by_you", "brief allows 10 minutes", ["assoc_mgr"]),
    ],
)
def test_the_command_that_it_gives_starts_the_job(slurm, flags, reason, clears, exactly, shown):
    jobid = slurm.submit(FOREVER, *flags.split())
    _, words = told(slurm, jobid, reason, clears, *shown)
    assert exactly in words
    do_as_told(slurm, jobid, words)


def test_a_dependency_that_failed(slurm):
    first = running(slurm)
    jobid = slurm.submit(FOREVER, f"--dependency=afterok:{first}")
    output_of("scancel", first)
    _, words = told(slurm, jobid, "DependencyNeverSatisfied", "by_you")
    assert f"afterok:{first}" in words
    do_as_told(slurm, jobid, words)


def test_maintenance_ahead(slurm):
    terms = "starttime=now+2hours duration=60 flags=maint nodes=ALL users=root"
    output_of("scontrol", "create", "reservation", "reservation=upkeep", *terms.split())
    try:
        jobid = slurm.submit(FOREVER, "--time=1-0")
        _, words = told(slurm, jobid, "ReqNodeNotAvail,_Reserved", "by_itself", "reservation")
        assert re.search(r"With 1 hour 5\d minutes it could start now", words)
        do_as_told(slurm, jobid, words)
    finally:
        output_of("scontrol", "delete", "reservation=upkeep")


def test_the_request_that_it_gives_starts_the_job(slurm):
    flags = "--qos=narrow", "--cpus-per-task=4"
    answer, words = told(
        slurm, slurm.submit(FOREVER, *flags), "QOSMaxCpuPerJob", "by_you", "assoc_mgr"
    )
    assert "narrow allows 2 CPUs, and this job asks for 4 CPUs" in words
    running(slurm, *flags, *answer["request_lines"][0].split()[1:])


@pytest.mark.parametrize(
    ("flags", "reason", "exactly", "shown"),
    [
        ("-c 3", "Resources", "ncpus, by 2", ["node"]),
        ("-L matlab", "Licenses", "licences", ()),
        ("-J one --dependency=singleton", "Dependency", "singleton", ()),
        ("-q single", "QOSMaxJobsPerUser", "may use 1 job, has in use 1 job", ["assoc_mgr"]),
        ("-A capped -c 2", "AssocGrpCpu", "may use 3 CPUs, has in use 2 CPUs, and", ["assoc_mgr"]),
    ],
)
def test_what_it_says_clears_by_itself_does(slurm, flags, reason, exactly, shown):
    first = running(slurm, *flags.split())
    jobid = slurm.submit(FOREVER, *flags.split())
    assert exactly in told(slurm, jobid, reason, "by_itself", *shown)[1]
    output_of("scancel", first)
    slurm.wait_for_state(jobid, "RUNNING")


def test_priority(slurm):
    ahead = running(slurm, "-c4"), slurm.submit(FOREVER, "-c4")
    told(slurm, jobid := slurm.submit(FOREVER, "-c4"), "Priority", "by_itself")
    output_of("scancel", *ahead)
    slurm.wait_for_state(jobid, "RUNNING")


def test_an_arrays_limit(slurm):
    array = slurm.submit(FOREVER, "--array=1-2%1")
    wait_for(lambda: "RUNNING" in output_of("squeue", "-h", "-o", "%T"))
    told(slurm, f"{array}_2", "JobArrayTaskLimit", "by_itself")
    assert "JobArrayTaskLimit" in output_of(*AS_ALICE, "job", array)
    output_of("scancel", f"{array}_1")
    slurm.wait_for_state(f"{array}_2", "RUNNING")


@pytest.mark.parametrize(
    ("close", "reopen", "reason", "shown"),
    [
        (
            "update partition=batch state=down",
            "update partition=batch state=up",
            "PartitionDown",
            (),
        ),
        (
            "update node=guest state=drain reason=fan",
            "update node=guest state=resume",
            "Nodes_required",
            ["node"],
        ),
        ("hold ID", "release ID", "JobHeldAdmin", ()),
    ],
)
def test_what_only_an_admin_can_clear(slurm, close, reopen, reason, shown):
    jobid = slurm.submit(FOREVER, "--begin=now+1hour", "-w", "guest")
    output_of("scontrol", *close.replace("ID", jobid).split())
    try:
        output_of("scontrol", "update", f"job={jobid}", "StartTime=now")
        _, words = told(slurm, jobid, reason, "by_admin", *shown)
        assert ('"fan"' in words) == bool(shown)
    finally:
        output_of("scontrol", *reopen.replace("ID", jobid).split())
    slurm.wait_for_state(jobid, "RUNNING")


def ended(jobid, state):
    wait_for(lambda: state in output_of("sacct", "-XnP", "-j", jobid, "-o", "state"))
    return f"sacct -DP -j {jobid} -o ALL"


def test_one_command_answers_for_a_job_that_runs_or_has_ended(slurm):
    again = running(slurm)
    assert ask(again)["state"] == "running"
    output_of("scontrol", "requeue", again)
    slurm.start_again(again)
    slurm.wait_for_state(again, "RUNNING")
    output_of("scancel", again)
    save("requeued", ended(again, "CANCELLED"))
    answer = ask(again)
    assert (answer["attempts"], answer["outcome"]) == (2, "cancelled")


def test_a_job_that_ran_out_of_memory_is_told_by_its_own_flag(slurm):
    fill = "dd if=/dev/zero of=/dev/null bs=90M count=1"
    killed = slurm.submit(fill, "--mem-per-cpu=64M")
    save("out_of_memory", ended(killed, "OUT_OF_MEMORY"), f"cat /tmp/slurm-{killed}.out")
    assert ask(killed)["request_lines"] == ["#SBATCH --mem-per-cpu=128M"]


@pytest.mark.parametrize(
    "flags",
    [
        "--mem=1G -c 2",
        "--mem-per-cpu=256M -n 2",
        "--mem-per-cpu=256M --ntasks-per-node=2 -N 1",
        "--mem-per-gpu=1G --gpus=1 --cpus-per-gpu=2",
        "--mem=1G --gpus-per-node=1 -c 2",
        "--mem=1G --gres=gpu:1 -c 2",
    ],
)
def test_sbatch_takes_each_kind_of_line_beside_the_jobs_own(flags):
    gpus = 1 if "gpu" in flags else None
    job = Attempt(
        scheduler="slurm",
        ncpus=2,
        gpu_count=gpus,
        task_count=1 if gpus or "-c" in flags.split() else 2,
    )
    job.request_flags = re.findall(r"--[a-z-]+", flags)
    for ncpus, walltime in (1, 600), (4, 90_000):
        (line,) = request_lines(job, Suggestion(ncpus, 192 * MIB, walltime, gpus=gpus))
        script = f"#!/bin/sh\n#SBATCH {flags} -t 60\n{line}\n"
        done = subprocess.run(
            ["sbatch", "--test-only"],
            input=script,
            text=True,
            capture_output=True,
            user="alice",
            cwd="/tmp",
        )
        assert done.returncode == 0, (line, done.stderr)
        assert f"using {ncpus} processors" in done.stderr, line
