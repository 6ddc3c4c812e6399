"""The shipped prolog and verdict command, on a real Slurm that gives jobs no cpuset."""

from pathlib import Path

from tests.support.wait import wait_for

VERDICT = Path(__file__).parents[3] / "packaging/slurm/verdict"


def test_the_prolog_registers_what_slurm_allocated(slurm, agent):
    jobid = slurm.submit("SLURM_CPUS_ON_NODE=64 exec sleep 1000", "-c3", "--account=-a $b")
    job = agent.job(jobid, ncpus_source="registered")
    # Slurm allocates whole cores of two threads.
    assert job["ncpus"] == int(slurm.show(jobid)["NumCPUs"]) == 4
    assert job["cpuset"] is None
    assert (job["user"], job["account"], job["queue"]) == ("alice", "-a $b", "batch")
    assert job["account_source"] == job["queue_source"] == "registered"
