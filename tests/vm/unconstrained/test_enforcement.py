"""The suite's prolog registers each job."""

import time

import pytest

from tests.support.slurm import output_of
from tests.support.wait import wait_for

SPIN = "sh -c 'while :; do :; done'"
SPIN_THREE = f"{SPIN} & {SPIN} & {SPIN} & wait"


def policy(mode="on", action="throttle"):
    rules = "cpuburst = true\nmax_check_poll = 1\nkill_delay = 2"
    return f'[enforce]\nmode = "{mode}"\naction = "{action}"\n{rules}'


def cpus_used(cgroup, seconds=6):
    began, before = time.monotonic(), cgroup.cput
    time.sleep(seconds)
    return (cgroup.cput - before) / (time.monotonic() - began)


def submit_one_cpu(slurm, agent, script):
    jobid = slurm.submit(script, "-c1")
    agent.job(jobid, ncpus_source="registered")
    return jobid


def test_a_job_is_throttled_with_its_later_steps_and_the_cap_is_lifted(slurm, agent, public_dir):
    agent.reload("")
    go = public_dir / "go"
    later_step = f"(until [ -e {go} ]; do sleep 1; done; srun --overlap {SPIN}) &"
    jobid = submit_one_cpu(slurm, agent, f"{later_step} {SPIN_THREE}")
    # Slurm rounds a job up to a whole core of two threads here.
    agent.register(jobid, "--ncpus=1")
    agent.job(jobid, ncpus=1)
    cgroup = slurm.cgroup(jobid)
    agent.reload(policy())
    (violation,) = agent.job(jobid, when=lambda job: job["violations"])["violations"]
    assert (violation["action"], cgroup.read("cpu.max")) == ("throttle", "100000 100000")
    go.touch()
    wait_for(
        lambda: any(p.read_text() for p in cgroup.path.glob("step_0/user/task_0/cgroup.procs"))
    )
    assert cpus_used(cgroup) == pytest.approx(1, abs=0.05)

    agent.reload(policy("off"))
    assert cgroup.read("cpu.max") == "max 100000"
    agent.reload(policy())
    wait_for(lambda: cgroup.read("cpu.max") == "100000 100000")
    agent.kill()
    agent.start()
    assert len(agent.job(jobid, ncpus=1, ncpus_source="registered")["violations"]) == 1
    assert cgroup.read("cpu.max") == "100000 100000"
    agent.reload(policy("off"))
    assert cgroup.read("cpu.max") == "max 100000"
    assert cpus_used(cgroup, 2) > 2


def test_a_kill_leaves_the_job_failed_and_the_node_idle(slurm, agent):
    agent.reload(policy(action="kill"))
    jobid = submit_one_cpu(slurm, agent, f"trap '' TERM; {SPIN} & {SPIN_THREE}")
    slurm.wait_for_state(jobid, "FAILED")
    wait_for(lambda: output_of("sinfo", "-h", "-o", "%T") == "idle")
    assert [violation["action"] for violation in agent.record(jobid)["violations"]] == ["kill"]
    agent.reload("")
