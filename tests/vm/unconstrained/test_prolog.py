"""The shipped prolog and verdict command, on a real Slurm that gives jobs no cpuset."""

import json
import subprocess
from pathlib import Path

from tests.support.cgroups import SPIN
from tests.support.slurm import output_of
from tests.support.wait import PATIENCE, wait_for

VERDICT = Path(__file__).parents[3] / "packaging/slurm/verdict"
# Any use of the CPU breaks this rule, however busy the machine is.
WARNING = f"""[enforce]
mode = "warn"
cpuaverage = true
average_cpufactor = 0.001
average_percent_over = 0
average_trialperiod = 1
max_check_poll = 1
verdict_command = ["{VERDICT}"]
verdict_timeout = {PATIENCE}
"""


def test_the_prolog_registers_the_share_and_the_owner_hears_a_verdict(slurm, agent):
    agent.reload("")
    script = f"SLURM_CPUS_ON_NODE=64 exec sh -c '{SPIN}'"
    jobid = slurm.submit(script, "-c3", "--account=-a $b")
    job = agent.job(jobid, ncpus_source="registered", uid=int(output_of("id", "-u", "alice")))
    # Slurm allocates whole cores of two threads.
    assert job["ncpus"] == int(slurm.show(jobid)["NumCPUs"]) == 4
    assert job["cpuset"] is None
    assert (job["user"], job["account"], job["queue"]) == ("alice", "-a $b", "batch")
    assert job["account_source"] == job["queue_source"] == "registered"

    try:
        agent.reload(WARNING)
        (violation,) = agent.job(jobid, lambda job: job["violations"])["violations"]
        told = f"cputally: warning on guest: {violation['message']}"
        wait_for(lambda: told in Path(f"/tmp/slurm-{jobid}.out").read_text())
    finally:
        agent.reload("")
    assert slurm.show(jobid)["JobState"] == "RUNNING"


def test_a_job_that_ends_at_once_on_sigterm_is_told_why(slurm, agent):
    killing = WARNING.replace('"warn"', f'"on"\naction = "kill"\nkill_delay = {PATIENCE}')
    jobid = slurm.submit(SPIN)
    wait_for(Path(f"/tmp/slurm-{jobid}.out").exists)
    try:
        agent.reload(killing)
        slurm.wait_for_state(jobid, "FAILED")
    finally:
        agent.reload("")
    (violation,) = agent.record(jobid)["violations"]
    told = f"cputally: job killed on guest: {violation['message']}"
    assert told in Path(f"/tmp/slurm-{jobid}.out").read_text()


def test_a_kill_cancels_one_task_of_an_array_and_not_the_rest(slurm, agent, tmp_path):
    # This Slurm has one host, so squeue is made to report two.
    squeue = tmp_path / "squeue"
    squeue.write_text("#!/bin/sh\n/usr/bin/squeue \"$@\" | awk '{$4 = 2; print}'\n")
    squeue.chmod(0o755)
    for name in ("scontrol", "scancel"):
        (tmp_path / name).symlink_to(f"/usr/bin/{name}")
    array = slurm.submit("exec sleep 1000", "--array=1-2")
    last_task = agent.job(array, array_id=f"{array}_2", ncpus_source="registered")
    slurm.wait_for_state(f"{array}_1", "RUNNING")
    kill = {"action": "kill", "message": "why", "elapsed_seconds": last_task["walltime"]}
    subprocess.run(
        [VERDICT, "--slurm-bin", tmp_path], input=json.dumps(last_task | kill).encode(), check=True
    )
    slurm.wait_for_state(f"{array}_2", "CANCELLED")
    assert slurm.show(f"{array}_1")["JobState"] == "RUNNING"
    assert "cputally: job killed on guest: why" in Path(f"/tmp/slurm-{array}.out").read_text()
