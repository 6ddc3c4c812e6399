"""What came while the agent was busy is taken in before it acts. The guest runs these too."""

import os
import signal
from contextlib import suppress
from subprocess import PIPE

import pytest

from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.wait import wait_for

STRICT = """
[enforce]
mode = "on"
action = "kill"
cpuburst = true
cpuaverage = true
delta_percent_over = 0
average_percent_over = 0
average_trialperiod = 0
max_check_poll = "200ms"
"""


def register(agent, jobid, ncpus):
    Registry(agent.run_dir).write(Registration(jobid, ncpus=ncpus))


def spin_for(job, seconds):
    target = job.cput + seconds
    (spinner,) = job.spin()
    wait_for(lambda: job.cput > target)
    return spinner


def assert_spared(agent, job, spinner, **fields):
    later = job.cput + 0.5
    seen = agent.job(
        job.path.name, lambda seen: seen["cput"] > later or seen["violations"], **fields
    )
    assert (seen["violations"], spinner.poll()) == ([], None)


def test_a_job_that_is_given_more_cpus_while_the_agent_is_stopped_is_spared(sandbox, serve):
    agent = serve(STRICT)
    job = sandbox.pbs_job("1.s")
    # In the guest, even a program's start takes more than the job is about to be allowed.
    job.spawn("sh", "-c", "echo; read line", stdin=PIPE, stdout=PIPE).stdout.readline()
    register(agent, "1.s", 0.05)
    agent.job("1.s", ncpus=0.05, when=lambda seen: seen["cpupercent"] is not None)
    agent.pause()
    register(agent, "1.s", 2)
    spinner = spin_for(job, 0.5)
    agent.process.send_signal(signal.SIGCONT)
    assert_spared(agent, job, spinner, ncpus=2)


def has_open(agent, cgroup):
    for descriptor in os.scandir(f"/proc/{agent.process.pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(descriptor.path) == f"{cgroup.path}/cpu.stat":
                return True
    return False


@pytest.mark.slow
def test_a_job_that_is_requeued_during_the_first_scan_gets_its_own_registration(sandbox, agents):
    agent = agents(sandbox.root.path, STRICT)
    register(agent, "1.s", 0.05)
    old = sandbox.pbs_job("1.s")
    old.sleep()
    for number in range(600):  # found after it, so that the scan goes on for a while
        (old.path.parent / f"other{number}").mkdir()
    agent.launch()
    wait_for(lambda: has_open(agent, old))
    agent.pause()
    old.remove()
    job = sandbox.pbs_job("1.s")
    spinner = spin_for(job, 0.05)
    register(agent, "1.s", 2)
    agent.process.send_signal(signal.SIGCONT)
    agent.wait_until_listening()
    assert_spared(agent, job, spinner, run=2, ncpus=2)
    assert agent.record("1.s", run=1)["ncpus"] != 2
