"""A job whose cgroup goes while the agent stands still, so that its last counter is never read."""

import signal
import time

import pytest
from pytest import approx

from tests.support.cgroups import SLURM_SCOPE

pytestmark = pytest.mark.slow


@pytest.fixture
def unseen_end(sandbox, serve):
    """Ends job 1 unseen, beside an idle job and Slurm's own cgroup. Returns its record and cput."""
    system = sandbox.make(f"{SLURM_SCOPE}/system")
    system.burn(0.02)
    (job, task), (_, other) = sandbox.slurm_job(1), sandbox.slurm_job(2)
    task.sleep(), other.sleep()
    agent = serve('[sampling]\ninterval = "10s"')  # which lets the pause be long

    def end(meanwhile):
        time.sleep(1)  # nothing shows when the agent has measured the parent
        agent.pause()
        task.burn(0.05), system.burn(0.02), other.burn(0.02)
        meanwhile()
        job.empty()
        time.sleep(0.01)  # for the last slice to be charged
        cput = job.cput
        job.remove()
        agent.process.send_signal(signal.SIGCONT)
        return agent.record(1), cput

    return end


def test_the_parents_counter_makes_its_record_exact(unseen_end):
    record, cput = unseen_end(lambda: None)
    assert (record["exact"], record["cput"]) == (True, approx(cput, abs=0.002))


@pytest.mark.parametrize("name", ["job_3", "not_a_job"])
def test_it_is_never_given_the_time_of_another_that_came_and_went(unseen_end, sandbox, name):
    def come_and_go():
        (passing := sandbox.make(f"{SLURM_SCOPE}/{name}")).burn(0.02)
        passing.remove()

    record, cput = unseen_end(come_and_go)
    assert record["exact"] is False
    assert record["cput"] < cput
