"""Where Slurm allows a job more memory than it asked for, the answer still has its request."""

MIB = 1 << 20


def test_the_request_is_not_the_cgroups_larger_limit(slurm, agent):
    jobid = slurm.submit("exec sleep 999", "--account=physics", "--mem=400M")
    agent.job(jobid, memory_limit_bytes=600 * MIB, memory_high_bytes=400 * MIB)
    assert "400.0 MiB of memory" in agent.cli("job", jobid).stdout
