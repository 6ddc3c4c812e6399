import time
from datetime import datetime

import pytest

from tests.support.cgroups import Cgroup
from tests.support.slurm import output_of
from tests.support.wait import wait_for

# ulimit ends the spinner after two seconds of CPU.
BURN = "sh -c 'ulimit -t 2; while :; do :; done'"


def seconds(text):
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def slurm_start(slurm, jobid):
    return datetime.fromisoformat(slurm.show(jobid)["StartTime"]).timestamp()


def test_a_batch_job_with_steps_agrees_with_sstat_and_scontrol(slurm, agent, public_dir):
    public_dir.chmod(0o777)
    step = f"{BURN}; touch {public_dir}/burnt; exec sleep 999"
    script = f'touch {public_dir}/began; {BURN}; srun sh -c "{step}"'
    jobid = slurm.submit(script, "-c4", "--job-name=fold", "--account=bio")
    wait_for((public_dir / "burnt").exists)
    job = agent.job(jobid, user="alice", name="fold", account="bio", queue="batch", state="running")
    assert (job["scheduler"], job["run"], job["ncpus"], job["ncpus_source"]) == (
        "slurm",
        1,
        4,
        "cpuset",
    )
    assert job["memory_limit_bytes"] == 4 * 256 << 20

    steps = output_of("sstat", "-anP", "-j", jobid, "-o", "TRESUsageInTot").split()
    by_sstat = [seconds(step.split(",")[0].removeprefix("cpu=")) for step in steps]
    cgroup = slurm.cgroup(jobid)
    stepds = sum(Cgroup(None, path).cput for path in cgroup.path.glob("step_*/slurm"))
    job = agent.job(jobid)
    # sstat leaves out slurmstepd, and drops each step's fraction of a second.
    assert len(by_sstat) == 2
    assert sum(by_sstat) >= 2
    assert -0.2 < job["cput"] - stepds - sum(by_sstat) < 2.5

    cancelled = time.time()
    output_of("scancel", jobid)
    record = agent.record(jobid)
    assert record["cput"] >= job["cput"]
    # Slurm's clock starts at the allocation, and the cgroup comes between that and the script.
    assert slurm_start(slurm, jobid) <= record["start"] <= (public_dir / "began").stat().st_mtime
    assert cancelled <= record["start"] + record["walltime"] <= time.time()


def test_an_array(slurm, agent):
    array = slurm.submit("exec sleep 999", "--array=3,5", user="bob")
    for index in (3, 5):
        slurm.wait_for_state(f"{array}_{index}", "RUNNING")
        raw = slurm.show(f"{array}_{index}")["JobId"]
        agent.job(raw, array_id=f"{array}_{index}", user="bob", ncpus=2)


def test_a_suspended_and_then_requeued_job(slurm, agent):
    jobid = slurm.submit("exec sleep 999", "--requeue")
    agent.job(jobid, user="alice", name="wrap")
    before_suspend = time.time()
    output_of("scontrol", "suspend", jobid)
    frozen = agent.job(jobid, state="suspended")
    later = agent.job(jobid, when=lambda job: job["suspended"] > frozen["suspended"] + 3)
    assert later["walltime"] == pytest.approx(frozen["walltime"], abs=1e-6)
    output_of("scontrol", "resume", jobid)
    resumed = agent.job(jobid, state="running")
    assert later["suspended"] <= resumed["suspended"] <= time.time() - before_suspend
    assert slurm_start(slurm, jobid) <= resumed["start"] <= before_suspend
    asked = time.time()
    going = agent.job(jobid)
    assert asked <= going["start"] + going["walltime"] + going["suspended"] <= time.time()

    output_of("scontrol", "requeue", jobid)
    first = agent.record(jobid)
    slurm.start_again(jobid)
    second = agent.job(jobid, run=2, user="alice", ncpus=2, state="running", suspended=0)
    assert second["start"] > first["end"]
    assert first["suspended"] == resumed["suspended"]
