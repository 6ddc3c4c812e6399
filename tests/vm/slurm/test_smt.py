SPIN = "sh -c 'while :; do :; done'"
STRICT = """
[enforce]
mode = "on"
action = "kill"
cpuburst = true
cpuaverage = true
average_trialperiod = 2
max_check_poll = 1
"""


def test_a_job_that_uses_every_thread_of_its_own_core_is_never_flagged(slurm, agent):
    agent.reload(STRICT)
    jobid = slurm.submit(f"{SPIN} & {SPIN} & wait", "-c1")
    agent.job(jobid, ncpus=2, when=lambda job: (job["usage_cpus"] or 0) > 1.7)
    agent.register(jobid, "--ncpus=1")
    start = agent.job(jobid, ncpus=1, threads=2)["cput"]
    job = agent.job(jobid, when=lambda job: job["cput"] > start + 16 or job["violations"])
    assert job["violations"] == []
    assert job["cpupercent"] > 170
    agent.reload("")
